"""Files or a frame as candidate lists. A list's rows may lie anywhere in the input."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.lists.details import with_details
from batchbrew.conformal.lists.form import Kept, Lists
from batchbrew.conformal.provenance import InputOrigin
from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.placement import with_whole_keys
from batchbrew.engine.store import Partition, Piece, Store, TablePart, frame_bytes
from batchbrew.engine.tasks import chunk_bytes, frame_tasks, reading_tasks
from batchbrew.errors import listing, require
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.io.sources import Span, find_sources
from batchbrew.formats.molecules.annotation_tools import read_truth
from batchbrew.formats.molecules.candidate_files import find_candidates
from batchbrew.formats.molecules.candidates import (
    CandidateColumns,
    CandidateLayout,
    canonical_candidates,
    evidence_column,
)
from batchbrew.formats.molecules.origins import Marks, take_marks
from batchbrew.formats.tables.frames import is_frame, like
from batchbrew.formats.tables.reader import FrameSpan, bundles, read, whole_frame
from batchbrew.stats.hashing import combine
from batchbrew.stats.segments import all_distinct, count_distinct


class _InPartitions:
    """Rows that are read once, into partitions that hold whole lists."""

    _may_have_repeats = True
    """Looking for repeated candidates is slow, so later passes skip it if the first found none."""

    def _partition(self, engine: Engine, parts: Sequence["_Parsed"], where: str) -> tuple[str, ...]:
        """Bring each list's rows into one partition. Returns the names of the evidence."""
        layouts = [layout for part in parts for layout in part.layouts]
        require(layouts, f"{where}: there are no candidates to read.")
        _require_alike(layouts, any(part.has_default_runs for part in parts))
        self.origin = InputOrigin(
            [m for part in parts for m in part.marks], layouts[0].evidence_columns
        )
        chunks = Dataset.of(engine, [chunk for part in parts for chunk in part.chunks])
        rows = with_whole_keys(chunks, "spectrum_key")
        filled = [p for p in rows.partitions if any(piece.rows for piece in p.pieces)]
        details = {name for layout in layouts for name in layout.details}
        from_retrieve = all(layout.origin for layout in layouts)
        self._rows = with_details(replace(rows, partitions=filled), details, from_retrieve)
        return tuple(layouts[0].evidence)

    def each(self, name: str, stage: Callable[..., Any], sign: int, **shared: Any) -> list[Any]:
        """`stage(lists, store, **shared)` by partition. `sign` is -1 if lower scores are better."""
        on_lists = partial(_on_lists, stage, sign, self._may_have_repeats)
        done = self._rows.each(name, on_lists, **shared)
        self._may_have_repeats = any(n_repeats for _, n_repeats in done)
        return [result for result, _ in done]

    def release(self) -> None:
        del self._rows


class CandidateRows(_InPartitions):
    """Rows like `retrieve`'s, from an earlier stage of the same job."""

    def __init__(self, rows: Dataset) -> None:
        self._given = rows

    def read(self, engine: Engine, columns: CandidateColumns) -> tuple[str, ...]:
        columns = replace(columns, keeps_integers=True, is_verbatim=True)
        sizes = {"block": engine.budget.block_bytes, "full": engine.budget.partition_bytes}
        parts = self._given.each("Reading", _parse_partition, columns=columns, **sizes)
        return self._partition(engine, parts, "The search")

    @staticmethod
    def hand_over(kept: Kept, store: Store) -> tuple[TablePart | None, Kept | None]:
        """The sets stay in the store, for later stages."""
        table = kept.table()
        return TablePart(table.schema, store.put(table)), None


class CandidateTable(_InPartitions):
    """The caller's files or frame."""

    def __init__(self, given: Any, truth: PathLike | None) -> None:
        self.given = given
        self.sources, self._runs = ([], {}) if is_frame(given) else find_candidates(given)
        self.truth = find_sources(truth) if truth else []

    def read(self, engine: Engine, columns: CandidateColumns) -> tuple[str, ...]:
        # Text files have no types, so their identifiers are text.
        is_typed = all(source.extension == "parquet" for source in self.sources)
        truth = read_truth(self.truth) if self.truth else None
        columns = replace(columns, keeps_integers=is_typed, truth=truth, runs=self._runs)
        tasks: Sequence[Sequence[Span | FrameSpan]] = (
            reading_tasks(engine, self.sources)
            if self.sources
            else frame_tasks(engine, whole_frame(self.given, columns)[1])
        )
        full = min(chunk_bytes(engine, len(tasks)), engine.budget.partition_bytes)
        sizes = {"block": engine.budget.block_bytes, "full": full}
        parts = engine.map("Reading", _parse, tasks, columns=columns, **sizes)
        where = listing((str(source.path) for source in self.sources), 3) or "The table"
        return self._partition(engine, parts, where)

    @staticmethod
    def hand_over(kept: Kept, store: Store) -> tuple[TablePart | None, Kept | None]:
        return store.emit(kept.table()), None

    def present(self, tables: Mapping[str, Any], kept: Sequence[Kept]) -> dict[str, Any]:
        """The fields of a `Prediction`.

        If the input was a frame, they are sorted frames like it.
        """
        if not self.sources:
            order = ("run", "spectrum_id", "rank", "candidate_id")
            tables = {
                name: like(self.given, table.sort(column for column in order if column in table))
                for name, table in tables.items()
            }
        return {
            "spectra": tables["spectra"],
            "_sets": tables["sets"],
            "molecules": tables["molecules"],
        }


