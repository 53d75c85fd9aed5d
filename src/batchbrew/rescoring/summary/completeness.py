"""How full a matrix of peptides or proteins by runs is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Piece

_NAME = "Counting runs"
_MOST_STEPS = 50


def runs_per_key(cells: pl.DataFrame, key: str) -> pl.DataFrame:
    """Each key's number of runs, in one partition of a table with a row per run and key."""
    return cells.group_by(key=key).agg(n_runs=pl.len().cast(pl.Int64))


def completeness(table: Dataset, counts: Sequence[Piece], n_runs: int) -> dict[str, Any] | None:
    """`counts` holds `runs_per_key` for each partition of the table. None if it is empty."""
    if not sum(piece.rows for piece in counts):
        return None
    keys = Dataset.of(table.engine, counts).by_key(_NAME, "key")
    seen_in, n_keys = keys.map(_histogram).collect(_NAME).to_numpy().T
    steps = np.unique(np.linspace(1, n_runs, _MOST_STEPS).round().astype(int))
    return {
        "n_rows": int(n_keys.sum()),
        "filled_share": float(seen_in @ n_keys / n_keys.sum() / n_runs),
        "in_at_least": [[int(step), int(n_keys[seen_in >= step].sum())] for step in steps],
    }


def _histogram(counts: pl.LazyFrame) -> pl.LazyFrame:
    return counts.group_by("key").sum().group_by("n_runs").agg(pl.len().cast(pl.Int64))
