"""A table in partitions, each a Polars LazyFrame. Jobs are written in its verbs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.exchange import BucketOf, exchange
from batchbrew.engine.store import Lease, Partition, Piece, Step, Store, bucket_of, left_joined
from batchbrew.engine.tasks import busy_buckets
from batchbrew.stats.hashing import hash_text

R = TypeVar("R")
_SKETCH_ROWS = 20_000
_FEW_KEYS = 4
_ORIGIN = "__origin"


@dataclass(frozen=True)
class Dataset:
    """`map` only adds to a plan. A verb that takes a name runs a stage, recorded under that name.

    Storage is freed once no dataset refers to it.
    """

    engine: Engine
    partitions: Sequence[Partition]
    whole: frozenset[str] = frozenset()
    """Columns of which each value has all its rows in one partition."""
    leases: tuple[Lease, ...] = ()
    steps: tuple[Step, ...] = ()
    """What is still to be done to every partition."""
    placement: object = field(default_factory=object)
    """Shared by datasets whose partitions correspond one to one, and so join with no exchange."""

    @classmethod
    def of(cls, engine: Engine, pieces: Sequence[Piece], whole: Iterable[str] = ()) -> "Dataset":
        partitions = [Partition([piece]) for piece in pieces if piece.rows] or [
            Partition(pieces[:1])
        ]
        return cls(engine, partitions, frozenset(whole), (Lease(engine.store, pieces),))

    def __add__(self, other: "Dataset") -> "Dataset":
        """The partitions of both, which must share no value of a column that is whole in both."""
        partitions = [*self.planned(), *other.planned()]
        return Dataset(
            self.engine, partitions, self.whole & other.whole, self.leases + other.leases
        )

    @property
    def rows(self) -> int:
        """As stored, before any `map`. So are `size` and `columns`."""
        return sum(piece.rows for piece in self._pieces)

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self._pieces)

    @property
    def columns(self) -> set[str]:
        return {column for piece in self._pieces for column in piece.columns}

    def is_whole(self, *keys: str) -> bool:
        return len(self.partitions) == 1 or not self.whole.isdisjoint(keys)

    def map(self, step: Callable[..., pl.LazyFrame | pl.DataFrame], **given: Any) -> "Dataset":
        """`step(rows: LazyFrame, **given)` for each partition."""
        return replace(self, steps=(*self.steps, partial(step, **given)))

    def select(self, *columns: Any, **named: Any) -> "Dataset":
        return self.map(_select, columns=columns, named=named)

    def filter(self, condition: pl.Expr) -> "Dataset":
        return self.map(_filter, condition=condition)

    def each(self, name: str, stage: Callable[..., R], **shared: Any) -> list[R]:
        """`stage(partition, store, **shared)` for each partition."""
        return self.engine.map(
            name, _run, self.partitions, _stage=stage, _steps=self.steps, **shared
        )

    def collect(self, name: str) -> pl.DataFrame:
        """All rows on the driver, so they must be few."""
        return pl.concat(self.each(name, _read), how="diagonal_relaxed")

    def checkpoint(self, name: str, last_use: bool = False) -> "Dataset":
        """Run the plan, and store the result. `last_use` frees the input along the way."""
        if not self.steps and not any(partition.steps for partition in self.partitions):
            return self
        spent = (lambda partition: partition.pieces) if last_use else (lambda _: ())
        pieces = self.engine.map(name, _run, self.partitions, spent, _stage=_put, _steps=self.steps)
        for lease in self.leases if last_use else ():
            lease.end()
        stored = Dataset.of(self.engine, pieces, self.whole)
        is_aligned = len(stored.partitions) == len(self.partitions)
        return replace(stored, placement=self.placement) if is_aligned else stored

    def by_key(self, name: str, *keys: str) -> "Dataset":
        """Rows with equal keys in one partition. There are as many as their bytes call for."""
        if self.is_whole(*keys):
            return self
        stored = self.checkpoint(name)
        n_buckets = stored._n_buckets
        key_bucket = partial(_key_bucket, keys[0], n_buckets)
        moved = stored.by_number(name, key_bucket, n_buckets, last_use=stored is not self)
        return replace(moved, whole=frozenset(keys[:1]))

    def by_range(self, name: str, order: pl.Expr) -> "Dataset":
        """Partitions that follow each other in this order, which is a number for each row."""
        if self.is_whole():
            return self
        stored, starts = self.checkpoint(name), np.zeros(0)
        if (n_buckets := stored._n_buckets) > 1:
            drawn = stored.select(order.gather_every(max(stored.rows // _SKETCH_ROWS, 1)))
            sketch = drawn.collect(name).to_series().sort().to_numpy()
            starts = np.unique(sketch[np.arange(1, n_buckets) * len(sketch) // n_buckets])
        return stored.by_number(name, partial(_range_bucket, order, starts), len(starts) + 1)

    def by_number(
        self, name: str, number_of: BucketOf, n_partitions: int, last_use: bool = False
    ) -> "Dataset":
        """Each row in the partition that `number_of` gives it."""
        if n_partitions == 1:
            return self.gathered(name)
        partitions, lease = exchange(
            self.engine, name, self.planned(), number_of, n_partitions, last_use
        )
        return Dataset(self.engine, partitions, leases=(lease,))

    def gathered(self, name: str) -> "Dataset":
        """All rows in one partition."""
        stored = self.checkpoint(name)
        return Dataset(self.engine, [Partition(stored._pieces)], leases=stored.leases)

    def join(self, name: str, other: "Dataset", on: Sequence[str]) -> "Dataset":
        """A left join that leaves our rows where they are.

        A small table goes to every partition. For a large one, our keys go to it and come back.
        """
        other = other.checkpoint(name)
        if other.placement is self.placement and self.is_whole(*on):
            return self._beside(other, on)
        if other._n_buckets == 1:
            if len(other._pieces) > 1:
                other = other.gathered(name).select(pl.all()).checkpoint(name)
            joined = self.map(_joined, table=other.partitions[0], on=on)
            return replace(joined, leases=self.leases + other.leases)
        # A key may be asked for by every partition, so the answers can far outweigh the table.
        repeats = max(self.rows / max(other.rows, 1), 1)
        n_buckets = busy_buckets(self.engine, int(other.size * repeats))
        key_bucket = partial(_key_bucket, on[0], n_buckets)
        asking = [p.then(partial(_keys, on=on, origin=n)) for n, p in enumerate(self.planned())]
        asked = replace(self, partitions=asking, steps=()).by_number(name, key_bucket, n_buckets)
        answers = asked._beside(other.by_number(name, key_bucket, n_buckets), on)
        returned = answers.by_number(name, _origin, len(self.partitions))
        return self._beside(returned.select(pl.exclude(_ORIGIN)), on)

    def _beside(self, other: "Dataset", on: Sequence[str]) -> "Dataset":
        """Join each partition to the other's of the same number."""
        pairs = zip(self.planned(), other.planned(), strict=True)
        partitions = [own.then(partial(_joined, table=table, on=on)) for own, table in pairs]
        return replace(self, partitions=partitions, leases=self.leases + other.leases, steps=())

    def planned(self) -> list[Partition]:
        return [partition.then(*self.steps) for partition in self.partitions]

    @property
    def _pieces(self) -> list[Piece]:
        return [piece for partition in self.partitions for piece in partition.pieces]

    @property
    def _n_buckets(self) -> int:
        return busy_buckets(self.engine, self.size)


