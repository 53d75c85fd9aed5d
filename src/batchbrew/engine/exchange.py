"""Shuffles rows from many partitions into many buckets, without a slice for every pair of them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Lease, Partition, Scattered, Store
from batchbrew.formats.tables.reader import bundles

BucketOf = Callable[[pl.DataFrame], np.ndarray]
_MOST_SLICES = 5_000
_FEW_BUCKETS = 16


def exchange(
    engine: Engine,
    name: str,
    senders: Sequence[Partition],
    bucket_of: BucketOf,
    n_buckets: int,
    last_use: bool,
) -> tuple[list[Partition], Lease]:
    """One partition per bucket, and the lease that keeps their rows in the store.

    Each sender cuts a slice per bucket. If that makes too many, it cuts one per group of buckets
    and a second step divides the groups, so that slices grow with the square root of `n_buckets`.
    `last_use` frees each sender once it has sent its rows.
    """
    spent = attrgetter("pieces") if last_use else (lambda _: ())
    if n_buckets <= _FEW_BUCKETS or len(senders) * n_buckets <= _MOST_SLICES:
        sent = engine.map(name, _scatter, senders, spent, bucket_of=bucket_of, n_buckets=n_buckets)
        return _inboxes(sent), _lease(engine, sent)
    width = math.isqrt(n_buckets - 1) + 1
    group_of, n_groups = partial(_group_of, bucket_of, width), -(-n_buckets // width)
    sent = engine.map(name, _scatter, senders, spent, bucket_of=group_of, n_buckets=n_groups)
    full, first_step = engine.budget.partition_bytes, _lease(engine, sent)
    groups = [list(bundles(inbox.pieces, attrgetter("size"), full)) for inbox in _inboxes(sent)]
    relays = [Partition(bundle) for group in groups for bundle in group]
    place_of = partial(_place_in_group, bucket_of, width)
    sent = engine.map(name, _scatter, relays, bucket_of=place_of, n_buckets=width)
    first_step.end()
    ends = np.cumsum([len(group) for group in groups]).tolist()
    stretches = zip([0, *ends], ends, strict=False)
    inboxes = [inbox for first, end in stretches for inbox in _inboxes(sent[first:end])]
    return inboxes[:n_buckets], _lease(engine, sent)


def _group_of(bucket_of: BucketOf, width: int, rows: pl.DataFrame) -> np.ndarray:
    return bucket_of(rows) // width


def _place_in_group(bucket_of: BucketOf, width: int, rows: pl.DataFrame) -> np.ndarray:
    return bucket_of(rows) % width


def _scatter(sender: Partition, store: Store, bucket_of: BucketOf, n_buckets: int) -> Scattered:
    rows = sender.read()
    return store.scatter(rows, bucket_of(rows), n_buckets)


def _inboxes(sent: Sequence[Scattered]) -> list[Partition]:
    """Each bucket's slices from all senders. An empty bucket keeps one, for its schema."""
    filled = np.diff([sender.row_offsets for sender in sent]).T
    return [
        Partition([sent[sender][bucket] for sender in np.flatnonzero(rows).tolist() or [0]])
        for bucket, rows in enumerate(filled)
    ]


def _lease(engine: Engine, sent: Sequence[Scattered]) -> Lease:
    return Lease(engine.store, [sender.whole for sender in sent])
