"""The stages that give the winners and the rollups their q-values, and write them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.partitions import by_bucket
from batchbrew.engine.store import Piece, Scattered, Store, TablePart, read_all
from batchbrew.formats.peptides import as_lists
from batchbrew.rescoring import rollup, runs
from batchbrew.rescoring.competition import with_merit
from batchbrew.rescoring.confidence import Confidence, estimate
from batchbrew.rescoring.protein_groups import by_list, infer_groups, list_keys
from batchbrew.rescoring.rollup import RUN_PEPTIDES, Level, Rollup
from batchbrew.rescoring.settings import REPORTED_FDR, Settings
from batchbrew.rescoring.tally import Tally
from batchbrew.stats.hashing import combine

_PSM_COLUMNS = (
    "row",
    "run",
    "spectrum_id",
    "psm_id",
    "peptidoform",
    "peptide",
    "proteins",
    "group",
)
_STATISTICS = ("is_decoy", "score", "qvalue", "pep", "run_qvalue", "group_qvalue")
_INHERITED = ("peptide_qvalue", "protein_qvalue")


@dataclass
class Finished:
    """One part of a result table."""

    part: TablePart
    tally: Tally


@dataclass
class Tables:
    """Gathers the result as each table is finished."""

    engine: Engine
    settings: Settings
    has_groups: bool
    parts: dict[str, list[TablePart]] = field(default_factory=dict)
    tallies: dict[str, Tally] = field(default_factory=dict)
    decoy_pattern: str | None = None
    _replies: list[list[Scattered]] = field(default_factory=list)

    def add_rollup(self, merged: Rollup, informs_psms: bool) -> None:
        level, pieces = merged.level, merged.tables
        list_qvalues = self._add_protein_groups(pieces) if "proteins" in level.carried else None
        by_group = self._confidence(pieces, "group_key", self.has_groups)
        inboxes = merged.inboxes if informs_psms else [None] * len(pieces)
        items = list(zip(pieces, estimate(self.engine, pieces), by_group, inboxes, strict=True))
        finished, replies = zip(
            *self.engine.map(
                f"Writing {level.table}",
                _finish_rollup,
                items,
                level=level,
                list_qvalues=list_qvalues,
                settings=self.settings,
            ),
            strict=True,
        )
        self._keep(level.table, finished)
        if informs_psms:
            self._replies.append(list(replies))
        self.engine.store.release(
            [*pieces, *(piece for inbox in merged.inboxes for piece in inbox)]
        )

    def add_psms(
        self, winners: Sequence[Piece], whole_runs: bool, n_buckets: int
    ) -> runs.RunCounts:
        engine = self.engine
        replies = [by_bucket(level, len(winners)) for level in self._replies]
        items = zip(
            winners,
            estimate(engine, winners),
            estimate(engine, winners, "run_key", whole_runs),
            self._confidence(winners, "group_key", self.has_groups),
            [[level[place] for level in replies] for place in range(len(winners))],
            strict=True,
        )
        finished, counts, sent = zip(
            *engine.map(
                "Writing psms",
                _finish_psms,
                list(items),
                settings=self.settings,
                n_buckets=1 if whole_runs else n_buckets,
            ),
            strict=True,
        )
        self._keep("psms", finished)
        engine.store.release(winners)
        pieces = (
            [part[0] for part in sent]
            if whole_runs
            else rollup.merge(engine, RUN_PEPTIDES, sent).tables
        )
        within_runs = zip(pieces, estimate(engine, pieces, "run_key", whole_runs), strict=True)
        parts, peptides = zip(
            *engine.map(
                "Writing run peptides",
                _finish_run_peptides,
                list(within_runs),
                settings=self.settings,
            ),
            strict=True,
        )
        self.parts["run_peptides"] = list(parts)
        return runs.RunCounts.merged(counts, peptides)

    def _add_protein_groups(self, peptides: Sequence[Piece]) -> Piece:
        lists = self.engine.map("Listing proteins", _protein_lists, peptides)
        ((finished, list_qvalues, self.decoy_pattern),) = self.engine.map(
            "Grouping proteins", _finish_proteins, [lists], settings=self.settings
        )
        self._keep("proteins", [finished])
        return list_qvalues

    def _confidence(
        self, pieces: Sequence[Piece], context: str, wanted: bool
    ) -> Sequence[Confidence | None]:
        return estimate(self.engine, pieces, context) if wanted else [None] * len(pieces)

    def _keep(self, name: str, finished: Sequence[Finished]) -> None:
        self.parts[name] = [item.part for item in finished]
        self.tallies[name] = sum((item.tally for item in finished[1:]), finished[0].tally)


def _published(table: pl.DataFrame, columns: Sequence[str], settings: Settings) -> pl.DataFrame:
    table = table.select(name for name in columns if name in table.columns)
    return table.with_columns(-pl.col("score")) if settings.lower_is_better else table


def _with_confidence(
    table: pl.DataFrame, overall: Confidence, by_group: Confidence | None
) -> pl.DataFrame:
    table = table.with_columns(**overall.columns(table))
    return table.with_columns(**by_group.columns(table, "group_qvalue")) if by_group else table


def _protein_lists(piece: Piece, store: Store) -> Piece:
    peptides = piece.read(["proteins", "only_decoys", "score", "tie", "n_psms"])
    return store.put(
        by_list(peptides.with_columns(list_key=list_keys(peptides), n_peptides=pl.lit(1, pl.Int64)))
    )


def _finish_proteins(
    pieces: Sequence[Piece], store: Store, settings: Settings
) -> tuple[Finished, Piece, str | None]:
    lists = read_all(pieces)
    groups = infer_groups(by_list(lists) if len(pieces) > 1 else lists, settings.decoy_pattern)
    part = store.emit(_published(groups.table, groups.table.columns, settings))
    return (
        Finished(part, Tally.of(groups.table)),
        store.put(groups.list_qvalues),
        groups.decoy_pattern,
    )


def _finish_rollup(
    item: tuple[Piece, Confidence, Confidence | None, Sequence[Piece] | None],
    store: Store,
    level: Level,
    list_qvalues: Piece | None,
    settings: Settings,
) -> tuple[Finished, Scattered | None]:
    piece, overall, by_group, inbox = item
    table = _with_confidence(piece.read(), overall, by_group)
    name = level.carried[0]
    if list_qvalues is not None:
        table = _look_up(table.with_columns(list_key=list_keys(table)), list_qvalues.read())
        table = table.with_columns(as_lists(pl.col("proteins")))
    columns = (name, "proteins", "group", *_STATISTICS, "protein_qvalue", "n_psms")
    finished = Finished(store.emit(_published(table, columns, settings)), Tally.of(table))
    if inbox is None:
        return finished, None
    reply = table.select(
        level.key, pl.col("qvalue").alias(f"{name}_qvalue"), pl.col("^protein_qvalue$")
    )
    if len(inbox) > 1:
        reply = _look_up(read_all(inbox, [level.key]), reply)
    senders = np.repeat(np.arange(len(inbox)), [piece.rows for piece in inbox])
    return finished, store.scatter(reply, senders, len(inbox))


def _look_up(table: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    """Add the answer for each row, by the first column of `answers`."""
    key = answers.columns[0]
    found = table.lazy().select(key).join(answers.lazy(), on=key, how="left", maintain_order="left")
    return table.hstack(found.drop(key).collect(engine="in-memory"))


def _finish_psms(
    item: tuple[Piece, Confidence, Confidence, Confidence | None, Sequence[Sequence[Piece]]],
    store: Store,
    settings: Settings,
    n_buckets: int,
) -> tuple[Finished, runs.RunCounts, Scattered]:
    piece, overall, by_run, by_group, replies = item
    table = _with_confidence(piece.read(), overall, by_group)
    table = table.with_columns(**by_run.columns(table, "run_qvalue"))
    for inbox in replies:
        table = _look_up(table, read_all(inbox))
    psms = _published(table, (*_PSM_COLUMNS, *_STATISTICS, *_INHERITED), settings)
    part = store.emit(psms.with_columns(as_lists(pl.col("proteins"))))
    keys = combine(table["run_key"].to_numpy(), table["peptide_key"].to_numpy())
    per_run = with_merit(table.drop("group", "group_key", strict=False)).with_columns(
        run_peptide_key=keys
    )
    sent = RUN_PEPTIDES.send(per_run, store, n_buckets)
    return Finished(part, Tally.of(table)), runs.RunCounts.of(table), sent


def _finish_run_peptides(
    item: tuple[Piece, Confidence], store: Store, settings: Settings
) -> tuple[TablePart, pl.DataFrame]:
    piece, by_run = item
    table = piece.read().rename({"peptide_qvalue": "qvalue"})
    table = table.with_columns(**by_run.columns(table, "run_qvalue")).filter(
        ~pl.col("is_decoy"), pl.max_horizontal("qvalue", "run_qvalue") <= REPORTED_FDR
    )
    columns = ("run", "peptide", "score", "qvalue", "run_qvalue", "n_psms")
    counts = table.group_by("run_key").agg(peptides=pl.len())
    return store.emit(_published(table, columns, settings)), counts
