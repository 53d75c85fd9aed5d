"""Features that the tables of many tools give in the same way."""

import re
from collections.abc import Iterable

import polars as pl

from batchbrew.formats.psms.matches import NEUTRON, PROTON
from batchbrew.formats.psms.peptides import MODIFICATION

_ROLLED_UP = re.compile(r"(protein|peptid\w+)_score", re.IGNORECASE)


def match_scores(columns: Iterable[str]) -> tuple[str, ...]:
    """The columns without peptide and protein scores, which come from an earlier rescoring."""
    return tuple(name for name in columns if not _ROLLED_UP.search(name))


def charges(charge: pl.Expr) -> dict[str, pl.Expr]:
    return {f"charge{z}": (charge.clip(1, 4) == z).cast(pl.Float64) for z in (1, 2, 3, 4)}


def length(peptidoform: pl.Expr) -> pl.Expr:
    return peptidoform.str.replace_all(MODIFICATION, "").str.len_bytes()


def neutral_mass(mz: pl.Expr, charge: pl.Expr) -> pl.Expr:
    return (mz - PROTON) * charge


def ppm_errors(ppm: pl.Expr) -> dict[str, pl.Expr]:
    return {"ppm": ppm, "log_abs_ppm": ppm.abs().log1p()}


def isotope_offset(observed: pl.Expr, calculated: pl.Expr) -> pl.Expr:
    return ((observed - calculated) / NEUTRON).round()


def mass_errors(observed: pl.Expr, calculated: pl.Expr) -> dict[str, pl.Expr]:
    isotope = isotope_offset(observed, calculated)
    ppm = (observed - calculated - isotope * NEUTRON) / observed * 1e6
    return {"mass": observed, "isotope_error": isotope.abs(), **ppm_errors(ppm)}


def masses(observed: pl.Expr, calculated: pl.Expr) -> dict[str, pl.Expr]:
    """The mass errors, and the masses themselves: `ExpMass` tells a scan's precursors apart."""
    return mass_errors(observed, calculated) | {"ExpMass": observed, "CalcMass": calculated}
