"""The masses of structures, from their formulas wherever that spares parsing them.

Columns named `own_*` describe a structure as its SMILES has it, without any adduct.
"""

from functools import lru_cache
from math import fsum

import polars as pl

from batchbrew.retrieval.spectra.adducts import (
    ELECTRON,
    PROTON,
    element_masses,
    parse_formula,
    plain_formula,
)
from batchbrew.retrieval.structures.cache import StructureCache

col = pl.col
_signs = [col("smiles").str.count_matches(sign, literal=True) for sign in ("+]", "-]")]
MAY_BE_CHARGED = (_signs[0] != _signs[1]) | col("smiles").str.contains(r"\.|[+-][\d+-][\]:]")
"""False where the SMILES is surely one neutral molecule, which then need not be parsed."""
_HAS_ISOTOPES = col("smiles").str.contains(r"\[\d")
_HEAVY_ATOM = r"\[[^\]]*\]|Cl|Br|[BCNOPSFIbcnops]"
_PLAIN = r"^([A-Z][a-z]?[0-9]{0,5})+$"


def searched_mass(is_bare: pl.Expr | bool) -> pl.Expr:
    """The `neutral_mass` that this structure's ions have. Its own charge stands in for protons."""
    return col("own_mass") + col("own_charge") * pl.when(is_bare).then(ELECTRON).otherwise(-PROTON)


MASS_EXCESS = col("neutral_mass") - searched_mass(col("is_bare"))
"""By how many Da an ion's neutral mass exceeds its structure's."""
MASS_ERROR = MASS_EXCESS.abs()
COMPUTED_MZ = col("precursor_mz") - MASS_EXCESS / col("slope")
"""The precursor m/z that the structure and the adduct give."""


def is_within(ppm: float) -> pl.Expr:
    """Whether the structure has the ion's mass."""
    return col("neutral_mass") * ppm * 1e-6 >= MASS_ERROR


def is_rounded(mz: pl.Expr, decimals: int) -> pl.Expr:
    """Whether it has at most this many decimals, even after being stored in 32 bits."""
    return (mz - mz.round(decimals)).abs() < 5e-5


def formula_masses(structures: pl.DataFrame) -> pl.Series:
    """Null where the `formula` is not plain, or does not tell the mass of the `smiles`.

    A table may give the formula of a salt or a hydrate beside the SMILES of its parent.
    """
    formulas = structures["formula"].drop_nulls().unique()
    rows = [(f, *_mass_and_atoms(f)) for f in formulas.filter(formulas.str.contains(_PLAIN))]
    types = {"formula": pl.String, "mass": pl.Float64, "n_atoms": pl.Int64}
    masses = pl.DataFrame(rows, types, orient="row")
    agrees = (col("smiles").str.count_matches(_HEAVY_ATOM) == col("n_atoms")) & ~_HAS_ISOTOPES
    known = structures["smiles", "formula"].join(masses, "formula", "left", maintain_order="left")
    return known.select(pl.when(agrees).then("mass")).to_series()


@lru_cache(maxsize=1 << 16)
def _mass_and_atoms(formula: str) -> tuple[float | None, int]:
    """The mass, or None if an element is unknown, and the number of atoms other than hydrogen."""
    counts, masses = parse_formula(formula), element_masses()
    if not counts.keys() <= masses.keys():
        return None, 0
    return fsum(masses[element] * n for element, n in counts.items()), counts.total() - counts["H"]


def plain_formulas(formulas: pl.Series) -> pl.Series:
    """In Hill order, and null where there is none."""
    plain = {formula: plain_formula(formula) or None for formula in formulas.drop_nulls().unique()}
    return formulas.replace_strict(plain, default=None, return_dtype=pl.String)


def weighed(smiles: pl.Series, cache: StructureCache) -> pl.DataFrame:
    return cache.weigh(smiles).select("smiles", "formula", "own_charge", own_mass="mass")


def with_masses(described: pl.DataFrame, cache: StructureCache) -> pl.DataFrame:
    """Add `own_mass` and `own_charge`. Only what a formula does not tell is parsed."""
    rows = described.with_columns(
        own_mass=formula_masses(described), own_charge=pl.lit(0, pl.Int64)
    )
    to_parse = rows["smiles", "own_mass"].filter(MAY_BE_CHARGED | col("own_mass").is_null())
    if not to_parse.height:
        return rows
    return rows.update(weighed(to_parse["smiles"], cache).drop("formula"), on="smiles")
