"""Reads the input into partitions of whole spectra, with one row per match and checked labels.

Most input is read once. Where the whole of it shows that a part was misread, it is read again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.placement import with_whole_groups, with_whole_keys
from batchbrew.engine.store import Lease, Partition, Step
from batchbrew.engine.tasks import chunk_bytes
from batchbrew.errors import MissingLabelsError, listing, require
from batchbrew.formats.io.sources import Span
from batchbrew.formats.psms.canonical import Mends, feature_column
from batchbrew.formats.psms.carried import common_types
from batchbrew.formats.psms.evidence import is_charge_indicator
from batchbrew.formats.psms.layout import PsmColumns, PsmLayout
from batchbrew.formats.tables.other_kinds import named_on_failure
from batchbrew.formats.tables.reader import FrameSpan
from batchbrew.rescoring.input import spectra
from batchbrew.rescoring.input.label_checks import refuse_one_sided, refuse_swapped
from batchbrew.rescoring.input.mending import mend_notes, mend_reading
from batchbrew.rescoring.input.parsing import Parsed, parse

_FILTERED_DECOY_SHARE = 0.06
_COMPARED_ROWS = 6_000
_FEWEST_COMPARED_ROWS = 300
Tasks = Sequence[Sequence[Span | FrameSpan]]


@dataclass
class Input:
    matches: Dataset
    layout: PsmLayout
    """That of the first source."""
    roles: tuple[str, ...]
    """The canonical columns, such as "proteins", that any source has."""
    features: tuple[str, ...]
    guessed_features: bool
    """Whether the features are just the numeric columns: neither the caller's nor a PIN's."""
    runs: pl.DataFrame
    totals: dict[str, int]
    """The rows read, the spectra that they became, and the decoy rows that became targets."""
    notes: list[str]
    filled_cells: dict[str, int]
    empty_sources: list[str]
    inputs: dict[str, dict[str, object]]
    """Each file's path and size, by its name."""
    carried: dict[str, pl.DataType]
    """The columns that are passed on to the result: the precursor's, and those of `keep`."""
    derive: Step | None = None
    """Adds the context features to a frame of matches. They are computed when needed."""

    @property
    def n_rows(self) -> int:
        return self.matches.rows

    @property
    def decoy_share(self) -> float:
        return int(self.runs["n_decoys"].sum()) / int(self.runs["n_matches"].sum())

    @property
    def looks_filtered(self) -> bool:
        return self.decoy_share < _FILTERED_DECOY_SHARE


def ingest(engine: Engine, tasks: Tasks, columns: PsmColumns) -> Input:
    names = {s.source.name: s.source for task in tasks for s in task if isinstance(s, Span)}
    paths = {name: str(source.path) for name, source in names.items()}
    where = listing(paths.values(), 3) or "The table"
    mends = Mends()
    while True:
        with named_on_failure(names.values()):
            parsed, counts = _read(engine, tasks, columns, mends, where)
        matches = Dataset.of(engine, parsed.chunks)
        if (mended := mend_reading(parsed, counts, paths, columns, mends)) == mends:
            matches, runs, surveyed = _gather_spectra(matches, parsed, counts, columns)
            if (mended := spectra.mend_keys(counts, runs, surveyed, mends)) == mends:
                break
        del matches  # free its memory before reading again
        mends = mended

    layout, features = parsed.layouts[0], _features(parsed, columns, where)
    roles = {r: c for r, c in layout.roles.items() if r != "is_decoy" or not mends.labels_from_tag}
    refuse_one_sided(runs, roles, where, paths, bool(columns.decoy_pattern))
    if not columns.names("spectrum_id"):
        spectra.refuse_crowded_scans(runs, roles, where)
    refuse_swapped(matches, runs, roles, where)
    totals = {name: int(runs[name].sum()) for name in ("n_rows", "n_spectra", "n_relabelled")}
    carried = common_types(parsed.carried_types)
    require(
        "charge" in carried or all(x.derived_group != "charge" for x in parsed.layouts),
        f"{where} gives no charge, so `group_col` cannot group by it. Add a column named 'charge'.",
    )
    with_rows = set(counts["source"])
    return Input(
        matches,
        layout,
        tuple(dict.fromkeys(role for layout in parsed.layouts for role in layout.roles)),
        features,
        columns.features is None and not layout.is_pin,
        runs.select("run_key", "run", "n_matches", "n_decoys"),
        totals,
        mend_notes(mends) + _notes(parsed, runs),
        {name: n for name, n in sorted(parsed.missing.items()) if name in features},
        [name for name in names if name not in with_rows],
        {name: {"path": str(source.path), "size": source.size} for name, source in names.items()},
        carried,
    )


