"""Columns that are passed on to the result unused: charge, m/z, time, and those in `keep`.

Until then they have a prefix, so that none clashes with a column of our own.
"""

from collections.abc import Iterable, Mapping

import polars as pl

from batchbrew.formats.psms.precursors import PRECURSOR_COLUMNS

PREFIX = "carried:"
_NO_NUMBER = r"^[+-]?0\d|^[+-]?\d{16,}$"
"""Leading zeros and long rows of digits mark identifiers, which a float would change."""


def narrowest_type(text: pl.Series) -> pl.DataType:
    """The type that holds every cell of a text file's column without loss."""
    cells = text.filter(text != "")
    if cells.is_empty():
        return pl.Null()
    if cells.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(cells).all():
        return pl.Int64()
    is_text = cells.cast(pl.Float64, strict=False).has_nulls()
    return pl.String() if is_text or cells.str.contains(_NO_NUMBER).any() else pl.Float64()


def common_types(schemas: Iterable[Mapping[str, pl.DataType]]) -> dict[str, pl.DataType]:
    empty = [pl.DataFrame(schema=schema) for schema in schemas]
    return dict(pl.concat([pl.DataFrame(), *empty], how="diagonal_relaxed").schema)


def kept_name(column: str) -> str:
    """A kept `retention_time` may be in any unit, so such a column must not pass for ours."""
    return f"input_{column}" if column in PRECURSOR_COLUMNS else column


def with_carried(psms: pl.LazyFrame, types: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """Give a partition every carried column, in the type that all partitions share.

    The precursor's columns lose their prefix, so minutes replace the time in the input's unit.
    """
    present = psms.collect_schema()
    columns = {}
    for name, dtype in types.items():
        values = pl.col(PREFIX + name) if PREFIX + name in present else pl.lit(None)
        if present.get(PREFIX + name) == pl.String and dtype != pl.String:
            values = values.replace("", None)
        new_name = name if name in PRECURSOR_COLUMNS else PREFIX + name
        columns[new_name] = values.cast(pl.String if dtype == pl.Null else dtype)
    replaced = ["retention_time", *(PREFIX + name for name in PRECURSOR_COLUMNS)]
    return psms.with_columns(**columns).drop(set(replaced) - set(columns), strict=False)
