"""Reads any table source in batches of about one size, and resolves each header once."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Protocol, TypeVar

import polars as pl

from batchbrew.formats.io.sources import Span
from batchbrew.formats.psms import search_results
from batchbrew.formats.psms.engines import openms
from batchbrew.formats.tables import parquet, text
from batchbrew.formats.tables.batch import Batch, Header, Layout
from batchbrew.formats.tables.cells import typed
from batchbrew.formats.tables.delimited import parse_blocks
from batchbrew.formats.tables.frames import Frame, collected, frame_batch, frame_header, to_polars

L = TypeVar("L", bound=Layout)
L_co = TypeVar("L_co", bound=Layout, covariant=True)
T = TypeVar("T")


class Columns(Protocol[L_co]):
    """What a job wants from a table."""

    @property
    def known(self) -> Collection[str]:
        """The plain names by which a header line is recognised."""

    def resolve(self, header: Header) -> L_co: ...


@dataclass(frozen=True)
class FrameSpan:
    """Rows of a caller's frame."""

    header: Header
    frame: pl.DataFrame | pl.LazyFrame
    first_row: int


def whole_frame(frame: Frame, columns: Columns[L]) -> tuple[L, FrameSpan]:
    """The columns that a job wants of a caller's frame. A LazyFrame stays one."""
    header = frame_header(frame)
    if openms.recognise(header):
        frame = openms.with_score_columns(_selected(frame, header.columns).lazy())
        header = frame_header(frame)
    layout = columns.resolve(header)
    return layout, FrameSpan(header, _selected(frame, layout.dtypes), 0)


def _selected(frame: Frame, names: Iterable[str]) -> pl.DataFrame | pl.LazyFrame:
    if isinstance(frame, pl.LazyFrame):
        return frame.select(pl.selectors.by_name(*names))
    return to_polars(frame, names)


def read(
    spans: Iterable[Span | FrameSpan],
    columns: Columns[L],
    size: int = 16 << 20,
    verbatim: bool = False,
) -> Iterator[tuple[L, Batch]]:
    """`verbatim` leaves the text of a PIN as it is, as Percolator does."""
    for reader, alike in groupby(spans, key=_reader):
        if reader is _read_text:
            reader = partial(reader, verbatim=verbatim)
        yield from reader(alike, columns, size)


def _reader(span: Span | FrameSpan) -> Callable[..., Iterator]:
    if isinstance(span, FrameSpan):
        return _read_frames
    if search_results.collector(span.source):
        return _read_matches
    return _read_parquet if span.source.extension == "parquet" else _read_text


def _read_frames(
    spans: Iterable[FrameSpan], columns: Columns[L], size: int
) -> Iterator[tuple[L, Batch]]:
    for span in spans:
        layout = columns.resolve(span.header)
        yield layout, typed(frame_batch(collected(span.frame), span.first_row), layout.dtypes)


def _read_matches(
    spans: Iterable[Span], columns: Columns[L], size: int
) -> Iterator[tuple[L, Batch]]:
    for source in (span.source for span in spans if not span.part):
        layout = None
        for header, batch in search_results.read_matches(source):
            layout = layout or columns.resolve(header)
            yield layout, typed(batch, layout.dtypes)


def _read_text(
    spans: Iterable[Span], columns: Columns[L], size: int, verbatim: bool
) -> Iterator[tuple[L, Batch]]:
    resolved: dict[text.Dialect, tuple[L, Collection[str]]] = {}
    known = columns.known
    blocks = (block for span in spans for block in text.read_blocks(span, known, size))
    for dialect, alike in groupby(blocks, key=itemgetter(0)):
        dialect = replace(
            dialect, is_verbatim=verbatim and dialect.ragged and not dialect.is_quoted
        )
        for bundle in bundles((block for _, block in alike), lambda b: len(b.data), size // 3):
            if dialect not in resolved:
                header = text.describe(dialect, bundle[0])
                resolved[dialect] = columns.resolve(header), frozenset(header.numeric)
            layout, numeric = resolved[dialect]
            # FragPipe and MaxQuant leave out the last fields of a line where they are empty.
            is_export = dialect.separator == "\t" and getattr(layout, "export", None)
            own = replace(dialect, optional_fields=2) if is_export else dialect
            yield layout, parse_blocks(own, bundle, layout.dtypes, numeric)


def _read_parquet(
    spans: Iterable[Span], columns: Columns[L], size: int
) -> Iterator[tuple[L, Batch]]:
    layouts: dict[str, L] = {}

    def batches() -> Iterator[tuple[str, Batch]]:
        for span in spans:
            with parquet.reading(span.source):
                table = openms.with_score_columns(parquet.scan(span.source.path))
                schema = str(table.collect_schema())
                if schema not in layouts:
                    layouts[schema] = columns.resolve(parquet.describe(span.source, table))
                for batch in parquet.read_batches(span, table, layouts[schema].dtypes, 4 * size):
                    yield schema, batch

    for schema, alike in groupby(batches(), key=itemgetter(0)):
        for bundle in bundles((b for _, b in alike), lambda b: b.frame.estimated_size(), size // 2):
            yield layouts[schema], Batch.concat(bundle)


def bundles(items: Iterable[T], weigh: Callable[[T], float], full: float) -> Iterator[list[T]]:
    """Consecutive items, in lists that close on reaching the weight `full`."""
    bundle: list[T] = []
    weight = 0.0
    for item in items:
        bundle.append(item)
        weight += weigh(item)
        if weight >= full:
            yield bundle
            bundle, weight = [], 0.0
    if bundle:
        yield bundle