def _read(
    engine: Engine, tasks: Tasks, columns: PsmColumns, mends: Mends, where: str
) -> tuple[Parsed, pl.DataFrame]:
    """The parsed input, and its counts by source and run."""
    sizes = {"block": engine.budget.block_bytes, "full": chunk_bytes(engine, len(tasks))}
    parsed = Parsed.merged(
        engine.map("Reading", parse, tasks, columns=columns, mends=mends, **sizes)
    )
    if not parsed.chunks:
        raise MissingLabelsError(
            f"{where}: there are no matches to read. Check that the search finished."
        )
    counts = pl.concat(parsed.counts).group_by("source", "given_run", "run", "run_key").sum()
    return parsed, counts


def _gather_spectra(
    chunks: Dataset, parsed: Parsed, counts: pl.DataFrame, columns: PsmColumns
) -> tuple[Dataset, pl.DataFrame, list[spectra.Surveyed]]:
    runs = counts.group_by("run_key").agg(pl.col("run", "source").min(), pl.col("^n_.*$").sum())
    compared = max(_COMPARED_ROWS / runs.height, _FEWEST_COMPARED_ROWS)
    shares = runs.select("run_key", share=compared / pl.col("n_matches"))
    may_hide_runs = any("psm_id" in x.roles and "run" not in x.roles for x in parsed.layouts)
    if columns.names("spectrum_id") or not may_hide_runs:
        shares = shares.clear()
    rows = with_whole_groups(chunks, "run_key", parsed.run_rows) or with_whole_keys(
        chunks, "scan_key"
    )
    surveyed = rows.each("Checking", spectra.survey, shares=shares)
    merged = [found.merged for found in surveyed]
    kept = [Partition([m]) if m else old for m, old in zip(merged, rows.partitions, strict=True)]
    leases = (
        *(() if all(merged) else rows.leases),
        Lease(rows.engine.store, [*filter(None, merged)]),
    )
    return (
        replace(rows, partitions=kept, leases=leases),
        spectra.run_counts(runs, surveyed),
        surveyed,
    )


def _features(parsed: Parsed, columns: PsmColumns, where: str) -> tuple[str, ...]:
    """The features asked for, or else the columns that hold numbers. Every file must have them."""
    features: dict[str, tuple[str, str]] = {}
    own: list[set[str]] = []
    for layout in parsed.layouts:
        names = {feature_column(name, layout.features): name for name in layout.features}
        own.append(set(names))
        for column, name in names.items():
            if columns.features is not None or (parsed.numbers[name] and not parsed.texts[name]):
                features.setdefault(column, (name, layout.where))
    require(
        features or columns.features is not None,
        f"{where} has no numeric column to learn from. Add the search engine's scores or, to get "
        "q-values for a finished score, use `evaluate`.",
    )
    for layout, present in zip(parsed.layouts, own, strict=True):
        for column, (name, holder) in features.items():
            require(
                column in present or is_charge_indicator(name),
                f"{layout.where} lacks the numeric column {name!r}, which {holder} has. "
                "Name those that all files share in `feature_cols`, or rescore the files apart.",
            )
    chosen = tuple(name for name, _ in features.values())
    n_rows = sum(int(counts["n_matches"].sum()) for counts in parsed.counts)
    # A column of nothing but NaN parses as numbers, but is as good as empty.
    filled = (n for n in chosen if columns.features is not None or parsed.missing[n] < n_rows)
    return tuple(filled) or chosen


def _notes(parsed: Parsed, runs: pl.DataFrame) -> list[str]:
    notes = []
    if mixed := sorted(name for name, n in parsed.texts.items() if 10 * parsed.numbers[name] >= n):
        notes.append(
            f"Not used as features, because they hold text among their numbers: {listing(mixed)}. "
            "To use one, leave its cells empty where there is no number."
        )
    if relabelled := int(runs["n_relabelled"].sum()):
        notes.append(
            f"{relabelled:,} matches were labelled decoys but list a target protein, so they count "
            "as targets."
        )
    if (unlisted := runs["n_unlisted"].sum()) and "proteins" in parsed.layouts[0].roles:
        notes.append(
            f"{unlisted:,} decoy matches name no protein. Each of their peptides counts as a decoy "
            "protein, so protein q-values may be too high. Keep the decoys' proteins in the input."
        )
    if 0 < (uncharged := runs["n_uncharged"].sum()) < runs["n_rows"].sum():
        notes.append(
            f"{uncharged:,} rows give no charge, so they are left out of the table 'precursors'. "
            "The other tables include them."
        )
    if runs["n_merged"].sum():
        notes.append(
            f"The input repeats a match for each of its proteins, so {runs['n_rows'].sum():,} rows "
            f"were merged into {runs['n_matches'].sum():,} matches. A match with any target "
            "protein counts as a target."
        )
    return notes
