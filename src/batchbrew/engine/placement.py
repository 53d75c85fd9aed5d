"""Bring the rows of each spectrum into one partition, moving as few rows as possible.

Most files keep a run or a spectrum together, so that only the rows where two slices meet must move.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition, Piece, Store, bucket_of
from batchbrew.engine.tasks import WORTH_SHARING, task_bytes
from batchbrew.stats.segments import segment_starts

_NAME = "Partitioning"
_STRAYS_PER_PARTITION = 8


def with_whole_groups(
    chunks: Dataset, group: str, group_rows: Sequence[Mapping[int, int]]
) -> Dataset | None:
    """Gather the rows of each value of `group`, a hash. None if one would overfill a partition.

    `group_rows` has each partition's number of rows by group.
    """
    engine, holders = chunks.engine, defaultdict[int, dict[int, int]](dict)
    for place, counts in enumerate(group_rows):
        for value, rows in counts.items():
            holders[value][place] = rows
    shared = {value: sum(own.values()) for value, own in holders.items() if len(own) > 1}
    fair = max(1.5 * task_bytes(engine, chunks.size), 0 if engine.n_partitions else WORTH_SHARING)
    most_rows = min(fair, engine.budget.largest_partition) * chunks.rows / chunks.size
    if max(shared.values(), default=0) > most_rows:
        return None
    loads = [sum(n for value, n in counts.items() if value not in shared) for counts in group_rows]
    homes = {}
    for value in sorted(shared, key=lambda value: (-shared[value], value)):
        homes[value] = home = min(holders[value], key=loads.__getitem__)
        loads[home] += shared[value]
    return _sent_home(chunks, group, homes)


def with_whole_keys(chunks: Dataset, key: str) -> Dataset:
    """Gather the rows of each value of `key`, a hash. Strays are values in several partitions."""
    if chunks.is_whole(key):
        return chunks
    n_partitions = len(chunks.partitions)
    most = _STRAYS_PER_PARTITION * n_partitions
    keys = chunks.select(key).map(_distinct).by_key(_NAME, key)
    strays = keys.map(_repeated, most=most + 1).collect(_NAME).to_series().sort()
    if len(strays) > most:
        moved = chunks.by_number(_NAME, partial(_hashed, key, n_partitions), n_partitions)
        return replace(moved, whole=frozenset([key]))
    # Only a few strays go to any one partition, so that none grows much.
    homes = {value: n // _STRAYS_PER_PARTITION for n, value in enumerate(strays)}
    return _sent_home(chunks, key, homes)


def _distinct(keys: pl.LazyFrame) -> pl.DataFrame:
    column = keys.collect().to_series()
    rising = np.sort(column.to_numpy())  # several times quicker than hashing them
    return pl.DataFrame({column.name: rising[segment_starts(rising)]})


def _repeated(keys: pl.LazyFrame, most: int) -> pl.DataFrame:
    column = keys.collect().to_series()
    rising = np.sort(column.to_numpy(), kind="stable")  # this kind merges sorted stretches
    return pl.DataFrame({column.name: np.unique(rising[1:][rising[1:] == rising[:-1]])[:most]})


def _hashed(key: str, n_partitions: int, rows: pl.DataFrame) -> np.ndarray:
    return bucket_of(rows[key].to_numpy(), n_partitions)


def _sent_home(chunks: Dataset, key: str, homes: Mapping[int, int]) -> Dataset:
    """Move rows to the partition that `homes` gives for their `key`. Other rows stay."""
    if not homes:
        return replace(chunks, whole=frozenset([key]))
    engine, n_partitions = chunks.engine, len(chunks.partitions)
    table = pl.DataFrame(
        {key: pl.Series(list(homes), dtype=pl.UInt64), "home": list(homes.values())}
    )
    split = engine.map(_NAME, _split, list(enumerate(chunks.partitions)), homes=table)
    leaving = Dataset.of(engine, [leaves for _, leaves in split])
    arrived = leaving.by_number(_NAME, partial(_home_of, table), n_partitions)
    stays = [stay for stay, _ in split]
    rewritten = Dataset.of(engine, [stay for stay in stays if isinstance(stay, Piece)])
    partitions = []
    for chunk, stay, inbox in zip(chunks.partitions, stays, arrived.partitions, strict=True):
        own = stay if isinstance(stay, Piece) else chunk.pieces[0].part(*stay)
        chunk.pieces[0].frame = None  # `own` now holds the only reference, and can free the memory
        if pieces := [piece for piece in (own, *inbox.pieces) if piece.rows]:
            partitions.append(Partition(pieces))
    still_used = chunks.leases if any(isinstance(stay, tuple) for stay in stays) else ()
    leases = (*still_used, *rewritten.leases, *arrived.leases)
    return Dataset(engine, partitions, frozenset([key]), leases)


def _home_of(homes: pl.DataFrame, rows: pl.DataFrame) -> np.ndarray:
    """Each row's partition, or -1 if its key is not in `homes`."""
    return rows[homes.columns[0]].replace_strict(*homes, default=-1).to_numpy()


def _split(
    item: tuple[int, Partition], store: Store, homes: pl.DataFrame
) -> tuple[Piece | tuple[int, int], Piece]:
    """The rows that stay and those that leave. Adjacent rows stay as (start, length), uncopied."""
    place, chunk = item
    key, foreign = homes.columns[0], homes.filter(pl.col("home") != place).to_series()
    leaves = chunk.read([key])[key].is_in(foreign.implode())
    staying = (~leaves).arg_true()
    if len(staying) and staying[-1] - staying[0] == len(staying) - 1:
        ends = [chunk.scan().head(staying[0]), chunk.scan().slice(staying[-1] + 1)]
        # A copy, which does not keep the text of the whole chunk alive.
        copy = pl.read_ipc(pl.concat(ends).collect().write_ipc(None).getvalue())
        return (staying[0], len(staying)), store.put(copy)
    rows = chunk.read()
    return store.put(rows.filter(~leaves)), store.put(rows.filter(leaves))
