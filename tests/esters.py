"""Two families of isomers, with spectra that tell them apart."""

import numpy as np
import polars as pl
from rdkit import Chem
from rdkit.Chem.rdMolDescriptors import CalcExactMolWt, CalcMolFormula

PROTON = 1.00727646
# Esters that split 14 carbons in every way, with and without a ring: two families of isomers.
ESTERS = [
    f"{ring}{'C' * n}C(=O)O{'C' * (14 - n)}" for ring in ("N", "c1ccccc1") for n in range(1, 14)
]


def mass(smiles):
    return CalcExactMolWt(Chem.MolFromSmiles(smiles))


def library(copies=1):
    """Each ester gives its protonated acid and its acylium ion, and some noise."""
    random, rows = np.random.default_rng(0), []
    for number, smiles in enumerate(ESTERS * copies):
        acid = mass(smiles[: smiles.index("(=O)O") + 5]) + PROTON
        mzs = [round(mz, 5) for mz in (acid, acid - 18.010565, random.uniform(50, 200))]
        formula = CalcMolFormula(Chem.MolFromSmiles(smiles))
        rows.append(
            (
                f"s{number:03}",
                mzs,
                [1.0, 0.5, 0.1],
                round(mass(smiles) + PROTON, 5),
                "[M+H]+",
                smiles,
                formula,
            )
        )
    names = ["identifier", "mzs", "intensities", "precursor_mz", "adduct", "smiles", "formula"]
    return pl.DataFrame(rows, names, orient="row")


def as_text(spectra, kind):
    records = []
    for name, mzs, intensities, precursor, adduct, smiles, _ in spectra.rows():
        peaks = "".join(f"{mz} {height}\n" for mz, height in zip(mzs, intensities, strict=True))
        records.append(
            f"BEGIN IONS\nTITLE={name}\nPEPMASS={precursor} 100\nADDUCT={adduct}\nSMILES={smiles}\n{peaks}END IONS\n"
            if kind == "mgf"
            else f"Name: {name}\nPrecursorMZ: {precursor}\nPrecursor_type: {adduct}\nSMILES: {smiles}\nNum Peaks: {len(mzs)}\n{peaks}"
        )
    return "\n".join(records)
