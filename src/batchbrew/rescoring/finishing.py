"""The stages that give the winners and the rollups their q-values, and write them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.engine.store import Piece, Scattered, Store, TablePart, read_all
from batchbrew.formats.proteins import as_lists
from batchbrew.formats.psms import IDENTIFIERS
from batchbrew.rescoring.levels.confidence import Confidence
from batchbrew.rescoring.levels.decoy_tags import with_decoy_proteins
from batchbrew.rescoring.levels.level import RUN_PEPTIDES, Bucket, Level, new_places
from batchbrew.rescoring.levels.pairing import pair_winners
from batchbrew.rescoring.levels.protein_groups import by_list, infer_groups
from batchbrew.rescoring.settings import REPORTED_FDR, Settings
from batchbrew.rescoring.summary.entrapment import is_entrapment
from batchbrew.rescoring.summary.runs import RunCounts
from batchbrew.rescoring.summary.tally import Tally
from batchbrew.stats.hashing import combine

_STATISTICS = ("is_decoy", "score", "qvalue", "pep", "run_qvalue", "group_qvalue", "is_entrapment")
_INHERITED = ("peptide_qvalue", "protein_qvalue")
_SAMPLED = ("score", "pep", "is_decoy", "is_entrapment", "peptide_key", "tie")


@dataclass
class Ranked:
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
class Finished:
    """One part of a result table."""

    part: TablePart
    tally: Tally


@dataclass
class FinishedProteins(Finished):
    replies: Scattered
    """`protein_qvalue` for the lists of each bucket of peptides."""
    decoy_pattern: str | None


@dataclass
class FinishedRollup(Finished):
    replies: Scattered | None
    """The q-values that each partition's matches inherit."""
    run_peptides: Piece | None


@dataclass
class FinishedPsms(Finished):
    counts: RunCounts
    run_peptides: Scattered | None
    sample: pl.DataFrame


def list_proteins(peptides: Piece, store: Store) -> Bucket:
    rows = peptides.read(["proteins", "only_decoys", "score", "tie", "n_psms", "peptide"]).rechunk()
    lists, places = by_list(
        rows.with_columns(with_decoy_proteins(rows, "only_decoys"), n_peptides=1)
    )
    return Bucket(store.put(lists), store.put(pl.DataFrame({"place": places})), [rows.height])


def finish_proteins(inbox: Sequence[Piece], store: Store, settings: Settings) -> FinishedProteins:
    lists, places = by_list(read_all(inbox).rechunk())
    groups = infer_groups(lists, settings.decoy_pattern)
    table = groups.table
    if settings.entrapment:
        table = table.with_columns(is_entrapment(table["protein"], settings))
    qvalues = pl.DataFrame({"protein_qvalue": groups.list_qvalues.gather(places)})
    return FinishedProteins(
        _emit(store, table, table.columns, settings),
        Tally.of(table),
        store.reply(qvalues, [piece.rows for piece in inbox]),
        groups.decoy_pattern,
    )


def inherit_proteins(item: tuple[Bucket, Bucket, Piece], store: Store) -> Bucket:
    """Give a bucket of peptides the q-values of their lists."""
    peptides, lists, qvalues = item
    table = peptides.table.read().hstack(lists.for_senders(qvalues.read()))
    return Bucket(store.put(table), peptides.places, peptides.rows_sent)


def compete_pairs(bucket: Bucket, store: Store) -> Bucket:
    table = bucket.table.read().rechunk()
    winners = pair_winners(table)
    places = bucket.for_senders(new_places(winners, table.height).to_frame())
    return Bucket(store.put(table[winners]), store.put(places), bucket.rows_sent)


def finish_rollup(
    item: tuple[Ranked, Bucket],
    store: Store,
    level: Level,
    lone_run: int | None,
    settings: Settings,
) -> FinishedRollup:
    """A lone run's peptides are the cohort's, which spares a rollup."""
    ranked, bucket = item
    table, name = ranked.read(settings), level.carried[0]
    part = _emit(store, table, (name, "group", *_STATISTICS, "protein_qvalue", "n_psms"), settings)
    finished = FinishedRollup(part, Tally.of(table), None, None)
    table = table.rename({"qvalue": f"{name}_qvalue"})
    if inherited := [column for column in _INHERITED if column in table]:
        answers = bucket.for_senders(table[inherited])
        if level.is_paired:
            answers = answers.with_columns(pl.col("peptide_qvalue").fill_null(1))  # it lost
        finished.replies = store.reply(answers, bucket.rows_sent)
    if lone_run is not None and name == "peptide":
        accepted = table.filter(pl.col("peptide_qvalue") <= REPORTED_FDR)
        finished.run_peptides = store.put(
            accepted.with_columns(run_key=pl.lit(lone_run, pl.UInt64))
        )
    return finished


def finish_psms(
    item: tuple[Ranked, Mapping[str, Sequence[Piece]]],
    store: Store,
    settings: Settings,
    runs: pl.DataFrame,
    n_buckets: int,
    sampled_share: float,
) -> FinishedPsms:
    ranked, replies = item
    table, sent = ranked.read(settings), None
    for places, inbox in replies.items():
        table = table.hstack(read_all(inbox).rechunk()[table[places]])
    if "run_qvalue" in table:
        keys = combine(table["run_key"].to_numpy(), table["peptide_key"].to_numpy())
        per_run = table.drop("group", "group_key", strict=False).with_columns(run_peptide_key=keys)
        sent, _ = RUN_PEPTIDES.send(per_run, store, n_buckets)
    else:
        table = table.with_columns(run_qvalue="qvalue")
    # A frame's identifiers come from the caller's own columns, by `row`.
    identifiers = () if "row" in table and store.table_format is None else IDENTIFIERS
    columns = ("row", *identifiers, "flanked", *_STATISTICS, *_INHERITED)
    is_sampled = table["tie"].to_numpy() < sampled_share * 2.0**32
    return FinishedPsms(
        _emit(store, _with_run(table, runs), columns, settings),
        Tally.of(table),
        RunCounts.of(table),
        sent,
        _as_given(table[[name for name in _SAMPLED if name in table]].filter(is_sampled), settings),
    )


def finish_run_peptides(
    ranked: Ranked, store: Store, settings: Settings, runs: pl.DataFrame
) -> tuple[TablePart, pl.DataFrame]:
    table = ranked.read(settings).rename({"peptide_qvalue": "qvalue"})
    table = table.filter(
        ~pl.col("is_decoy"), pl.max_horizontal("qvalue", "run_qvalue") <= REPORTED_FDR
    )
    columns = ("run", "peptide", "score", "qvalue", "run_qvalue", "n_psms")
    part = _emit(store, _with_run(table, runs), columns, settings)
    return part, table.group_by("run_key").agg(peptides=pl.len())


def _with_run(table: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    runs, stretches = runs.sort("run_key"), table["run_key"].rle().struct.unnest()
    places = runs["run_key"].search_sorted(stretches["value"]).to_numpy()
    return table.with_columns(runs["run"].gather(np.repeat(places, stretches["len"])))


def _as_given(table: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    return table.with_columns(-pl.col("score")) if settings.lower_is_better else table


def _emit(
    store: Store, table: pl.DataFrame, columns: Sequence[str], settings: Settings
) -> TablePart:
    table = table[[name for name in columns if name in table]]
    if "proteins" in table:
        table = table.with_columns(as_lists(table["proteins"]))
    return store.emit(_as_given(table, settings))
