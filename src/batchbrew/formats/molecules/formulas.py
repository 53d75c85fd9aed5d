"""Molecular formulas in one spelling: neutral, and in Hill order."""

import re
from collections import Counter
from functools import lru_cache
from importlib.util import find_spec

import polars as pl

from batchbrew.formats.molecules import structures

_ATOMS = re.compile(r"([A-Z][a-z]?)(\d*)")
_FORMULA = re.compile(r"\[?((?:[A-Z][a-z]?\d*)+)(?:\](\d*))?(?:([+-])(\d*))?")


def neutral_formulas(texts: pl.Series, are_smiles: bool) -> pl.Series:
    """Null where the text cannot be read, and for SMILES without RDKit."""
    texts, convert = texts.cast(pl.String), _of_smiles if are_smiles else _of_formula
    is_readable = not are_smiles or find_spec("rdkit") is not None
    found = {text: convert(text) for text in texts.drop_nulls().unique()} if is_readable else {}
    return texts.replace_strict(found, default=None, return_dtype=pl.String).cast(pl.String)


@lru_cache(maxsize=200_000)
def _of_smiles(smiles: str) -> str | None:
    molecule = structures.parse_smiles(smiles)
    if molecule is None:
        return None
    return _of_formula(structures.rdkit("Chem.rdMolDescriptors").CalcMolFormula(molecule))


@lru_cache(maxsize=200_000)
def _of_formula(formula: str) -> str | None:
    if not (parts := _FORMULA.fullmatch(formula.replace(" ", ""))):
        return None
    atoms, size_before, sign, size_after = parts.groups()
    counts: Counter[str] = Counter()
    for element, count in _ATOMS.findall(atoms):
        counts[element] += int(count or 1)
    if sign:  # a charge is taken off as protons
        counts["H"] -= int(sign + (size_before or size_after or "1"))
    counts = +counts
    first = ("C", "H") if "C" in counts else ()
    order = sorted(counts, key=lambda element: (element not in first, element))
    return "".join(f"{e}{counts[e] if counts[e] > 1 else ''}" for e in order) or None
