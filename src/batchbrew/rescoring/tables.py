"""The stages that give the winners and the rollups their q-values, and write them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.partitions import by_bucket
from batchbrew.engine.store import Piece, Scattered, Store, TablePart, read_all
from batchbrew.formats.peptides import as_lists
from batchbrew.rescoring import rollup
from batchbrew.rescoring.charts import SAMPLED_PSMS
from batchbrew.rescoring.competition import with_merit
from batchbrew.rescoring.confidence import Confidence, estimate
from batchbrew.rescoring.entrapment import is_entrapment
from batchbrew.rescoring.pairing import compete_pairs
from batchbrew.rescoring.protein_groups import by_list, infer_groups, list_keys
from batchbrew.rescoring.rollup import RUN_PEPTIDES, Level, Rollup
from batchbrew.rescoring.runs import RunCounts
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
_STATISTICS = ("is_decoy", "score", "qvalue", "pep", "run_qvalue", "group_qvalue", "is_entrapment")
_INHERITED = ("peptide_qvalue", "protein_qvalue")


class Finished(NamedTuple):
    """One part of a result table."""

    part: TablePart
    tally: Tally


class Ranked(NamedTuple):
    """A piece of a table, and where each of its kinds of q-value comes from."""

    piece: Piece
    confidences: dict[str, Confidence]

    def read(self, settings: Settings) -> pl.DataFrame:
        table = self.piece.read().rechunk()
        for name, confidence in self.confidences.items():
            columns = confidence.columns(table, name)
            if settings.decoy_weight != 1:
                columns = {n: np.minimum(settings.decoy_weight * v, 1) for n, v in columns.items()}
            table = table.with_columns(**columns)
        return table


@dataclass
class Tables:
    """Gathers the result as each table is finished."""

    engine: Engine
    settings: Settings
    runs: pl.DataFrame
    has_groups: bool
    parts: dict[str, list[TablePart]] = field(default_factory=dict)
    tallies: dict[str, Tally] = field(default_factory=dict)
    decoy_pattern: str | None = None
    paired_share: float | None = None
    psm_sample: pl.DataFrame = field(default_factory=pl.DataFrame)
    _replies: list[list[Scattered]] = field(default_factory=list)
    _run_peptides: list[Piece] = field(default_factory=list)

    def add_rollup(self, merged: Rollup) -> None:
        level, pieces = merged.level, merged.tables
        # A lone run's peptides are the cohort's, which spares a rollup.
        is_lone_run = level.table == "peptides" and self.runs.height == 1
        informs_psms = level != rollup.PEPTIDOFORMS
        list_qvalues = self._add_protein_groups(pieces) if "proteins" in level.carried else None
        if level.is_paired:
            paired = self.engine.map("Pairing", compete_pairs, pieces)
            self.paired_share = sum(n for _, n in paired) / sum(piece.rows for piece in pieces)
            pieces = [winners for winners, _ in paired]
        results = self.engine.map(
            f"Writing {level.table}",
            _finish_rollup,
            list(
                zip(
                    self._ranked(pieces),
                    merged.inboxes if informs_psms else repeat(None),
                    strict=False,
                )
            ),
            level=level,
            list_qvalues=list_qvalues,
            lone_run=self.runs.select("run", "run_key").row(0) if is_lone_run else None,
            settings=self.settings,
        )
        finished, replies, run_peptides = zip(*results, strict=True)
        self._keep(level.table, finished)
        self._replies += [list(replies)] if informs_psms else []
        self._run_peptides += filter(None, run_peptides)
        self.engine.store.release(
            [*pieces, *(piece for inbox in merged.inboxes for piece in inbox)]
        )

    def add_psms(self, winners: Sequence[Piece], whole_runs: bool, n_buckets: int) -> RunCounts:
        engine, ranked = self.engine, self._ranked(winners)
        if self.runs.height > 1:
            for item, by_run in zip(
                ranked, estimate(engine, winners, "run_key", whole_runs), strict=True
            ):
                item.confidences["run_qvalue"] = by_run
        replies = zip(*(by_bucket(level, len(winners)) for level in self._replies), strict=True)
        results = engine.map(
            "Writing psms",
            _finish_psms,
            list(zip(ranked, replies, strict=True)),
            lambda item: [item[0].piece],
            settings=self.settings,
            n_buckets=1 if whole_runs else n_buckets,
            sampled_share=SAMPLED_PSMS / max(sum(piece.rows for piece in winners), 1),
        )
        finished, counts, sent, samples = zip(*results, strict=True)
        self.psm_sample = pl.concat(samples)
        self._keep("psms", finished)
        if self._run_peptides:
            return RunCounts.merged(counts, self._add_run_peptides(self._run_peptides, False))
        pieces = (
            [part[0] for part in sent]
            if whole_runs
            else rollup.merge(engine, RUN_PEPTIDES, sent).tables
        )
        return RunCounts.merged(counts, self._add_run_peptides(pieces, whole_runs))

    def _add_run_peptides(
        self, pieces: Sequence[Piece], whole_runs: bool
    ) -> Sequence[pl.DataFrame]:
        by_run = estimate(self.engine, pieces, "run_key", whole_runs)
        ranked = [Ranked(piece, {"run_qvalue": c}) for piece, c in zip(pieces, by_run, strict=True)]
        results = self.engine.map(
            "Writing run peptides", _finish_run_peptides, ranked, settings=self.settings
        )
        self.parts["run_peptides"] = [part for part, _ in results]
        return [counts for _, counts in results]

    def _add_protein_groups(self, peptides: Sequence[Piece]) -> Piece:
        lists = self.engine.map("Listing proteins", _protein_lists, peptides)
        ((finished, list_qvalues, self.decoy_pattern),) = self.engine.map(
            "Grouping proteins", _finish_proteins, [lists], settings=self.settings
        )
        self._keep("proteins", [finished])
        return list_qvalues

    def _ranked(self, pieces: Sequence[Piece]) -> list[Ranked]:
        kinds = {"qvalue": estimate(self.engine, pieces)}
        if self.has_groups:
            kinds["group_qvalue"] = estimate(self.engine, pieces, "group_key")
        return [
            Ranked(piece, {name: each[place] for name, each in kinds.items()})
            for place, piece in enumerate(pieces)
        ]

    def _keep(self, name: str, finished: Sequence[Finished]) -> None:
        self.parts[name] = [item.part for item in finished]
        self.tallies[name] = sum((item.tally for item in finished[1:]), finished[0].tally)


def _emit(
    store: Store, table: pl.DataFrame, columns: Sequence[str], settings: Settings
) -> TablePart:
    table = table[[name for name in columns if name in table.columns]]
    if "proteins" in table.columns:
        table = table.with_columns(as_lists(table["proteins"]))
    return store.emit(table.with_columns(-pl.col("score")) if settings.lower_is_better else table)


def _look_up(table: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    """Add the answer for each row, by the first column of `answers`."""
    key = answers.columns[0]
    found = table.lazy().select(key).join(answers.lazy(), on=key, how="left", maintain_order="left")
    return table.hstack(found.drop(key).collect(engine="in-memory").rechunk())


def _protein_lists(piece: Piece, store: Store) -> Piece:
    peptides = piece.read(["proteins", "only_decoys", "score", "tie", "n_psms"]).rechunk()
    return store.put(
        by_list(peptides.with_columns(list_key=list_keys(peptides), n_peptides=pl.lit(1, pl.Int64)))
    )


def _finish_proteins(
    pieces: Sequence[Piece], store: Store, settings: Settings
) -> tuple[Finished, Piece, str | None]:
    lists = read_all(pieces)
    groups = infer_groups(by_list(lists) if len(pieces) > 1 else lists, settings.decoy_pattern)
    if settings.entrapment:
        groups.table = groups.table.with_columns(is_entrapment(groups.table["protein"], settings))
    part = _emit(store, groups.table, groups.table.columns, settings)
    return (
        Finished(part, Tally.of(groups.table)),
        store.put(groups.list_qvalues),
        groups.decoy_pattern,
    )


def _finish_rollup(
    item: tuple[Ranked, Sequence[Piece] | None],
    store: Store,
    level: Level,
    list_qvalues: Piece | None,
    lone_run: tuple[str, int] | None,
    settings: Settings,
) -> tuple[Finished, Scattered | None, Piece | None]:
    ranked, inbox = item
    table, name = ranked.read(settings), level.carried[0]
    if list_qvalues is not None:
        table = _look_up(table.with_columns(list_key=list_keys(table)), list_qvalues.read())
    part = _emit(store, table, (name, "group", *_STATISTICS, "protein_qvalue", "n_psms"), settings)
    finished = Finished(part, Tally.of(table))
    if inbox is None:
        return finished, None, None
    table = table.rename({"qvalue": f"{name}_qvalue"})
    reply = table[[level.key, *(column for column in _INHERITED if column in table.columns)]]
    if len(inbox) > 1 or level.is_paired:
        reply = _look_up(read_all(inbox, [level.key]).rechunk(), reply)
        reply = reply.with_columns(pl.col(f"{name}_qvalue").fill_null(1))  # it lost to its partner
    senders = np.repeat(np.arange(len(inbox)), [piece.rows for piece in inbox])
    run_peptides = None
    if lone_run:
        accepted = table.filter(pl.col("peptide_qvalue") <= REPORTED_FDR)
        run_peptides = store.put(
            accepted.with_columns(run=pl.lit(lone_run[0]), run_key=pl.lit(lone_run[1], pl.UInt64))
        )
    return finished, store.scatter(reply, senders, len(inbox)), run_peptides


def _finish_psms(
    item: tuple[Ranked, Sequence[Sequence[Piece]]],
    store: Store,
    settings: Settings,
    n_buckets: int,
    sampled_share: float,
) -> tuple[Finished, RunCounts, Scattered | None, pl.DataFrame]:
    ranked, replies = item
    table, sent = ranked.read(settings), None
    for inbox in replies:
        table = _look_up(table, read_all(inbox))
    if "run_qvalue" in table.columns:
        keys = combine(table["run_key"].to_numpy(), table["peptide_key"].to_numpy())
        per_run = with_merit(table.drop("group", "group_key", strict=False))
        sent = RUN_PEPTIDES.send(per_run.with_columns(run_peptide_key=keys), store, n_buckets)
    else:
        table = table.with_columns(run_qvalue="qvalue")
    part = _emit(store, table, (*_PSM_COLUMNS, *_STATISTICS, *_INHERITED), settings)
    sample = table.select("score", "pep", "is_decoy").filter(
        table["tie"].to_numpy() < sampled_share * 2.0**32
    )
    sample = sample.with_columns(-pl.col("score")) if settings.lower_is_better else sample
    return Finished(part, Tally.of(table)), RunCounts.of(table), sent, sample


def _finish_run_peptides(
    ranked: Ranked, store: Store, settings: Settings
) -> tuple[TablePart, pl.DataFrame]:
    table = ranked.read(settings).rename({"peptide_qvalue": "qvalue"})
    table = table.filter(
        ~pl.col("is_decoy"), pl.max_horizontal("qvalue", "run_qvalue") <= REPORTED_FDR
    )
    columns = ("run", "peptide", "score", "qvalue", "run_qvalue", "n_psms")
    return _emit(store, table, columns, settings), table.group_by("run_key").agg(peptides=pl.len())
