"""Spares a shuffle where the input keeps each spectrum's rows together, as most files do.

Then a slice of the input holds whole spectra, apart from the one at either end. That is a guess
until the keys of all slices have been compared.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, by_bucket
from batchbrew.stats.segments import all_distinct, segment_starts

BYTES_PER_KEY = 64


@dataclass
class Seen:
    """The keys of the spectra in one or more slices."""

    inner: Scattered
    ends: np.ndarray


class Slices:
    """Takes slices apart, and remembers their keys."""

    def __init__(self) -> None:
        self._inner, self._ends = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint64)]

    def inner_rows(self, keys: np.ndarray) -> slice | None:
        """Those between the first and the last spectrum. None if they disprove the guess."""
        starts = segment_starts(keys)
        inner = np.sort(keys[starts[1:-1]])
        if (inner[1:] == inner[:-1]).any():
            return None
        self._inner.append(inner)
        self._ends.append(keys[[0, -1]])
        return slice(int(starts[1]), int(starts[-1])) if len(inner) else slice(0, 0)

    def send(self, store: Store, n_buckets: int) -> Seen:
        keys = np.concatenate(self._inner)
        buckets = (keys >> 32) * n_buckets >> 32  # by the high bits, so sorted keys stay in place
        inner = store.scatter(pl.DataFrame({"key": keys}), buckets, n_buckets)
        return Seen(inner, np.concatenate(self._ends))


def outer_rows(frame: pl.LazyFrame, inner: slice) -> pl.DataFrame:
    """A copy, which does not keep the text of the whole frame alive."""
    ends = pl.concat([frame.head(inner.start), frame.slice(inner.stop)]).collect()
    return pl.read_ipc(ends.write_ipc(None).getvalue())


def were_whole(engine: Engine, sent: Sequence[Seen | None]) -> bool:
    """Whether no inner spectrum has rows anywhere else. None stands for a disproved guess."""
    senders = [seen for seen in sent if seen is not None]
    are_whole = len(senders) == len(sent)
    if are_whole:
        ends = np.unique(np.concatenate([seen.ends for seen in senders]))
        inboxes = by_bucket([seen.inner for seen in senders])
        are_whole = all(engine.map("Checking", _check, inboxes, ends=ends))
    engine.store.release(seen.inner.whole for seen in senders)
    return are_whole


def _check(inbox: Sequence[Piece], store: Store, ends: np.ndarray) -> bool:
    keys = (piece.read()["key"].to_numpy() for piece in inbox if piece.rows)
    return all_distinct(np.concatenate([ends, *keys]))
