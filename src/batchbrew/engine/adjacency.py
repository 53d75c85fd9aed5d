"""Spares a shuffle where the input keeps each spectrum's rows together, as most files do.

Then a slice of the input holds whole spectra, apart from the one at either end. That is a guess
until the keys of all slices have been compared.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, by_bucket, read_all
from batchbrew.stats.segments import all_distinct, segment_starts


def inner_rows(keys: np.ndarray) -> tuple[slice, pl.DataFrame] | None:
    """The rows between the first and the last spectrum, and the keys to check the guess by.

    None if these rows alone disprove it.
    """
    starts = segment_starts(keys)
    if not all_distinct(seen := keys[starts]):
        return None
    is_inner = np.zeros(len(starts), bool)
    is_inner[1:-1] = True
    rows = slice(int(starts[1]), int(starts[-1])) if is_inner.any() else slice(0, 0)
    return rows, pl.DataFrame({"key": seen, "is_inner": is_inner})


def outer_rows(frame: pl.LazyFrame, inner: slice) -> pl.DataFrame:
    """A copy, which does not keep the text of the whole frame alive."""
    ends = pl.concat([frame.head(inner.start), frame.slice(inner.stop)]).collect()
    return pl.read_ipc(ends.write_ipc(None).getvalue())


def send_keys(seen: pl.DataFrame, store: Store, n_buckets: int) -> Scattered:
    return store.shuffle(seen, seen["key"].to_numpy(), n_buckets)


def were_whole(engine: Engine, sent: Sequence[Scattered | None]) -> bool:
    """Whether no inner spectrum has rows anywhere else. None stands for a disproved guess."""
    senders = [sender for sender in sent if sender is not None]
    whole = len(senders) == len(sent) and all(engine.map("Checking", _check, by_bucket(senders)))
    engine.store.release(sender.whole for sender in senders)
    return whole


def _check(inbox: Sequence[Piece], store: Store) -> bool:
    keys, is_inner = (column.to_numpy() for column in read_all(inbox))
    return all_distinct(np.append(keys[is_inner], np.unique(keys[~is_inner])))
