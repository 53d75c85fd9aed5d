"""The best match per peptidoform, peptide or protein: reduced per partition, merged per bucket."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.partitions import by_bucket
from batchbrew.engine.store import Piece, Scattered, Store, read_all
from batchbrew.formats.cells import LIST_SEPARATOR
from batchbrew.rescoring.competition import best_rows, with_merit
from batchbrew.rescoring.pairing import pair_keys

BYTES_PER_KEY = 128


@dataclass(frozen=True)
class Level:
    table: str
    key: str
    carried: tuple[str, ...]
    """Columns that the best match passes on."""
    is_paired: bool = False
    pairs: Piece | None = None

    def reduce(self, matches: pl.DataFrame) -> pl.DataFrame:
        """One row per key, from matches or from earlier reductions. `matches` has `merit`."""
        is_first = "n_psms" not in matches.columns
        totals = {"n_psms": pl.len().cast(pl.Int64) if is_first else pl.col("n_psms").sum()}
        has_lists = "only_decoys" in self.carried
        if has_lists:
            # Polars' hash is safe here: it is compared within this one query only.
            lists = pl.col("proteins").hash() ^ pl.col("only_decoys").cast(pl.UInt64)
            matches = matches.with_columns(lists=lists)
            totals |= {"low": pl.col("lists").min(), "high": pl.col("lists").max()}
        best = best_rows(matches, self.key, **totals)
        carried = [
            name
            for name in (*self.carried, "group", "group_key", "is_entrapment", "pair_key")
            if name in matches.columns
        ]
        table = matches.select(self.key, *carried, "is_decoy", "score", "tie")[best["best"]]
        table = table.with_columns(best["n_psms"])
        if has_lists and (disputed := best.filter(pl.col("low") != pl.col("high"))).height:
            lists_of = _united_lists(matches.join(disputed, on=self.key, how="semi"), self.key)
            table = table.update(lists_of, on=self.key)
        return table

    def send(self, matches: pl.DataFrame, store: Store, n_buckets: int) -> Scattered:
        table = self.reduce(matches)
        if self.is_paired:  # partners must meet in one bucket
            table = table.with_columns(pair_key=pair_keys(table, self.pairs))
        keys = table["pair_key" if self.is_paired else self.key].to_numpy()
        return store.scatter(table, keys % n_buckets, n_buckets)


PEPTIDOFORMS = Level("peptidoforms", "peptidoform_key", ("peptidoform",))
PEPTIDES = Level("peptides", "peptide_key", ("peptide",))
PEPTIDES_WITH_PROTEINS = Level("peptides", "peptide_key", ("peptide", "proteins", "only_decoys"))
PROTEIN_KEYS = Level("proteins", "protein_key", ("protein",))
RUN_PEPTIDES = Level(
    "run_peptides", "run_peptide_key", ("run", "peptide", "run_key", "peptide_qvalue")
)


def _united_lists(matches: pl.DataFrame, key: str) -> pl.DataFrame:
    """All proteins named for a peptide. Its target matches overrule its decoy matches."""
    only_decoys = pl.col("only_decoys")
    accessions = pl.col("proteins").str.split(LIST_SEPARATOR)
    return (
        matches.lazy()
        .filter(only_decoys == only_decoys.all().over(key))
        .select(key, only_decoys, accessions)
        .explode("proteins")
        .group_by(key)
        .agg(only_decoys.all(), pl.col("proteins").unique().sort())
        .with_columns(pl.col("proteins").list.join(LIST_SEPARATOR).str.strip_chars(LIST_SEPARATOR))
        .collect()
    )


@dataclass
class Rollup:
    """A level's merged tables, one per bucket, and what each partition sent to each."""

    level: Level
    tables: list[Piece]
    inboxes: list[list[Piece]]


def merge(engine: Engine, level: Level, sent: Sequence[Scattered]) -> Rollup:
    inboxes = by_bucket(sent, len(sent[0].row_offsets) - 1)
    if len(sent) == 1:
        return Rollup(level, [inbox[0] for inbox in inboxes], inboxes)
    return Rollup(
        level, engine.map(f"Merging {level.table}", _merge, inboxes, level=level), inboxes
    )


def _merge(inbox: Sequence[Piece], store: Store, level: Level) -> Piece:
    return store.put(level.reduce(with_merit(read_all(inbox))))