@dataclass
class _Parsed:
    has_default_runs: bool = False
    chunks: list[Piece] = field(default_factory=list)
    layouts: list[CandidateLayout] = field(default_factory=list)
    marks: list[Marks] = field(default_factory=list)


def _parse(
    spans: Sequence[Span | FrameSpan],
    store: Store,
    columns: CandidateColumns,
    block: int,
    full: int,
) -> _Parsed:
    parsed = _Parsed(bool(columns.runs))

    def frames() -> Iterator[pl.DataFrame]:
        for layout, batch in read(spans, columns, block):
            if batch.frame.height:
                parsed.layouts += [] if layout in parsed.layouts else [layout]
                rows, marks = take_marks(canonical_candidates(batch, layout, columns))
                parsed.marks += [marks] if marks else []
                yield rows

    for bundle in bundles(frames(), frame_bytes, full):
        parsed.chunks.append(store.put(pl.concat(bundle, how="diagonal_relaxed").rechunk()))
    return parsed


def _parse_partition(
    rows: Partition, store: Store, columns: CandidateColumns, **sizes: int
) -> _Parsed:
    frame = rows.read()
    return _parse([whole_frame(frame, columns)[1]] if frame.height else [], store, columns, **sizes)


def _require_alike(layouts: Sequence[CandidateLayout], has_default_runs: bool) -> None:
    def shape(layout: CandidateLayout) -> set[str]:
        typed = {**layout.roles, **layout.evidence, **layout.variables}
        shown = {f"{name} ({layout.wanted[column]})" for name, column in typed.items()}
        return shown | {f"run ({pl.String})"} if has_default_runs else shown

    for layout in layouts:
        require(
            shape(layout) == shape(layouts[0]),
            f"{layouts[0].where} and {layout.where} differ in the columns "
            f"{listing(sorted(shape(layout) ^ shape(layouts[0])))}. Give all files the same "
            "columns.",
        )


def _on_lists(
    stage: Callable[..., Any],
    sign: int,
    may_have_repeats: bool,
    rows: Partition,
    store: Store,
    **shared: Any,
) -> tuple[Any, int]:
    """Run the stage on whole lists that name each candidate once. Also returns `n_repeats`."""
    table = rows.read().rechunk()
    if n_repeats := _count_repeats(table) if may_have_repeats else 0:
        table = _without_repeats(table, sign)
    lists = adjacent_lists(table)
    if not all_distinct(lists.keys):
        lists = adjacent_lists(table.sort("spectrum_key"))
    lists.n_repeats = n_repeats
    return stage(lists, store, **shared), n_repeats


def _count_repeats(table: pl.DataFrame) -> int:
    pairs = combine(table["spectrum_key"].to_numpy(), table["candidate_key"].to_numpy())
    return table.height - count_distinct(pairs)


def adjacent_lists(table: pl.DataFrame) -> Lists:
    """Each stretch of rows with one `spectrum_key` as a list."""
    stretches = table["spectrum_key"].rle().struct.unnest()
    keys, lengths = stretches["value"].to_numpy(), stretches["len"].to_numpy().astype(np.int64)
    evidence = [table[name].to_numpy() for name in _evidence_columns(table)]
    lists = Lists(keys, lengths, evidence, np.zeros(0, int), np.zeros(len(keys), bool), table)
    if "is_correct" in table.columns:
        lists.correct_cells = table["is_correct"].arg_true().to_numpy().astype(np.int64)
        lists.has_truth = np.logical_or.reduceat(
            table["is_correct"].is_not_null().to_numpy(), lists.starts
        )
    return lists


def _without_repeats(table: pl.DataFrame, sign: int) -> pl.DataFrame:
    """A candidate that is listed twice keeps its best row, and is correct if either row is."""
    pair, evidence = ["spectrum_key", "candidate_key"], _evidence_columns(table)
    rest = [name for name in table.columns if name not in (*pair, *evidence)]
    order = [*pair, pl.col(evidence[0]) * -sign, *(-pl.col(name) for name in evidence[1:]), *rest]
    is_repeated = table.select(pl.len().over(pair) > 1).to_series()
    merged = (
        table.lazy()
        .filter(is_repeated)
        .sort(order)
        .with_columns(pl.col("^is_correct$").max().over(pair))
        .unique(pair, keep="first")
    )
    return (
        pl.concat([table.lazy().filter(~is_repeated), merged])
        .sort("spectrum_key")
        .collect()
        .rechunk()
    )


def _evidence_columns(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name.startswith(evidence_column(""))]
