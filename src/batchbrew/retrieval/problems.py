"""An account of whatever cannot be used. Nothing is dropped in silence."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import NamedTuple

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece
from batchbrew.errors import listing

SKIPPED = "skipped: "
_SCHEMA = {"check": pl.Int64, "kind": pl.String, "item": pl.String, "problem": pl.String}
_CHECKS_PER_STAGE = 1000
_SHOWN = 3
_NAME = "Problems"
col = pl.col


@dataclass
class Log:
    """The problems that one task finds.

    Checks are numbered to order the notes, so every task of a stage must make the same ones in
    turn.
    """

    kind: str
    """What to call the spectra, such as "feature"."""
    _check: int
    _tables: list[pl.DataFrame] = field(default_factory=list)

    def add(self, rows: pl.DataFrame, item: pl.Expr, kind: str, problem: str | pl.Expr) -> None:
        self._check += 1
        if rows.height:
            problem = pl.lit(problem) if isinstance(problem, str) else problem
            found = rows.select(
                check=pl.lit(self._check, pl.Int64), kind=pl.lit(kind), item=item, problem=problem
            )
            self._tables.append(found)

    def note(self, spectra: pl.DataFrame, problem: str | pl.Expr) -> None:
        name = pl.concat_str(
            col("run").replace("", None), "spectrum_id", separator=": ", ignore_nulls=True
        )
        self.add(spectra, name, self.kind, problem)

    def note_structures(self, structures: pl.DataFrame, problem: str) -> None:
        self.add(structures, col("smiles"), "structure", problem)

    def without(self, spectra: pl.DataFrame, is_bad: pl.Expr, problem: str) -> pl.DataFrame:
        self.note(bad := spectra.filter(is_bad), SKIPPED + problem)
        return spectra.filter(~is_bad) if bad.height else spectra

    def table(self) -> pl.DataFrame | None:
        return pl.concat(self._tables) if self._tables else None


class Tally(NamedTuple):
    kind: str
    problem: str
    n: int
    items: list[str]
    """The first few."""


def _as_lines(tallies: list[Tally]) -> list[str]:
    return [f"{t.n:,} × {t.kind} {t.problem} ({listing(t.items, _SHOWN)})." for t in tallies]


@dataclass(frozen=True)
class Wording:
    """How a job speaks of its problems, in their table and in its notes."""

    rows: Callable[[pl.LazyFrame], pl.LazyFrame] = pl.LazyFrame.lazy
    notes: Callable[[list[Tally]], list[str]] = _as_lines


@dataclass
class Problems:
    """The problems of a whole job. They stay in the store, as each spectrum may have one."""

    engine: Engine
    wording: Wording = field(default_factory=Wording)
    _parts: list[Dataset] = field(default_factory=list)
    _n_stages: int = 0

    def first_check(self) -> int:
        """The number from which a new stage counts its checks."""
        self._n_stages += 1
        return self._n_stages * _CHECKS_PER_STAGE

    def add(self, pieces: Iterable[Piece | None]) -> None:
        if found := [piece for piece in pieces if piece]:
            self._parts.append(Dataset.of(self.engine, found))

    def table(self) -> Dataset:
        """`kind`, `item` and `problem`."""
        return self._distinct().select(pl.exclude("check"))

    def notes(self) -> list[str]:
        if not self._parts:
            return []
        tallies = _merged(self._distinct().map(_tallied).collect(_NAME)).drop("check")
        return self.wording.notes([Tally(*row) for row in tallies.iter_rows()])

    def _distinct(self) -> Dataset:
        if not self._parts:
            return Dataset.of(self.engine, [self.engine.store.put(pl.DataFrame(schema=_SCHEMA))])
        if len(self._parts) > 1 or not self._parts[0].is_whole("item"):
            self._parts = [reduce(add, self._parts).by_key(_NAME, "item")]
        return self._parts[0].map(_without_repeats).map(self.wording.rows)


def _without_repeats(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.sort("check", "problem", "item").unique(
        ["kind", "item", "problem"], keep="first", maintain_order=True
    )


def _tallied(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.group_by("kind", "problem").agg(
        col("check").min(), count=pl.len(), item=col("item").sort().head(_SHOWN + 1)
    )


def _merged(tallies: pl.DataFrame) -> pl.DataFrame:
    items = col("item").explode().sort().head(_SHOWN + 1)
    merged = tallies.group_by("kind", "problem").agg(col("check").min(), col("count").sum(), items)
    return merged.sort("check", "problem")
