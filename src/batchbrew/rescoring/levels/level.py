"""A level is a table with one row per key: the best match, and totals over the key's matches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.rescoring.levels.competition import best_of

_BYTES_PER_ROW = 160
_ALWAYS_CARRIED = ("is_decoy", "score", "tie", "group", "group_key", "is_entrapment")


@dataclass(frozen=True)
class Total:
    """What one match contributes, and how contributions merge."""

    start: pl.Expr
    merge: Callable[[pl.Expr], pl.Expr] = pl.Expr.sum


COUNT = Total(pl.lit(1, pl.Int64))


@dataclass(frozen=True)
class Level:
    name: str
    words: str
    """What notes and the report call its rows."""
    key: tuple[str, ...]
    """The level exists where the matches have these columns. Rows with a null are left out."""
    shown: tuple[str, ...]
    """The columns of the best match that name the row."""
    carried: tuple[str, ...] = ()
    """Further columns of the best match, for later steps."""
    totals: Mapping[str, Total] = field(default_factory=lambda: {"n_psms": COUNT})
    inherited: str | None = None
    """The column in which each match gets the q-value of its row."""
    is_reranked: bool = True
    """Whether it is ranked by the score that includes protein context."""
    refine: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame] | None = None
    """Given the best rows and all rows, corrects columns that depend on all of a key's rows."""


def roll_up(matches: Dataset, level: Level) -> Dataset:
    """Many matches are first rolled up within each partition, to leave fewer rows to exchange."""
    name, rows = f"Merging {level.name}", matches.map(_started, level=level)
    if not matches.is_whole(*level.key):
        fits = matches.rows * _BYTES_PER_ROW < matches.engine.budget.partition_bytes
        rows = (
            rows.gathered(name) if fits else rows.map(_best, level=level).by_key(name, *level.key)
        )
    return rows.map(_best, level=level).checkpoint(name)


def _started(matches: pl.LazyFrame, level: Level) -> pl.LazyFrame:
    columns = dict.fromkeys((*level.key, *level.shown, *level.carried, *_ALWAYS_CARRIED))
    starts = {name: total.start for name, total in level.totals.items()}
    return matches.select(pl.selectors.by_name(*columns, require_all=False), **starts)


def _best(rows: pl.LazyFrame, level: Level) -> pl.DataFrame:
    table = rows.collect(engine="in-memory").drop_nulls(level.key).rechunk()
    totals = {name: total.merge(pl.col(name)) for name, total in level.totals.items()}
    best = best_of(table, level.key, **totals)
    return level.refine(best, table) if level.refine else best
