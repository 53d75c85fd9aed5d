"""The best match per peptidoform, peptide or protein: reduced per partition, merged per bucket.

Each reduction also gives the place of every input row in its result. That is the way back for a
peptide's q-value to its matches.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, bucket_of, by_bucket, read_all
from batchbrew.formats.cells import LIST_SEPARATOR
from batchbrew.rescoring.levels.competition import best_matches
from batchbrew.rescoring.levels.pairing import pair_keys
from batchbrew.stats.grouping import Grouping

BYTES_PER_KEY = 128
_ALWAYS_CARRIED = ("is_decoy", "score", "tie", "group", "group_key", "is_entrapment", "pair_key")


@dataclass(frozen=True)
class Level:
    table: str
    key: str
    carried: tuple[str, ...]
    """Columns that the best match passes on. The first names the row."""
    is_paired: bool = False
    pairs: Piece | None = None

    @property
    def places(self) -> str:
        """The column that holds each match's place among the rows that its partition sent."""
        return f"{self.table}_place"

    def reduce(self, matches: pl.DataFrame, n_buckets: int = 1) -> tuple[pl.DataFrame, pl.Series]:
        """One row per key, from matches or from earlier reductions, and the place of each match."""
        keys = matches[self.key].to_numpy()
        groups = Grouping.of(keys)
        best = best_matches(matches, groups.numbers)
        # Rows are fetched fastest in their own order. By bucket, they need not be moved again.
        rows = np.sort(bucket_of(keys[best], n_buckets) << 32 | best) & 0xFFFFFFFF
        chosen, place_of_group = groups.numbers[rows], np.empty(len(rows), np.uint32)
        place_of_group[chosen] = np.arange(len(rows))
        places = pl.Series("place", place_of_group[groups.numbers])
        carried = [name for name in (*self.carried, *_ALWAYS_CARRIED) if name in matches]
        counts = groups.totals(matches["n_psms"].to_numpy() if "n_psms" in matches else None)
        table = matches[[self.key, *carried]][rows].with_columns(n_psms=counts[chosen])
        if "proteins" in self.carried:
            table = _with_united_lists(table, matches, rows, places)
        return table, places

    def send(
        self, matches: pl.DataFrame, store: Store, n_buckets: int
    ) -> tuple[Scattered, pl.Series]:
        """The reduction by bucket, and the place of each match among the rows sent."""
        table, places = self.reduce(matches, 1 if self.is_paired else n_buckets)
        if not self.is_paired:
            return store.shuffle(table, table[self.key].to_numpy(), n_buckets), places
        keys = pair_keys(table, self.pairs)  # partners must meet in one bucket
        order = np.argsort(buckets := bucket_of(keys, n_buckets), kind="stable")
        sent = store.scatter(table.with_columns(pair_key=keys)[order], buckets[order], n_buckets)
        return sent, new_places(order, table.height).gather(places)


PEPTIDOFORMS = Level("peptidoforms", "peptidoform_key", ("peptidoform",))
PEPTIDES = Level("peptides", "peptide_key", ("peptide",))
PEPTIDES_WITH_PROTEINS = Level("peptides", "peptide_key", ("peptide", "proteins", "only_decoys"))
PROTEIN_KEYS = Level("proteins", "protein_key", ("protein",))
RUN_PEPTIDES = Level("run_peptides", "run_peptide_key", ("peptide", "run_key", "peptide_qvalue"))


def new_places(taken: np.ndarray, n_rows: int) -> pl.Series:
    """Where each of n rows is after taking these. Null for a row that was left."""
    places = np.full(n_rows, -1)
    places[taken] = np.arange(len(taken))
    return pl.Series("place", places).cast(pl.UInt32, strict=False)


def list_keys(table: pl.DataFrame) -> np.ndarray:
    """Equal for equal protein lists. Polars' hash is quick, but holds within one stage only."""
    return table["proteins"].hash().to_numpy() ^ table["only_decoys"].to_numpy()


def _with_united_lists(
    table: pl.DataFrame, matches: pl.DataFrame, best: np.ndarray, places: pl.Series
) -> pl.DataFrame:
    """All proteins named for a peptide. Its target matches overrule its decoy matches."""
    keys = list_keys(matches)
    disputed = places.filter(keys != keys[best][places.to_numpy()])
    if disputed.is_empty():
        return table
    only_decoys = pl.col("only_decoys")
    united = (
        matches.lazy()
        .select("only_decoys", "proteins", places)
        .filter(pl.col("place").is_in(disputed.implode()))
        .filter(only_decoys == only_decoys.all().over("place"))
        .with_columns(pl.col("proteins").str.split(LIST_SEPARATOR))
        .explode("proteins")
        .group_by("place")
        .agg(only_decoys.all(), pl.col("proteins").unique().sort())
        .with_columns(pl.col("proteins").list.join(LIST_SEPARATOR).str.strip_chars(LIST_SEPARATOR))
        .collect()
        .sort("place")
    )
    return table.with_columns(
        table[name].scatter(united["place"], united[name]) for name in ("proteins", "only_decoys")
    )


@dataclass
class Bucket:
    """A share of a level's keys, merged over all partitions."""

    table: Piece
    places: Piece | None
    """Of the rows that came in. None if they are the table."""
    rows_sent: list[int]
    """By each partition."""

    def for_senders(self, answers: pl.DataFrame) -> pl.DataFrame:
        """From one answer per row of the table, one for each row that came in."""
        return answers if self.places is None else answers[self.places.read()["place"]]

    @property
    def pieces(self) -> list[Piece]:
        return [self.table] if self.places is None else [self.table, self.places]


def merge(engine: Engine, level: Level, sent: Sequence[Scattered]) -> list[Bucket]:
    inboxes = by_bucket(sent)
    if len(sent) == 1:
        return [Bucket(piece, None, [piece.rows]) for (piece,) in inboxes]
    buckets = engine.map(f"Merging {level.table}", _merge, inboxes, level=level)
    engine.store.release(sender.whole for sender in sent)
    return buckets


def _merge(inbox: Sequence[Piece], store: Store, level: Level) -> Bucket:
    table, places = level.reduce(read_all(inbox).rechunk())
    return Bucket(store.put(table), store.put(places.to_frame()), [piece.rows for piece in inbox])
