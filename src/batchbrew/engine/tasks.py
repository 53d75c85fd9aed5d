"""Divides the input into tasks that fit the memory budget and keep every worker busy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Store, frame_bytes
from batchbrew.formats.io.paths import is_local
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.tables import text
from batchbrew.formats.tables.reader import FrameSpan, bundles

_SMALLEST_TASK = 2 << 20  # below this, a task costs more than it saves
WORTH_SHARING = 48 << 20  # likewise for merging what several workers make of one run
_COST_OF_OPENING = 16 << 10
_COMPRESSION_RATIO = 4
_CELL_BYTES = 64  # generous, since the size of text is not known beforehand
_QUOTING = ("tsv", "csv", "tab", "txt", "")


def expected_bytes(source: Source) -> int:
    is_packed = source.compressed or source.extension == "parquet"
    return source.size * (_COMPRESSION_RATIO if is_packed else 1)


def task_bytes(engine: Engine, total: int) -> float:
    """The size of equal tasks that fit the budget, and whose number the workers divide evenly."""
    if engine.n_partitions:
        return max(total / engine.n_partitions, 1)
    workers = engine.workers
    rounds = -(-engine.buckets_for(total) // workers)
    return max(total / (rounds * workers), min(_SMALLEST_TASK, engine.budget.partition_bytes))


def busy_buckets(engine: Engine, size: int) -> int:
    """The fewest buckets that hold `size` bytes. For much data, a multiple of the workers."""
    fewest = max(-(-size // engine.budget.partition_bytes), 1)
    return fewest if size < WORTH_SHARING else -(-fewest // engine.workers) * engine.workers


def reading_tasks(engine: Engine, sources: Sequence[Source]) -> list[list[Span]]:
    size = task_bytes(engine, sum(map(expected_bytes, sources)))
    spans = []
    for source in sources:
        parts = 1 if source.compressed else max(round(expected_bytes(source) / size), 1)
        spans += [Span(source, part, parts) for part in range(parts)]
    spans = _with_whole_rows(engine, spans)

    def weight(span: Span) -> float:
        return max(expected_bytes(span.source) / span.parts, _COST_OF_OPENING)

    return list(bundles(spans, weight, 0.95 * size))


def _with_whole_rows(engine: Engine, spans: Sequence[Span]) -> list[Span]:
    """A table with quoting can be read in slices only if no cell runs from one into the next."""
    tables = [s for s in spans if s.parts > 1 and s.source.extension in _QUOTING]
    tables = [s for s in tables if is_local(s.source.path)]  # checking would download it twice
    divisible = {span.source for span in tables}
    for span, is_paired in zip(
        tables, engine.map("Looking", _has_paired_quotes, tables), strict=True
    ):
        if not is_paired:
            divisible.discard(span.source)
    return [replace(s, has_whole_rows=True) if s.source in divisible else s for s in spans]


def _has_paired_quotes(span: Span, store: Store) -> bool:
    return text.has_paired_quotes(span, 1 << 20)


def chunk_bytes(engine: Engine, n_tasks: int) -> int:
    """The most that a reading task puts in one chunk. Less, if idle workers could share them."""
    largest = engine.budget.largest_partition
    return largest if n_tasks >= engine.workers else min(largest, WORTH_SHARING)


def frame_tasks(engine: Engine, whole: FrameSpan) -> list[list[FrameSpan]]:
    frame = whole.frame
    if isinstance(frame, pl.LazyFrame):
        spans = list(_streamed(engine, whole))
        if len(spans) != 1 or isinstance(frame := spans[0].frame, pl.LazyFrame):
            return [[span] for span in spans]
    size = max(frame_bytes(frame), 1)
    rows = int(frame.height * task_bytes(engine, size) / size) + 1
    starts = range(0, frame.height, rows)
    return [[FrameSpan(whole.header, frame.slice(start, rows), start)] for start in starts]


def _streamed(engine: Engine, whole: FrameSpan) -> Iterator[FrameSpan]:
    """The caller's query runs once, into the store, since its rows may come in any order."""
    query, first_row = whole.frame.lazy(), 0
    size = min(engine.budget.partition_bytes, WORTH_SHARING)
    n_rows = max(size // (_CELL_BYTES * len(query.collect_schema())), 1)
    batches = (batch for batch in query.collect_batches(chunk_size=n_rows) if batch.height)
    for bundle in bundles(batches, frame_bytes, size):
        piece = engine.store.put(pl.concat(bundle))
        rows = piece.scan() if piece.frame is None else piece.frame
        yield FrameSpan(whole.header, rows, first_row)
        first_row += piece.rows