def _run(
    partition: Partition,
    store: Store,
    _stage: Callable[..., R],
    _steps: Sequence[Step],
    **shared: Any,
) -> R:
    return _stage(partition.then(*_steps), store, **shared)


def _read(partition: Partition, store: Store) -> pl.DataFrame:
    return partition.read()


def _put(partition: Partition, store: Store) -> Piece:
    return store.put(partition.read())


def _select(rows: pl.LazyFrame, columns: Sequence[Any], named: dict[str, Any]) -> pl.LazyFrame:
    return rows.select(*columns, **named)


def _filter(rows: pl.LazyFrame, condition: pl.Expr) -> pl.LazyFrame:
    return rows.filter(condition)


def _key_bucket(key: str, n_buckets: int, rows: pl.DataFrame) -> np.ndarray:
    """Unsigned 64-bit keys are hashes already."""
    values = rows[key]
    is_hash = values.dtype == pl.UInt64
    return bucket_of(values.fill_null(0).to_numpy() if is_hash else hash_text(values), n_buckets)


def _range_bucket(order: pl.Expr, starts: np.ndarray, rows: pl.DataFrame) -> np.ndarray:
    return np.searchsorted(starts, rows.select(order).to_series().to_numpy(), "right")


def _keys(rows: pl.LazyFrame, on: Sequence[str], origin: int) -> pl.LazyFrame:
    return rows.select(on).unique().with_columns(pl.lit(origin, pl.UInt32).alias(_ORIGIN))


def _origin(rows: pl.DataFrame) -> np.ndarray:
    return rows[_ORIGIN].to_numpy()


def _joined(rows: pl.LazyFrame, table: Partition, on: Sequence[str]) -> pl.DataFrame:
    own, other = rows.collect(engine="in-memory"), table.read()
    if _FEW_KEYS * own.height < other.height:  # hashing a whole broadcast table would cost most
        other = other.filter(other[on[-1]].is_in(own[on[-1]].implode()))
    return left_joined(own, other, on)
