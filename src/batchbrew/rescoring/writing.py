"""The stages that write the tables, and count what the summary needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.overlap import side_by_side
from batchbrew.engine.store import Partition, Piece, Store, TablePart
from batchbrew.formats.psms import carried
from batchbrew.formats.psms.canonical import IDENTIFIERS
from batchbrew.formats.psms.precursors import PRECURSOR_COLUMNS
from batchbrew.formats.psms.proteins import as_lists
from batchbrew.rescoring.levels import LEVEL_NAMES, LEVELS
from batchbrew.rescoring.levels.level import Level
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
    has_groups = "protein_group" in tables["peptides"].columns
    writer = _Writer(runs["run_key", "run"], settings, has_groups)
    levels = [level for level in LEVELS if level.name in tables]
    # Groups wait for the PSMs, since they count the accepted ones.
    groups = [level for level in levels if has_groups and level.name in _GROUP_COLUMNS]
    parts = [
        partial(writer.psms_and_groups, tables, groups),
        *(partial(writer.level, lv, tables[lv.name]) for lv in levels if lv not in groups),
        partial(writer.by_run, "peptides", tables["run_peptides"]),
    ]
    side_by_side(tables["psms"].engine, parts)
    return writer.written()


@dataclass
class _Writer:
    """Writes tables in any order, and gathers their files and counts."""

    runs: pl.DataFrame
    settings: Settings
    has_groups: bool
    parts: dict[str, list[TablePart]] = field(default_factory=dict)
    tallies: dict[str, Tally] = field(default_factory=dict)
    checks: Sequence[PsmChecks] = ()
    per_run: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    completeness: dict[str, dict[str, Any]] = field(default_factory=dict)

    def psms_and_groups(self, tables: Mapping[str, Dataset], groups: Sequence[Level]) -> None:
        psms = tables["psms"]
        self.checks, accepted = self._write("psms", psms, _write_psms, n_in_job=psms.rows)
        if not groups:
            return
        counted = Dataset.of(psms.engine, accepted, psms.whole & {"run_key"})
        for level in groups:
            column = _GROUP_COLUMNS[level.name]
            self.level(level, with_accepted_psms(tables[level.name], counted, column))
        self.by_run("proteins", run_proteins(counted, self.settings.fdr))

    def level(self, level: Level, table: Dataset) -> None:
        lists = ["proteins"] * (self.has_groups and level is PEPTIDES)
        columns = (
            *(*level.shown, "group", *_STATISTICS, "protein_qvalue"),
            *(*_COUNTS, *lists, *OF_GROUPS, *_OF_FASTA),
        )
        (tallies,) = self._write(level.name, table, _write_level, columns=columns)
        self.tallies[level.name] = Tally.merged(tallies)

    def by_run(self, level: str, table: Dataset) -> None:
        self.per_run[level], keys = self._write(f"run_{level}", table, _write_by_run, level=level)
        if matrix := completeness(table, [*filter(None, keys)], self.runs.height):
            self.completeness[level] = matrix

    def written(self) -> Written:
        per_run = [sizes for level in sorted(self.per_run) for sizes in self.per_run[level]]
        checks = PsmChecks.merged(self.checks, per_run)
        tallies = self.tallies | {"psms": checks.tally}
        return Written(
            dict(sorted(self.parts.items())),
            {name: tallies[name] for name in LEVEL_NAMES if name in tallies},
            checks,
            dict(sorted(self.completeness.items())),
        )

    def _write(self, name: str, table: Dataset, stage: Callable[..., tuple], **given: Any) -> list:
        """Each task returns its file and further results. Keeps the files, and returns the rest."""
        done = table.each(f"Writing {name}", stage, runs=self.runs, settings=self.settings, **given)
        parts, *others = zip(*done, strict=True)
        self.parts[name] = list(parts)
        return others


def _write_level(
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
    """Turn the scores back where the input's are better when lower."""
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
