"""The charge, the observed m/z and the time in minutes, as far as a table's header tells them.

A mass or a time counts only where its column's name, or the tool that wrote it, gives its meaning.
"""

import re
from collections.abc import Mapping

import polars as pl

from batchbrew.formats.psms.matches import PROTON
from batchbrew.formats.tables.batch import Batch, Header
from batchbrew.formats.tables.cells import numbers_among_text

PRECURSOR_COLUMNS = ("charge", "precursor_mz", "retention_time")
Recipe = Mapping[str, pl.Expr]
"""For each of these columns that a table gives, an expression on its columns and on `CHARGE`."""
CHARGE = pl.col("__charge")

_HIGHEST_CHARGE = 127
_ONE_HOT = re.compile(r"(?:charge|z)[_= ]?([1-9]\d?)", re.IGNORECASE)
_OPEN_ENDED = re.compile(r"(?:charge|z).*(?:more|other|plus|higher|above|[>+])", re.IGNORECASE)
_CHARGES = ("charge", "precursorcharge", "chargestate", "assumedcharge", "chargen")
_MZS = ("precursormz", "observedmz", "spectrumprecursormz", "experimentalmz", "expmz")
_NEUTRAL_MASSES = ("expneutralmass", "precursorneutralmass", "spectrumneutralmass")
_TIMES = ("retentiontime", "rt", "rettime", "scantime")
_UNITS = {60: ("sec", "seconds", "inseconds", "s"), 1: ("min", "minutes", "inminutes")}
_SEQUEST_PIN = {"deltcn", "enzn", "enzc", "peplen", "absdm"}
"""Comet, Crux and sqt2pin, whose masses are MH+."""
_NEUTRAL_PINS = ({"lnhyperscore", "lndeltanext"}, {"hyperscore", "ntt", "nmc", "log10evalue"})
"""Sage and MSFragger, whose masses are neutral and whose times are in minutes."""
_OWN_RESULT = {"peptidoform", "qvalue", "pep", "peptideqvalue", "runqvalue"}


def number(column: pl.Expr) -> pl.Expr:
    return column.cast(pl.Float64, strict=False)


def mz_of(neutral_mass: pl.Expr) -> pl.Expr:
    return (neutral_mass + CHARGE * PROTON) / CHARGE.abs()


def usual_recipe(header: Header, roles: Mapping[str, str], is_pin: bool) -> dict[str, pl.Expr]:
    spelled = {re.sub("[^a-z0-9]", "", name.casefold()): name for name in header.columns}

    def first(*names: str) -> pl.Expr | None:
        return next((number(pl.col(spelled[name])) for name in names if name in spelled), None)

    mass, mz, minutes = first(*_NEUTRAL_MASSES), first(*_MZS), None
    if is_pin and any(signs <= spelled.keys() for signs in _NEUTRAL_PINS):
        mass, minutes = first("expmass"), first("retentiontime")
    elif is_pin and spelled.keys() >= _SEQUEST_PIN:
        protonated = first("expmass", "mass")
        mass = None if protonated is None else protonated - PROTON
    elif spelled.keys() >= _OWN_RESULT:
        minutes = first("retentiontime")
    for per_minute, units in _UNITS.items():
        if (time := first(*(name + unit for name in _TIMES for unit in units))) is not None:
            minutes = time / per_minute
    charge = first(*_CHARGES)
    recipe = {
        "charge": _implied_charge(header, roles) if charge is None else charge,
        "precursor_mz": mz_of(mass) if mz is None and mass is not None else mz,
        "retention_time": minutes,
    }
    return {name: how for name, how in recipe.items() if how is not None}


def _implied_charge(header: Header, roles: Mapping[str, str]) -> pl.Expr | None:
    flags = {name: int(found[1]) for name in header.columns if (found := _ONE_HOT.fullmatch(name))}
    ways: list[pl.Expr] = []
    if flags:
        are_set = {name: number(pl.col(name)) == 1 for name in flags}
        total = pl.sum_horizontal(are_set[name].cast(pl.Int16) * z for name, z in flags.items())
        ways.append(pl.when(pl.sum_horizontal(are_set.values()) == 1).then(total))
        if "z=other" in header.columns:  # Sage writes the charge itself there
            return pl.coalesce(*ways, number(pl.col("z=other")))
        if not any(map(_OPEN_ENDED.match, header.columns)):
            return ways[0]
    if roles.get("psm_id") in header.columns:  # run.scan.scan.charge, and perhaps _rank
        name = pl.col(roles["psm_id"]).cast(pl.String)
        parts = name.str.extract_groups(r"\.(\d+)\.(\d+)\.(\d\d?)(?:_\d+)?$").struct
        ways.append(pl.when(parts[0] == parts[1]).then(number(parts[2])))
    elif roles["peptidoform"] in header.columns:  # ProForma
        ending = pl.col(roles["peptidoform"]).cast(pl.String).str.extract(r"[A-Z\]]/(-?\d\d?)$")
        ways.append(number(ending))
    return pl.coalesce(ways) if ways else None


def columns_read(recipe: Recipe) -> list[str]:
    roots = (name for how in recipe.values() for name in how.meta.root_names())
    return [name for name in dict.fromkeys(roots) if name != CHARGE.meta.output_name()]


def precursors(batch: Batch, recipe: Recipe) -> dict[str, pl.Series]:
    """The `PRECURSOR_COLUMNS` that have any value. A placeholder, such as a time of -1, is null."""
    if not (cells := [_legible(batch, name) for name in columns_read(recipe)]):
        return {}
    charge, mz, minutes = (recipe.get(name, pl.lit(None, pl.Float64)) for name in PRECURSOR_COLUMNS)
    is_charge = (CHARGE.floor() == CHARGE) & CHARGE.abs().is_between(1, _HIGHEST_CHARGE)
    table = (
        pl.LazyFrame(cells)
        .with_columns(__charge=number(charge))
        .with_columns(__charge=pl.when(is_charge).then(CHARGE))
        .select(
            charge=CHARGE.cast(pl.Int16),
            precursor_mz=pl.when(mz.is_finite() & (mz > 2 * PROTON)).then(mz),
            retention_time=pl.when(minutes.is_finite() & (minutes > 0)).then(minutes),
        )
        .collect(engine="in-memory")
    )
    return {values.name: values for values in table if values.count()}


def _legible(batch: Batch, name: str) -> pl.Series:
    """Numbers, if the column is meant to hold them, and else its text."""
    values = batch.frame[name]
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return values
    if values.dtype != pl.String:
        return pl.Series(name, dtype=pl.String).clear(len(values))
    numbers, n_texts = numbers_among_text(batch, name)
    return values if n_texts else numbers
