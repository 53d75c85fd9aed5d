"""Parse the input into chunks, and check that its runs can give honest q-values."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.partitions import Chunk
from batchbrew.engine.store import Store, frame_bytes
from batchbrew.engine.tasks import chunk_bytes
from batchbrew.errors import InputError, listing, require
from batchbrew.formats.batch import Batch
from batchbrew.formats.psms import (
    PsmColumns,
    PsmLayout,
    canonical_psms,
    feature_column,
    is_charge_indicator,
    is_feature,
)
from batchbrew.formats.reader import FrameSpan, bundles, read
from batchbrew.formats.sources import Span
from batchbrew.stats.grouping import Grouping

_SIZEABLE_RUN = 100
_FILTERED_DECOY_SHARE = 0.06
_TOO_SMALL_TO_TELL = 20


@dataclass
class Parsed:
    chunks: list[Chunk]
    layouts: list[PsmLayout]
    runs: list[pl.DataFrame]
    missing: Counter[str]
    sources: dict[str, None]
    """The names of the sources that had rows."""


@dataclass
class Input:
    chunks: list[Chunk]
    layout: PsmLayout
    """The first source's, which speaks for all."""
    roles: tuple[str, ...]
    features: tuple[str, ...]
    runs: pl.DataFrame
    filled_cells: dict[str, int]
    empty_sources: list[str]
    inputs: dict[str, dict[str, object]]
    """Each file's path and size, by its name."""

    @property
    def n_rows(self) -> int:
        return sum(chunk.piece.rows for chunk in self.chunks)

    @property
    def decoy_share(self) -> float:
        return int(self.runs["n_decoys"].sum()) / int(self.runs["n_matches"].sum())

    @property
    def looks_filtered(self) -> bool:
        return self.decoy_share < _FILTERED_DECOY_SHARE


def ingest(
    engine: Engine, tasks: Sequence[Sequence[Span | FrameSpan]], columns: PsmColumns
) -> Input:
    sizes = {"block": engine.budget.block_bytes, "full": chunk_bytes(engine, len(tasks))}
    parsed = engine.map("Reading", parse, tasks, columns=columns, **sizes)
    names = {s.source.name: s.source for task in tasks for s in task if isinstance(s, Span)}
    where = listing((str(source.path) for source in names.values()), 3) or "The table"
    chunks = [chunk for part in parsed for chunk in part.chunks]
    require(chunks, f"{where}: there are no matches to read.")
    layouts = [layout for part in parsed for layout in part.layouts]
    runs = (
        pl.concat(table for part in parsed for table in part.runs)
        .group_by("run_key")
        .agg(pl.col("run", "source").min(), pl.col("n_matches", "n_decoys").sum())
        .sort("run")
    )
    _check_labels(
        runs, where, layouts[0].roles["is_decoy"], {n: str(s.path) for n, s in names.items()}
    )
    with_rows = {name for part in parsed for name in part.sources}
    return Input(
        chunks,
        layouts[0],
        tuple(dict.fromkeys(role for layout in layouts for role in layout.roles)),
        _common_features(layouts),
        runs.drop("source"),
        dict(sorted(sum((part.missing for part in parsed), Counter[str]()).items())),
        [name for name in names if name not in with_rows],
        {name: {"path": str(source.path), "size": source.size} for name, source in names.items()},
    )


def parse(
    spans: Sequence[Span | FrameSpan], store: Store, columns: PsmColumns, block: int, full: int
) -> Parsed:
    parsed = Parsed([], [], [], Counter(), {})

    def frames() -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        for layout, batch in read(spans, columns, block):
            if batch.frame.is_empty():
                continue
            if not any(layout is seen for seen in parsed.layouts):
                parsed.layouts.append(layout)
            frame = canonical_psms(batch, layout, columns)
            parsed.sources |= dict.fromkeys(batch.names_with_rows())
            parsed.missing += _missing_cells(frame, layout.features)
            yield frame.drop("run"), _count_runs(frame, batch)  # names return at the end

    for bundle in bundles(frames(), lambda item: frame_bytes(item[0]), full):
        run_rows = Counter[int]()
        for _, runs in bundle:
            parsed.runs.append(runs)
            run_rows.update(dict(runs.select("run_key", "n_matches").iter_rows()))
        frame = pl.concat([frame for frame, _ in bundle], how="diagonal")
        bundle.clear()
        # Joining the identifiers up now lets the next blocks use their memory.
        frame = pl.DataFrame([c if is_feature(c.name) else c.rechunk() for c in frame])
        parsed.chunks.append(Chunk(store.put(frame), run_rows))
    return parsed


def _count_runs(frame: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    runs = Grouping.of(keys := frame["run_key"].to_numpy())
    return pl.DataFrame(
        {
            "run_key": keys[runs.firsts],
            "run": frame["run"].gather(runs.firsts).to_list(),
            "source": batch.source_names().gather(runs.firsts),
            "n_matches": runs.totals(),
            "n_decoys": runs.totals(frame["is_decoy"].to_numpy()),
        }
    )


def _missing_cells(frame: pl.DataFrame, features: Sequence[str]) -> Counter[str]:
    missing = Counter[str]()
    for name in features:
        values = frame[feature_column(name)]
        if values.has_nulls() or not math.isfinite(values.sum()):
            missing[name] = frame.height - int(values.is_finite().sum())
    return missing


def _common_features(layouts: Sequence[PsmLayout]) -> tuple[str, ...]:
    features: dict[str, tuple[str, str]] = {}
    for layout in layouts:
        for name in layout.features:
            features.setdefault(feature_column(name), (name, layout.where))
    for layout in layouts:
        own = set(map(feature_column, layout.features))
        for column, (name, where) in features.items():
            require(
                column in own or is_charge_indicator(name),
                f"{layout.where} lacks the numeric column {name!r}, which {where} has. "
                "Name the features that all files share, or rescore the files apart.",
            )
    return tuple(name for name, _ in features.values())


def _check_labels(runs: pl.DataFrame, where: str, label: str, paths: dict[str, str]) -> None:
    rows, decoys = runs["n_matches"], runs["n_decoys"]
    require(
        decoys.sum(),
        f"{where}: column {label!r} marks no decoys, so there is no way to estimate an error rate. "
        "Search with decoys and keep them, or give their tag as decoy_pattern.",
    )
    require(decoys.sum() < rows.sum(), f"{where}: column {label!r} marks no targets.")
    one_sided = runs.filter(((decoys == 0) | (decoys == rows)) & (rows >= _TOO_SMALL_TO_TELL))
    total = int(one_sided["n_matches"].sum())
    if total < _SIZEABLE_RUN:
        return
    worst = one_sided.sort("n_matches", descending=True, maintain_order=True).row(0, named=True)
    if worst["n_matches"] >= _SIZEABLE_RUN or total > rows.sum() / 20:
        raise InputError(
            f"{paths.get(worst['source'], where)}: column {label!r} marks all "
            f"{worst['n_matches']:,} matches of run {worst['run']!r} as "
            f"{'decoys' if worst['n_decoys'] else 'targets'}, "
            "which would make the q-values wrong. Leave the run out or, if targets and decoys were "
            "searched apart, pair their runs with pair_pattern."
        )
