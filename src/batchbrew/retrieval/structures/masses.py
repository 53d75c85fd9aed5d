"""The masses of structures, from their formulas wherever that spares parsing them."""

import polars as pl

from batchbrew.retrieval.spectra.adducts import ELECTRON, PROTON, element_masses, plain_formula
from batchbrew.retrieval.structures.cache import StructureCache

col = pl.col
_signs = [col("smiles").str.count_matches(sign, literal=True) for sign in ("+]", "-]")]
MAY_BE_CHARGED = (_signs[0] != _signs[1]) | col("smiles").str.contains(r"\.|[+-][\d+-][\]:]")
"""False for most SMILES, which spares parsing them."""
HAS_ISOTOPES = col("smiles").str.contains(r"\[\d")


def searched_mass(is_bare: pl.Expr | bool) -> pl.Expr:
    """Of a structure with `own_mass` and `own_charge`. That charge stands in for protons."""
    return col("own_mass") + col("own_charge") * pl.when(is_bare).then(ELECTRON).otherwise(-PROTON)


MASS_EXCESS = col("neutral_mass") - searched_mass(col("is_bare"))
"""Of an ion over a structure, in Da."""
MASS_ERROR = MASS_EXCESS.abs()


def formula_masses(formulas: pl.Series) -> pl.Series:
    """Null for all but plain formulas of known elements."""
    term = col("term")
    element = term.str.strip_chars_end("0123456789")
    weight = element.replace_strict(element_masses(), default=None, return_dtype=pl.Float64)
    count = term.str.extract(r"(\d+)").cast(pl.Float64).fill_null(1)
    masses = (
        formulas.unique()
        .to_frame("formula")
        .filter(col("formula").str.contains(r"^([A-Z][a-z]?[0-9]*)+$"))
        .with_columns(term=col("formula").str.extract_all(r"[A-Z][a-z]?[0-9]*"))
        .explode("term")
        # Whole numbers add up alike in any order.
        .with_columns(term=(weight * count * 1e10).round().cast(pl.Int64, strict=False))
        .group_by("formula")
        .agg(mass=pl.when(term.null_count() == 0).then(term.sum() / 1e10))
    )
    rows = formulas.to_frame("formula")
    return rows.join(masses, on="formula", how="left", maintain_order="left")["mass"]


def plain_formulas(formulas: pl.Series) -> pl.Series:
    """In Hill order, and null where there is none."""
    plain = {formula: plain_formula(formula) or None for formula in formulas.drop_nulls().unique()}
    return formulas.replace_strict(plain, default=None, return_dtype=pl.String)


def weighed(smiles: pl.Series, cache: StructureCache) -> pl.DataFrame:
    return cache.weigh(smiles).select("smiles", "formula", "own_charge", own_mass="mass")


def with_masses(described: pl.DataFrame, cache: StructureCache) -> pl.DataFrame:
    """Add `own_mass` and `own_charge`. A formula tells neither of charges nor of isotopes."""
    is_open = MAY_BE_CHARGED | HAS_ISOTOPES
    plain = described.select("smiles", "formula").filter(~is_open)
    plain = plain.select(
        "smiles", own_charge=pl.lit(0, pl.Int64), own_mass=formula_masses(plain["formula"])
    )
    others = weighed(described.select("smiles").filter(is_open).to_series(), cache).drop("formula")
    masses = pl.concat([plain.head(described.height), others])
    return described.join(masses, on="smiles", how="left", maintain_order="left")
