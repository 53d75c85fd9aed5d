"""Run a stage on whole candidate lists, wherever their rows lie in the input.

Lists are processed as they are read, on the guess of `engine.adjacency`. Only if that fails are
all rows shuffled.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from batchbrew.conformal.lists import ArrayRows
from batchbrew.conformal.provenance import Found
from batchbrew.conformal.settings import Settings
from batchbrew.engine import adjacency
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, by_bucket, frame_bytes, read_all
from batchbrew.engine.tasks import busy_buckets, frame_tasks, reading_tasks
from batchbrew.errors import listing, require
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.io.sources import Source, Span, find_sources
from batchbrew.formats.molecules.annotation_tools import read_truth
from batchbrew.formats.molecules.candidates import (
    CandidateColumns,
    CandidateLayout,
    canonical_candidates,
)
from batchbrew.formats.molecules.origins import Marks, take_marks
from batchbrew.formats.tables.frames import is_frame
from batchbrew.formats.tables.reader import FrameSpan, bundles, read, whole_frame

R = TypeVar("R")
_KEY_BUCKETS = 16
_MOST_ARRAY_ROWS = 100_000  # keeps the values per spectrum in cache


@dataclass
class Candidates:
    """Files, a frame or an array, as the caller gave them."""

    given: Any
    labels: np.ndarray | None = None
    sources: list[Source] = field(default_factory=list)
    truth: list[Source] = field(default_factory=list)
    found: Found = field(default_factory=Found)
    """Set by `map`."""

    @classmethod
    def of(cls, given: Any, labels: Any = None, truth: PathLike | None = None) -> "Candidates":
        is_nested_list = isinstance(given, list) and given and isinstance(given[0], list | tuple)
        if not (isinstance(given, np.ndarray) or is_nested_list):
            require(labels is None, "labels go with an array. A table has the column is_correct.")
            return cls(
                given,
                sources=[] if is_frame(given) else find_sources(given),
                truth=find_sources(truth) if truth else [],
            )
        require(truth is None, "A truth file goes with a table. An array has labels.")
        values = np.ascontiguousarray(given)
        require(
            values.ndim == 2 and values.size,
            "The array must be spectra × candidates, and not empty.",
        )
        values = values if values.dtype.kind == "f" else values.astype(float)
        return cls(
            values, None if labels is None else _checked_labels(np.asarray(labels), values.shape)
        )

    @property
    def is_array(self) -> bool:
        return isinstance(self.given, np.ndarray)

    def array_parts(self, engine: Engine, settings: Settings, salt: int) -> list[ArrayRows]:
        require(
            set(settings.condition_on) <= {"confidence", "n_candidates"},
            "An array has only confidence and n_candidates to condition on. Give a table.",
        )
        n_parts = max(engine.buckets_for(self.given.nbytes), engine.workers)
        step = min(-(-len(self.given) // n_parts), _MOST_ARRAY_ROWS)
        labels = self.labels
        return [
            ArrayRows(
                self.given[at : at + step],
                None if labels is None else labels[at : at + step],
                at,
                salt,
            )
            for at in range(0, len(self.given), step)
        ]

    def map(
        self,
        engine: Engine,
        label: str,
        columns: CandidateColumns,
        stage: Callable[..., R],
        **shared: Any,
    ) -> tuple[list[R], CandidateLayout]:
        """Call `stage(rows, store, **shared)` on canonical rows that hold whole lists."""
        # Text files have no types, so their identifiers are text.
        is_typed = all(source.extension == "parquet" for source in self.sources)
        truth = read_truth(self.truth) if self.truth else None
        columns = replace(columns, keeps_integers=is_typed, truth=truth)
        tasks: Sequence[Sequence[Span | FrameSpan]] = (
            reading_tasks(engine, self.sources)
            if self.sources
            else frame_tasks(engine, whole_frame(self.given, columns)[1])
        )
        reading = {"columns": columns, "block": engine.budget.block_bytes}
        streamed = engine.map(label, _stream, tasks, stage=stage, shared=shared, **reading)
        if adjacency.were_whole(engine, [part.keys for part in streamed]):
            results = [result for part in streamed for result in part.results]
        else:
            full = engine.budget.partition_bytes
            results, streamed = [], engine.map("Reading", _parse, tasks, full=full, **reading)
        layout = _common_layout([each for part in streamed for each in part.layouts], self.sources)
        self.found = Found([m for part in streamed for m in part.marks], layout.evidence_columns)
        rest = [piece for part in streamed for piece in part.rest]
        return results + self._shuffled(engine, label, rest, stage, shared), layout

    @staticmethod
    def _shuffled(
        engine: Engine,
        label: str,
        pieces: list[Piece],
        stage: Callable[..., R],
        shared: dict[str, Any],
    ) -> list[R]:
        n_buckets = busy_buckets(engine, 2 * sum(piece.size for piece in pieces), len(pieces))
        inboxes = [pieces]
        if n_buckets > 1:
            inboxes = by_bucket(engine.map("Partitioning", _split, pieces, n_buckets=n_buckets))
            engine.store.release(pieces)
        results = engine.map(
            label, stage, [box for box in inboxes if any(p.rows for p in box)], **shared
        )
        engine.store.release(piece for inbox in inboxes for piece in inbox)
        return results


def _checked_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if labels.shape == shape:
        return labels.astype(bool)
    require(
        labels.shape == shape[:1]
        and labels.dtype.kind in "iuf"
        and -1 <= labels.min() <= labels.max() < shape[1]
        and (labels.dtype.kind != "f" or not (labels % 1).any()),
        f"labels must give each of the {shape[0]} rows its true column, from 0 to {shape[1] - 1}, "
        "or -1 if the truth is not listed.",
    )
    return labels.astype(np.int64, copy=False)


def _common_layout(
    layouts: Sequence[CandidateLayout], sources: Sequence[Source]
) -> CandidateLayout:
    where = listing((str(source.path) for source in sources), 3) or "The table"
    require(layouts, f"{where}: there are no candidates to read.")

    def shape(layout: CandidateLayout) -> set[str]:
        typed = {**layout.roles, **layout.evidence, **layout.variables}
        return {f"{name} ({layout.wanted[column]})" for name, column in typed.items()}

    for layout in layouts:
        require(
            shape(layout) == shape(layouts[0]),
            f"{layouts[0].where} and {layout.where} differ in the columns "
            f"{listing(sorted(shape(layout) ^ shape(layouts[0])))}. Give all files the same "
            "columns.",
        )
    return layouts[0]


@dataclass
class Streamed(Generic[R]):
    results: list[R] = field(default_factory=list)
    rest: list[Piece] = field(default_factory=list)
    """Rows that are left for a shuffle."""
    layouts: list[CandidateLayout] = field(default_factory=list)
    marks: list[Marks] = field(default_factory=list)
    keys: adjacency.Seen | None = None
    """None if a list was seen not to be together."""


def _frames(
    spans: Sequence[Span | FrameSpan],
    columns: CandidateColumns,
    block: int,
    seen: Streamed,
) -> Iterator[pl.DataFrame]:
    for layout, batch in read(spans, columns, block):
        if batch.frame.height:
            seen.layouts += [] if layout in seen.layouts else [layout]
            rows, marks = take_marks(canonical_candidates(batch, layout, columns.truth))
            seen.marks += [marks] if marks else []
            yield rows


def _stream(
    spans: Sequence[Span | FrameSpan],
    store: Store,
    columns: CandidateColumns,
    block: int,
    stage: Callable[..., R],
    shared: dict[str, Any],
) -> Streamed[R]:
    streamed: Streamed[R] = Streamed()
    slices, edges = adjacency.Slices(), []
    for frame in _frames(spans, columns, block, streamed):
        inner = slices.inner_rows(frame["spectrum_key"].to_numpy())
        if inner is None:
            return streamed
        edges.append(adjacency.outer_rows(frame.lazy(), inner))
        if inner.stop:
            streamed.results.append(stage(frame[inner], store, **shared))
    streamed.rest += [store.put(pl.concat(edges, how="diagonal_relaxed"))] if edges else []
    streamed.keys = slices.send(store, _KEY_BUCKETS)
    return streamed


def _parse(
    spans: Sequence[Span | FrameSpan],
    store: Store,
    columns: CandidateColumns,
    block: int,
    full: int,
) -> Streamed:
    parsed: Streamed = Streamed()
    for frames in bundles(_frames(spans, columns, block, parsed), frame_bytes, full):
        parsed.rest.append(store.put(pl.concat(frames, how="diagonal_relaxed")))
    return parsed


def _split(piece: Piece, store: Store, n_buckets: int) -> Scattered:
    frame = piece.read()
    return store.shuffle(frame, frame["spectrum_key"].to_numpy(), n_buckets)


def keep(rows: pl.DataFrame | Sequence[Piece], store: Store) -> list[Piece]:
    """The stage for a job that needs several passes."""
    return [store.put(rows if isinstance(rows, pl.DataFrame) else read_all(rows))]
