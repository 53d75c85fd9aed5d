"""Parsed chunks to partitions of whole spectra."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchbrew.engine import adjacency
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, bucket_of
from batchbrew.engine.tasks import WORTH_SHARING, task_bytes


@dataclass
class Chunk:
    """Parsed rows, and how many of them each run has, by its key."""

    piece: Piece
    run_rows: Mapping[int, int]


@dataclass
class Ends:
    inner: tuple[int, int]
    outer: Piece
    keys: adjacency.Seen


@dataclass
class Partitions:
    pieces: list[list[Piece]]
    whole_runs: bool


def partition(engine: Engine, chunks: Sequence[Chunk], key: str) -> Partitions:
    """Bring the rows of each run together. A run too large for that is split by its `key`.

    Rows stay where they are if they can, so that the usual inputs need no shuffle.
    """
    if _has_large_run(engine, chunks) and (found := _in_place(engine, chunks, key)):
        return Partitions(found, whole_runs=False)
    routes, n_partitions = _routes(engine, chunks)
    partitions: list[list[Piece]] = [[] for _ in range(n_partitions)]
    to_split = []
    for chunk in chunks:
        own = {run: routes[run] for run in chunk.run_rows}
        (first, width), *others = set(own.values())
        if width == 1 and not others:
            partitions[first].append(chunk.piece)
        else:
            to_split.append((chunk.piece, own))
    for split in engine.map(
        "Partitioning", _split, to_split, lambda item: item[:1], key=key, n_partitions=n_partitions
    ):
        for place in np.flatnonzero(np.diff(split.row_offsets)).tolist():
            partitions[place].append(split[place])
    whole_runs = all(width == 1 for _, width in routes.values())
    return Partitions([pieces for pieces in partitions if pieces], whole_runs)


def _has_large_run(engine: Engine, chunks: Sequence[Chunk]) -> bool:
    sizes = Counter[int]()
    for chunk in chunks:
        row_bytes = chunk.piece.size // chunk.piece.rows
        sizes.update({run: rows * row_bytes for run, rows in chunk.run_rows.items()})
    worth_sharing = 1.5 * task_bytes(engine, sizes.total())
    if not engine.n_partitions:
        worth_sharing = max(worth_sharing, WORTH_SHARING)
    largest = min(worth_sharing, engine.budget.largest_partition)
    return len(chunks) > 1 and max(sizes.values()) > largest


def _in_place(engine: Engine, chunks: Sequence[Chunk], key: str) -> list[list[Piece]] | None:
    """Each chunk as a partition, and the rows at their ends in the last. None if that is wrong."""
    pieces = [chunk.piece for chunk in chunks]
    n_buckets = engine.buckets_for(adjacency.BYTES_PER_KEY * sum(piece.rows for piece in pieces))
    found = engine.map("Partitioning", _find_ends, pieces, key=key, n_buckets=n_buckets)
    ends = [end for end in found if end]
    fit = sum(end.outer.size for end in ends) < engine.budget.partition_bytes
    if not (adjacency.were_whole(engine, [end.keys if end else None for end in found]) and fit):
        return None
    for piece, end in zip(pieces, ends, strict=True):
        piece.narrow(slice(*end.inner))
    partitions = [[piece] for piece in pieces if piece.rows] or [[]]
    partitions[-1] += [end.outer for end in ends]
    return partitions


def _find_ends(piece: Piece, store: Store, key: str, n_buckets: int) -> Ends | None:
    slices = adjacency.Slices()
    inner = slices.inner_rows(piece.read([key])[key].to_numpy())
    if inner is None:
        return None
    outer = store.put(adjacency.outer_rows(piece.scan(), inner))
    return Ends((inner.start, inner.stop), outer, slices.send(store, n_buckets))


def _routes(engine: Engine, chunks: Sequence[Chunk]) -> tuple[dict[int, tuple[int, int]], int]:
    """For each run, its first partition and how many it spreads over."""
    holders = Counter(run for chunk in chunks for run in chunk.run_rows)
    units: dict[tuple[int, ...], float] = {}
    for chunk in chunks:
        row_bytes = chunk.piece.size / chunk.piece.rows
        own = tuple(run for run in chunk.run_rows if holders[run] == 1)
        for runs in (own, *((run,) for run in chunk.run_rows if holders[run] > 1)):
            size = row_bytes * sum(chunk.run_rows[run] for run in runs)
            if runs:
                units[runs] = units.get(runs, 0) + size
    target = task_bytes(engine, int(sum(units.values())))
    largest = 1.01 * target if engine.n_partitions else engine.budget.largest_partition
    routes: dict[int, tuple[int, int]] = {}
    n_partitions, filled = 0, np.inf
    for runs, size in units.items():
        width = 1 if size <= largest else max(round(size / target), 2)
        if width > 1 or filled + size / 2 > target or filled + size > largest:
            n_partitions, filled = n_partitions + width, 0 if width == 1 else np.inf
        filled += size
        routes |= dict.fromkeys(runs, (n_partitions - width, width))
    return routes, n_partitions


def _split(
    item: tuple[Piece, Mapping[int, tuple[int, int]]], store: Store, key: str, n_partitions: int
) -> Scattered:
    piece, routes = item
    frame = piece.read()
    runs = np.array(sorted(routes), np.uint64)
    first, width = np.array([routes[run] for run in runs.tolist()], np.uint64).T
    run = np.searchsorted(runs, frame["run_key"].to_numpy())
    within = bucket_of(frame[key].to_numpy(), width[run])
    return store.scatter(frame, first[run].astype(int) + within, n_partitions)
