"""The stages that write the tables, and count what the summary needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition, Piece, Store, TablePart
from batchbrew.formats.psms import carried
from batchbrew.formats.psms.canonical import IDENTIFIERS
from batchbrew.formats.psms.precursors import PRECURSOR_COLUMNS
from batchbrew.formats.psms.proteins import as_lists
from batchbrew.rescoring.levels import LEVELS
from batchbrew.rescoring.levels.peptides import PEPTIDES
from batchbrew.rescoring.levels.quantities import accepted_matches, run_proteins, with_accepted_psms
from batchbrew.rescoring.levels.tables import OF_GROUPS
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.completeness import completeness, runs_per_key
from batchbrew.rescoring.summary.psm_checks import PsmChecks
from batchbrew.rescoring.summary.tally import Tally

_STATISTICS = ("is_decoy", "score", "qvalue", "pep", "run_qvalue", "group_qvalue", "is_entrapment")
_INHERITED = tuple(level.inherited for level in LEVELS if level.inherited)
PSM_COLUMNS = (
    *("row", *IDENTIFIERS, "flanked", *PRECURSOR_COLUMNS),
    *(*_STATISTICS, *_INHERITED, *OF_GROUPS),
)
_COUNTS = ("n_psms", "n_peptides", "n_accepted_psms")
_GROUP_COLUMNS = {"proteins": "protein_group", "genes": "gene_group"}
_OF_FASTA = ("genes", "description", "coverage")
_BY_RUN = {
    "peptides": ("peptide_key", ("run", "peptide", "score", "qvalue", "run_qvalue", "n_psms")),
    "proteins": ("protein", ("run", "protein", "n_peptides", "n_accepted_psms")),
}
"""The key and the columns of each level's table by run."""


@dataclass
class Written:
    parts: dict[str, list[TablePart]]
    tallies: dict[str, Tally]
    checks: PsmChecks
    completeness: dict[str, dict[str, Any]]


def write_tables(tables: Mapping[str, Dataset], runs: pl.DataFrame, settings: Settings) -> Written:
    shared = {"runs": runs["run_key", "run"], "settings": settings}
    n_psms = tables["psms"].rows
    written = tables["psms"].each("Writing psms", _write_psms, n_in_job=n_psms, **shared)
    psms, own_checks, accepted = zip(*written, strict=True)
    parts, tallies = {"psms": list(psms)}, {}
    by_run = {"peptides": tables["run_peptides"]}
    has_groups = accepted[0] is not None
    if has_groups:
        counted = Dataset.of(tables["psms"].engine, accepted, tables["psms"].whole & {"run_key"})
        tables = dict(tables) | {
            name: with_accepted_psms(tables[name], counted, column)
            for name, column in _GROUP_COLUMNS.items()
            if name in tables
        }
        by_run["proteins"] = run_proteins(counted, settings.fdr)
    for level in (level for level in LEVELS if level.name in tables):
        lists = ["proteins"] * (has_groups and level is PEPTIDES)
        columns = (
            *level.shown,
            "group",
            *_STATISTICS,
            "protein_qvalue",
            *_COUNTS,
            *lists,
            *OF_GROUPS,
            *_OF_FASTA,
        )
        own = tables[level.name].each(f"Writing {level.name}", _write, columns=columns, **shared)
        parts[level.name] = [part for part, _ in own]
        tallies[level.name] = Tally.merged([tally for _, tally in own])
    per_run, matrices = [], {}
    for name, table in by_run.items():
        cells = table.each(f"Writing run {name}", _write_by_run, level=name, **shared)
        parts[f"run_{name}"] = [part for part, _, _ in cells]
        per_run += [sizes for _, sizes, _ in cells]
        if matrix := completeness(table, [keys for _, _, keys in cells if keys], runs.height):
            matrices[name] = matrix
    checks = PsmChecks.merged(own_checks, per_run)
    return Written(parts, {"psms": checks.tally} | tallies, checks, matrices)


def _write(
    partition: Partition,
    store: Store,
    columns: Sequence[str],
    runs: pl.DataFrame,
    settings: Settings,
) -> tuple[TablePart, Tally]:
    rows = partition.read()
    return _emit(store, rows, columns, runs, settings), Tally.of(rows, settings.fdr)


def _write_psms(
    partition: Partition, store: Store, runs: pl.DataFrame, settings: Settings, n_in_job: int
) -> tuple[TablePart, PsmChecks, Piece | None]:
    psms = partition.read()
    # A frame's identifiers come from the caller's own columns, by `row`.
    identifiers = ("group",) if "row" in psms and store.table_format is None else IDENTIFIERS
    kept = [name for name in psms.columns if name.startswith(carried.PREFIX)]
    columns = [*(c for c in PSM_COLUMNS if c in identifiers or c not in IDENTIFIERS), *kept]
    part, accepted = _emit(store, psms, columns, runs, settings), None
    if "protein_group" in psms:
        groups = [column for column in _GROUP_COLUMNS.values() if column in psms]
        accepted = store.put(accepted_matches(psms, groups, settings.fdr))
    return part, PsmChecks.of(psms, n_in_job, settings.fdr), accepted


def _write_by_run(
    partition: Partition, store: Store, level: str, runs: pl.DataFrame, settings: Settings
) -> tuple[TablePart, pl.DataFrame, Piece | None]:
    rows, (key, columns) = partition.read(), _BY_RUN[level]
    keys = store.put(runs_per_key(rows, key)) if runs.height > 1 else None
    return _emit(store, rows, columns, runs, settings), rows.group_by("run_key").len(level), keys


def as_given(table: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """With scores that go the way of the input's."""
    return (
        table.with_columns(-pl.col("score"))
        if settings.lower_is_better and "score" in table
        else table
    )


def _emit(
    store: Store, rows: pl.DataFrame, columns: Sequence[str], runs: pl.DataFrame, settings: Settings
) -> TablePart:
    if "run" in columns:
        rows = rows.with_columns(run=rows["run_key"].replace_strict(*runs, return_dtype=pl.String))
    table = rows[[name for name in dict.fromkeys(columns) if name in rows]].rechunk()
    if "proteins" in table:
        table = table.with_columns(as_lists(table["proteins"]))
    table = as_given(table, settings)
    return store.emit(table.rename(lambda name: name.removeprefix(carried.PREFIX)))
