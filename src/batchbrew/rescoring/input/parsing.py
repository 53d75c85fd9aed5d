"""The stage that parses input into chunks, and counts what decides how it is to be read."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from batchbrew.engine.store import Piece, Store, frame_bytes
from batchbrew.formats.io.sources import Span
from batchbrew.formats.psms.canonical import (
    Canonical,
    Mends,
    canonical_psms,
    feature_values,
    is_feature,
)
from batchbrew.formats.psms.layout import PsmColumns, PsmLayout
from batchbrew.formats.tables.reader import FrameSpan, bundles, read

_LISTS_PER_TASK = 500


@dataclass
class Parsed:
    chunks: list[Piece] = field(default_factory=list)
    run_rows: list[Counter[int]] = field(default_factory=list)
    """For each chunk, its number of rows by the key of the run."""
    layouts: list[PsmLayout] = field(default_factory=list)
    counts: list[pl.DataFrame] = field(default_factory=list)
    """Of rows and their flags, by source and run."""
    lists: list[pl.DataFrame] = field(default_factory=list)
    """A few protein lists with their labels, from input whose decoys have no known tag."""
    numbers: Counter[str] = field(default_factory=Counter)
    texts: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    """Cells by feature: with a number, with text, and with no finite number."""
    carried_types: list[dict[str, pl.DataType]] = field(default_factory=list)

    @classmethod
    def merged(cls, parts: Sequence["Parsed"]) -> "Parsed":
        whole = cls()
        for part in parts:
            for name, value in vars(part).items():
                total = getattr(whole, name)
                total += value
        return whole


def parse(
    spans: Sequence[Span | FrameSpan],
    store: Store,
    columns: PsmColumns,
    mends: Mends,
    block: int,
    full: int,
) -> Parsed:
    parsed, layouts = Parsed(), list[PsmLayout]()

    def frames() -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        for layout, batch in read(spans, columns, block, verbatim=columns.keeps_flanks):
            if batch.frame.is_empty():
                continue
            if not any(layout is seen for seen in layouts):
                layouts.append(layout)
            canonical = canonical_psms(batch, layout, columns, mends)
            matches, counts = canonical.matches, _count(canonical)
            parsed.numbers += canonical.numbers
            parsed.texts += canonical.texts
            if canonical.carried_types not in parsed.carried_types:
                parsed.carried_types.append(canonical.carried_types)
            parsed.missing += _missing_cells(matches, list(layout.features))
            if not parsed.lists and counts["n_untagged"].sum():
                step = matches.height // _LISTS_PER_TASK + 1
                lists = matches.select("is_decoy", "proteins").gather_every(step)
                parsed.lists.append(pl.DataFrame(lists.to_dict(as_series=False)))
            yield matches.drop("run"), counts  # `run_key` stands for it until writing

    for bundle in bundles(frames(), lambda item: frame_bytes(item[0]), full):
        run_rows = Counter[int]()
        for _, counts in bundle:
            parsed.counts.append(counts)
            for key, rows in counts.select("run_key", "n_matches").iter_rows():
                run_rows[key] += rows
        frame = pl.concat([frame for frame, _ in bundle], how="diagonal_relaxed")
        bundle.clear()
        # Copying the identifiers into one chunk frees their blocks' memory for the next ones.
        frame = pl.DataFrame([c if is_feature(c.name) else c.rechunk() for c in frame])
        parsed.chunks.append(store.put(frame))
        parsed.run_rows.append(run_rows)
    parsed.layouts = [layout.as_record() for layout in layouts]
    return parsed


def _count(canonical: Canonical) -> pl.DataFrame:
    rows = canonical.signs.hstack(canonical.matches["run_key", "run"])
    names = ("source", "given_run", "run", "run_key")
    totals = pl.col("^n_.*$").sum().cast(pl.Int64), pl.len().cast(pl.Int64).alias("n_matches")
    if canonical.is_one_source and rows["run_key"].min() == rows["run_key"].max():
        counts = rows.select(pl.col(names).first(), *totals)
    else:
        counts = rows.group_by(names).agg(totals)
    # A copy, which does not keep the text of the whole batch alive.
    return pl.DataFrame(counts.to_dict(as_series=False), counts.schema)


def _missing_cells(matches: pl.DataFrame, features: Sequence[str]) -> Counter[str]:
    missing = Counter[str]()
    for name in features:
        values = feature_values(matches, name)
        if values is None:
            missing[name] = matches.height
        elif values.has_nulls() or not math.isfinite(values.sum()):
            missing[name] = matches.height - int(values.is_finite().sum())
    return missing
