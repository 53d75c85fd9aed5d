"""Parquet files, read a slice of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.io.paths import for_polars
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.tables.batch import ROW, Batch, Dtypes, Header, Origin
from batchbrew.formats.tables.cells import mostly_numbers, typed
from batchbrew.formats.tables.frames import integer_columns

_PREVIEW_ROWS = 200


def scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(**for_polars(path), hive_partitioning=False)


@contextmanager
def reading(source: Source) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{source.path} cannot be read as Parquet: {reason}. Check that it is not cut off."
        ) from error


def describe(source: Source, table: pl.LazyFrame) -> Header:
    preview = table.head(_PREVIEW_ROWS).collect()
    numeric = [
        column.name
        for column in preview
        if column.dtype.is_numeric()
        or (column.dtype == pl.String and column.count() and mostly_numbers(column))
    ]
    texts = tuple(c.name for c in preview if c.dtype == pl.String and c.name not in numeric)
    where, integers = str(source.path), integer_columns(preview)
    return Header(where, tuple(preview.columns), tuple(numeric), integers=integers, texts=texts)


def read_batches(span: Span, table: pl.LazyFrame, dtypes: Dtypes, size: int) -> Iterator[Batch]:
    source = span.source
    table = table.select(pl.selectors.by_name(*dtypes))
    step = max(size // (16 * len(dtypes)), 1)
    first, end = span.bounds(table.select(pl.len()).collect().item())
    for start in range(first, end, step):
        frame = table.slice(start, min(step, end - start)).collect().rechunk()
        origin = Origin(source.name, frame.height, partial(_locate, source, start))
        yield typed(Batch(frame.with_row_index(ROW), [origin]), dtypes)


def _locate(source: Source, first_row: int, row: int) -> str:
    return f"{source.path}, row {first_row + row + 1}"
