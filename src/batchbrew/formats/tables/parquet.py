"""Parquet files, read a slice of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.io.paths import for_polars, read_range
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.tables.batch import ROW, Batch, Dtypes, Header, Origin
from batchbrew.formats.tables.cells import mostly_numbers, typed
from batchbrew.formats.tables.frames import integer_columns

_PREVIEW_ROWS = 200
_FOOTER_BYTES_PER_CHUNK = 150
_COPIES_OF_TEXT = 8  # protein lists are split and joined again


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
    return Header(
        where, tuple(preview.columns), tuple(numeric), "parquet", integers=integers, texts=texts
    )


def read_batches(span: Span, table: pl.LazyFrame, dtypes: Dtypes, size: int) -> Iterator[Batch]:
    source = span.source
    n_columns, table = len(table.collect_schema()), table.select(pl.selectors.by_name(*dtypes))
    preview = table.select(~pl.selectors.numeric()).head(_PREVIEW_ROWS).collect()
    text_bytes = int(preview.estimated_size()) // max(preview.height, 1)
    number_bytes = 16 * len(dtypes)
    step = max(size // (number_bytes + text_bytes), 1)
    batch_rows = max(size // (number_bytes + _COPIES_OF_TEXT * text_bytes), 1)
    first, end = span.bounds(table.select(pl.len()).collect().item())
    # A slice loads its whole row group, so large row groups are read a few columns at a time.
    names, n_passes = list(dtypes), -(-_row_group_bytes(source, n_columns) // size)
    width = max(len(names) // max(n_passes, 1), 1)
    passes = [
        table.select(pl.selectors.by_name(names[at : at + width]))
        for at in range(0, len(names), width)
    ]
    for start in range(first, end, step):
        parts = [some.slice(start, min(step, end - start)).collect().rechunk() for some in passes]
        rows = pl.DataFrame([column for part in parts for column in part])
        for number, frame in enumerate(rows.iter_slices(batch_rows)):
            locate = partial(_locate, source, start + number * batch_rows)
            batch = Batch(frame.with_row_index(ROW), [Origin(source.name, frame.height, locate)])
            yield typed(batch, dtypes)


def _row_group_bytes(source: Source, n_columns: int) -> int:
    """Polars does not tell, so this guesses from the footer, which grows with each row group."""
    footer = int.from_bytes(read_range(source.path, source.size - 8, source.size - 4), "little")
    return source.size // max(footer // (_FOOTER_BYTES_PER_CHUNK * n_columns), 1)


def _locate(source: Source, first_row: int, row: int) -> str:
    return f"{source.path}, row {first_row + row + 1}"
