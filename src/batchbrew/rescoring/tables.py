"""Finishes the result tables, in the order in which each needs the q-values of another."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, TablePart, by_bucket
from batchbrew.rescoring import finishing
from batchbrew.rescoring.finishing import Finished, Ranked
from batchbrew.rescoring.levels import level as rollup
from batchbrew.rescoring.levels.confidence import estimate
from batchbrew.rescoring.levels.level import Bucket, Level
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.charts import SAMPLED_PSMS
from batchbrew.rescoring.summary.runs import RunCounts
from batchbrew.rescoring.summary.tally import Tally


@dataclass
class Tables:
    engine: Engine
    settings: Settings
    runs: pl.DataFrame
    has_groups: bool
    parts: dict[str, list[TablePart]] = field(default_factory=dict)
    tallies: dict[str, Tally] = field(default_factory=dict)
    decoy_pattern: str | None = None
    paired_share: float | None = None
    psm_sample: pl.DataFrame = field(default_factory=pl.DataFrame)
    _replies: dict[str, list[Scattered]] = field(default_factory=dict)
    _run_peptides: list[Piece] = field(default_factory=list)

    def add_rollup(self, level: Level, sent: Sequence[Scattered]) -> None:
        engine = self.engine
        spent = buckets = rollup.merge(engine, level, sent)
        if "proteins" in level.carried:
            spent = spent + (buckets := self._add_protein_groups(buckets))
        if level.is_paired:
            n_peptides = sum(bucket.table.rows for bucket in buckets)
            spent = spent + (buckets := engine.map("Pairing", finishing.compete_pairs, buckets))
            self.paired_share = 2 * (n_peptides - sum(b.table.rows for b in buckets)) / n_peptides
        ranked = self._ranked([bucket.table for bucket in buckets])
        finished = engine.map(
            f"Writing {level.table}",
            finishing.finish_rollup,
            list(zip(ranked, buckets, strict=True)),
            level=level,
            lone_run=self.runs["run_key"][0] if self.runs.height == 1 else None,
            settings=self.settings,
        )
        self._keep(level.table, finished)
        if replies := [item.replies for item in finished if item.replies]:
            self._replies[level.places] = replies
        self._run_peptides += [item.run_peptides for item in finished if item.run_peptides]
        engine.store.release(piece for bucket in spent for piece in bucket.pieces)
        engine.store.release(sender.whole for sender in sent)

    def add_psms(self, winners: Sequence[Piece], whole_runs: bool, n_buckets: int) -> RunCounts:
        engine, ranked = self.engine, self._ranked(winners)
        if self.runs.height > 1:
            by_run = estimate(engine, winners, "run_key", whole_runs)
            for item, confidence in zip(ranked, by_run, strict=True):
                item.confidences["run_qvalue"] = confidence
        inboxes = {places: by_bucket(replies) for places, replies in self._replies.items()}
        finished = engine.map(
            "Writing psms",
            finishing.finish_psms,
            [(item, {p: each[n] for p, each in inboxes.items()}) for n, item in enumerate(ranked)],
            lambda item: [item[0].piece],
            settings=self.settings,
            runs=self.runs["run_key", "run"],
            n_buckets=1 if whole_runs else n_buckets,
            sampled_share=SAMPLED_PSMS / max(sum(piece.rows for piece in winners), 1),
        )
        self.psm_sample = pl.concat(item.sample for item in finished)
        self._keep("psms", finished)
        sent = [item.run_peptides for item in finished if item.run_peptides]
        if not sent:
            peptides = self._add_run_peptides(self._run_peptides, whole_runs=False)
        elif whole_runs:
            peptides = self._add_run_peptides([sender[0] for sender in sent], whole_runs=True)
        else:
            buckets = rollup.merge(engine, rollup.RUN_PEPTIDES, sent)
            peptides = self._add_run_peptides([b.table for b in buckets], whole_runs=False)
        return RunCounts.merged([item.counts for item in finished], peptides)

    def _add_run_peptides(self, pieces: Sequence[Piece], whole_runs: bool) -> list[pl.DataFrame]:
        by_run = estimate(self.engine, pieces, "run_key", whole_runs)
        ranked = [Ranked(piece, {"run_qvalue": c}) for piece, c in zip(pieces, by_run, strict=True)]
        finished = self.engine.map(
            "Writing run peptides",
            finishing.finish_run_peptides,
            ranked,
            settings=self.settings,
            runs=self.runs["run_key", "run"],
        )
        self.parts["run_peptides"] = [part for part, _ in finished]
        return [counts for _, counts in finished]

    def _add_protein_groups(self, peptides: Sequence[Bucket]) -> list[Bucket]:
        """Gives the peptides back with their `protein_qvalue`."""
        engine = self.engine
        lists = engine.map("Listing proteins", finishing.list_proteins, [b.table for b in peptides])
        (finished,) = engine.map(
            "Grouping proteins",
            finishing.finish_proteins,
            [[bucket.table for bucket in lists]],
            settings=self.settings,
        )
        self._keep("proteins", [finished])
        self.decoy_pattern = finished.decoy_pattern
        items = [
            (*pair, finished.replies[n]) for n, pair in enumerate(zip(peptides, lists, strict=True))
        ]
        peptides = engine.map("Grouping proteins", finishing.inherit_proteins, items)
        engine.store.release(piece for bucket in lists for piece in bucket.pieces)
        return peptides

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
