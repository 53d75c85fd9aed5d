"""A candidate's name and the like. These are only shown, so a bad cell is no error."""

from contextlib import suppress

import polars as pl

from batchbrew.formats.tables.batch import Batch, Header, plain_name
from batchbrew.formats.tables.cells import numbers_among_text

MASS_ERROR = "mass_error_ppm"
DETAILS = ("name", "identifier", "smiles", "adduct", MASS_ERROR)
_MISSING = ("", "N/A", "n/a", "NA", "null")


def detail_column(name: str) -> str:
    return f"detail:{name}"


def find_details(header: Header) -> dict[str, str]:
    """The table's column for each detail: the exact spelling, or else the first similar one."""
    if header.kind == "export":
        return {n: detail_column(n) for n in DETAILS if detail_column(n) in header.columns}
    spelled = {plain_name(column): column for column in reversed(header.columns)}
    found = {n: n if n in header.columns else spelled.get(plain_name(n)) for n in DETAILS}
    return {name: column for name, column in found.items() if column}


def detail_type(name: str) -> pl.DataType:
    return pl.Float64() if name == MASS_ERROR else pl.String()


def detail_values(batch: Batch, name: str, column: str) -> pl.Series:
    """The column in the detail's type, with null where a cell cannot be converted."""
    values, dtype = batch.frame[column], detail_type(name)
    if name != MASS_ERROR:
        text = _as_text(values)
        return text.set(text.is_in(_MISSING).fill_null(False), None)
    if values.dtype == pl.String:
        values = numbers_among_text(batch, column)[0]
    elif not values.dtype.is_numeric():
        values = _as_text(values).cast(dtype, strict=False)
    return values.cast(dtype).fill_nan(None)


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():  # as pandas holds whole numbers with gaps
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if values.dtype != pl.Object:
        with suppress(pl.exceptions.PolarsError):
            if values.dtype in (pl.List, pl.Array):
                return values.cast(pl.List(pl.String)).list.join(";")
            return values.cast(pl.String)
    return pl.repeat(None, len(values), dtype=pl.String, eager=True)
