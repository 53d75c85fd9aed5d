"""What is computed once per structure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from batchbrew.formats.molecules import structures
from batchbrew.retrieval.evidence.fragments import MOST_ATOMS, fragment
from batchbrew.retrieval.spectra.adducts import plain_formula

REVISION = 3
"""Raise it when a column changes, so that caches are made anew."""
_LONGEST_SMILES = 2000
_PROPERTIES = {
    "smiles": pl.String,
    "mass": pl.Float64,
    "formula": pl.String,
    "own_charge": pl.Int64,
}
# Arrays are kept as bytes, which is by far the quickest way in and out of a frame.
_STRUCTURES = {
    "smiles": pl.String,
    "inchikey": pl.String,
    "formula": pl.String,
    **dict.fromkeys(("bits", "masses", "costs", "n_bonds"), pl.Binary),
}


def _parsed(smiles: str) -> object:
    return structures.parse_smiles(smiles) if len(smiles) <= _LONGEST_SMILES else None


def _formula(molecule: object) -> str:
    return plain_formula(structures.rdkit("Chem.rdMolDescriptors").CalcMolFormula(molecule))


def weigh(smiles: Sequence[str]) -> pl.DataFrame:
    """Mass, formula and charge, all null where the structure does not parse."""
    exact_mass = structures.rdkit("Chem.rdMolDescriptors").CalcExactMolWt
    charge = structures.rdkit().GetFormalCharge
    molecules = ((text, _parsed(text)) for text in smiles)
    rows = [
        (text, None, None, None) if m is None else (text, exact_mass(m), _formula(m), charge(m))
        for text, m in molecules
    ]
    return pl.DataFrame(rows, _PROPERTIES, orient="row")


def describe(smiles: Sequence[str]) -> pl.DataFrame:
    """InChIKey block, formula, and what scoring needs. Null where it does not parse."""
    rows: list[tuple[object, ...]] = []
    for text in smiles:
        molecule: Any = _parsed(text)
        key = structures.inchikey_block(molecule)
        if not key:
            rows.append((text, *[None] * 6))
            continue
        is_small = molecule.GetNumAtoms() <= MOST_ATOMS
        arrays = (
            structures.fingerprint_bits(molecule),
            *(fragment(molecule) if is_small else [np.zeros(0)] * 3),
        )
        rows.append((text, key, _formula(molecule), *(array.tobytes() for array in arrays)))
    return pl.DataFrame(rows, _STRUCTURES, orient="row")


IS_TOO_LARGE = pl.col("masses").bin.size() == 0


def unpacked(column: Sequence[bytes], dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Arrays of several structures end to end, and the structure that each value belongs to."""
    sizes = np.array([len(data) for data in column]) // np.dtype(dtype).itemsize
    return np.frombuffer(b"".join(column), dtype), np.repeat(np.arange(len(sizes)), sizes)


def fingerprint_matrix(fingerprints: pl.Series) -> Any:
    from scipy.sparse import csr_array

    bits, owners = unpacked(fingerprints.to_list(), np.uint16)
    cells = owners.astype(np.int32), bits.astype(np.int32)
    return csr_array(
        (np.ones(len(bits), np.float32), cells), (len(fingerprints), structures.FINGERPRINT_BITS)
    )
