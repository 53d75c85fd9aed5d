"""Each ion's candidate structures: from MassSpecGym's JSON, or from a table of structures.

Ions and structures each have a position: their mass, or a hash of the formula or of the name of
their list. Both are partitioned by it, so that a block of ions needs only the structures near it.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition, Store
from batchbrew.errors import InputError, require
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import read_text
from batchbrew.formats.molecules.structure_files import LABELS
from batchbrew.formats.tables.reader import bundles
from batchbrew.retrieval.job import Input, Work
from batchbrew.retrieval.structures.cache import StructureCache
from batchbrew.retrieval.structures.masses import is_within, plain_formulas, searched_mass, weighed
from batchbrew.retrieval.structures.table import read_table
from batchbrew.stats.hashing import hash_text

_NAME = "Matching"
_LISTED_BYTES = 128  # a SMILES in a frame
_POSITION = "position"
col = pl.col


def require_tolerances(ppm: float, fragment_ppm: float) -> None:
    require(
        0 < ppm <= 1000 and 0 < fragment_ppm <= 1000,
        "`ppm` and `fragment_ppm` must be above 0 and at most 1000.",
    )


@dataclass(frozen=True)
class Search:
    by: str
    """One of "mass", "formula", or "lists" if the lists were given."""
    ppm: float

    @classmethod
    def of(cls, candidates: Input, by: str, ppm: float) -> "Search":
        is_json = [source.extension for source in candidates.sources] == ["json"]
        return cls("lists" if is_json or isinstance(candidates.given, Mapping) else by, ppm)

    @property
    def settings(self) -> dict[str, str | float]:
        """The settings that decide which candidates a list has."""
        return {"by": self.by, "ppm": self.ppm} if self.by == "mass" else {"by": self.by}

    @property
    def window(self) -> np.ndarray:
        """The factors from an ion's position to the least and the greatest that match it."""
        return 1 + np.array([-1e-6, 1e-6]) * (self.ppm if self.by == "mass" else 0)

    @property
    def positions(self) -> list[pl.Expr]:
        """A structure's positions.

        By mass it has two, since [M]+ weighs a charged one differently.
        """
        return (
            [searched_mass(False), searched_mass(True)] if self.by == "mass" else [col(_POSITION)]
        )


@dataclass(frozen=True)
class Block:
    """Ions in a range of positions, and the partitions that may hold their candidates."""

    ions: Partition
    structures: Sequence[Partition]
    search: Search

    def read(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The ions, and structures of which each ion's list is the rows from `first` to `end`."""
        ions = self.ions.read()
        low, high = self.search.window * (ions[_POSITION].to_numpy()[[0, -1]] if len(ions) else 0)
        is_near = pl.any_horizontal(p.is_between(low, high) for p in self.search.positions)
        table = pl.concat(part.scan().filter(is_near).collect() for part in self.structures)
        if self.search.by == "mass":
            return _by_mass(ions, table, self.search.window)
        return _by_key(ions, table)


@dataclass(frozen=True)
class Lookup:
    """The structures, sorted and partitioned once for any number of searches."""

    search: Search
    structures: Dataset
    extents: pl.DataFrame
    """For each partition, `start`, `low` and `high` of its positions, and which labels it has."""
    keys: pl.DataFrame | None
    """If lists were given: each `key`, and whether its value `is_list` of SMILES."""

    @classmethod
    def of(cls, work: Work, candidates: Input, search: Search) -> "Lookup":
        keys = None
        if search.by == "lists":
            lists = _read_lists(candidates.sources[0]) if candidates.sources else candidates.given
            table, keys = _listed(work, lists)
        else:
            table = read_table(work, candidates, search.by)
        if search.by != "mass":
            table = table.map(_placed_by_key)
        table = table.by_range(_NAME, search.positions[0]).checkpoint(_NAME)
        extents = table.select(
            col(LABELS).count(),
            start=search.positions[0].min(),
            low=pl.min_horizontal(search.positions).min(),
            high=pl.max_horizontal(search.positions).max(),
        )
        return cls(search, table, extents.collect(_NAME), keys)

    @property
    def labels(self) -> list[str]:
        """Of `name` and `identifier`, those that some structure has."""
        return [label for label in LABELS if self.extents[label].sum()]

    def blocks(self, ions: Dataset) -> tuple[list[Block], Dataset]:
        """The blocks, and the dataset behind them.

        Keep that referenced, or its pieces are freed.
        """
        ions = ions.map(_placed, by=self.search.by, keys=self.keys).by_range(_NAME, col(_POSITION))
        extents = ions.select(low=col(_POSITION).min(), high=col(_POSITION).max()).collect(_NAME)
        starts, blocks = self.extents["start"].drop_nulls().to_numpy()[1:], []
        for part, (low, high) in zip(ions.planned(), extents.iter_rows(), strict=True):
            if low is not None:
                cuts = [low, *starts[(starts > low) & (starts <= high)], np.nextafter(high, np.inf)]
                blocks += [self._block(part, *ends) for ends in pairwise(cuts)]
        return blocks or [self._block(ions.planned()[0], 0, 0)], ions

    def fitting(self, work: Work, ions: Dataset) -> pl.DataFrame:
        """The `run` and `is_negative` of those ions that have a candidate of their mass."""
        blocks, _kept = self.blocks(ions)
        return pl.concat(work.engine.map(_NAME, _fitting, blocks, cache=work.cache))

    def _block(self, ions: Partition, start: float, end: float) -> Block:
        low, high = self.search.window * [start, end]
        is_near = (self.extents["low"] <= high) & (self.extents["high"] >= low)
        parts = [self.structures.partitions[n] for n in is_near.arg_true().to_list() or [0]]
        return Block(ions.then(_Between(start, end)), parts, self.search)


@dataclass(frozen=True)
class _Between:
    start: float
    end: float

    def __call__(self, ions: pl.LazyFrame) -> pl.LazyFrame:
        return ions.filter(col(_POSITION).is_between(self.start, self.end, "left")).sort(_POSITION)


def members(ions: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The `keys` of these ions, with each `row` of their lists."""
    rows = ions.select(*keys, row=pl.int_ranges("first", "end"))
    return rows.explode("row").drop_nulls("row")


def _fitting(block: Block, store: Store, cache: StructureCache) -> pl.DataFrame:
    ions, table = block.read()
    ions = ions.filter(col("end") > col("first"))
    if block.search.by != "mass":
        masses = weighed(table["smiles"], cache).drop("formula")
        masses = table.join(masses, on="smiles", how="left", maintain_order="left")
        found = [ions.select("run", "is_negative").clear()]
        for some in ions.iter_slices(100):
            pairs = members(some, "run", "is_negative", "is_bare", "neutral_mass")
            pairs = pairs.hstack(masses.select("own_mass", "own_charge")[pairs["row"]])
            fitting = pairs.filter(is_within(block.search.ppm))
            found.append(fitting.select("run", "is_negative").unique())
        ions = pl.concat(found)
    return ions.select("run", "is_negative").unique()


def _read_lists(source: Source) -> dict[str, Sequence[str]]:
    try:
        lists = json.loads(read_text(source))
    except json.JSONDecodeError as error:
        raise InputError(f"{source.path} is cut off or is not JSON: {error}.") from None
    require(
        isinstance(lists, dict),
        f"{source.path} must map each true SMILES or spectrum id to a list of SMILES.",
    )
    return lists


def _listed(work: Work, given: Mapping[Any, Any]) -> tuple[Dataset, pl.DataFrame]:
    """A row for each `key` and `smiles`, and the keys."""
    is_list = {
        key: isinstance(names, list) and all(isinstance(name, str) for name in names)
        for key, names in given.items()
        if isinstance(key, str)
    }

    def tables() -> Iterator[pl.DataFrame]:
        most = work.engine.budget.partition_bytes / _LISTED_BYTES
        for keys in [*bundles(filter(is_list.get, is_list), lambda k: len(given[k]), most)] or [[]]:
            places = np.repeat(np.arange(len(keys)), [len(given[key]) for key in keys])
            smiles = pl.Series("smiles", [name for key in keys for name in given[key]], pl.String)
            yield smiles.to_frame().with_columns(
                *(pl.lit(None, pl.String).alias(label) for label in LABELS),
                key=pl.Series(keys, dtype=pl.String).gather(places),
            )

    keys = pl.DataFrame(list(is_list.items()), {"key": pl.String, "is_list": bool}, orient="row")
    return Dataset.of(work.engine, [work.engine.store.put(table) for table in tables()]), keys


def _placed(ions: pl.LazyFrame, by: str, keys: pl.DataFrame | None) -> pl.LazyFrame | pl.DataFrame:
    if by == "mass":
        return ions.with_columns(col("neutral_mass").alias(_POSITION))
    rows = ions.collect()
    if keys is None:
        return _placed_by_key(rows.with_columns(key=plain_formulas(rows["formula"])).lazy())
    has_own_list = col("spectrum_id").is_in(keys["key"].implode())
    rows = rows.with_columns(key=pl.when(has_own_list).then("spectrum_id").otherwise("smiles"))
    require(
        not rows["key"].is_in(keys.filter(~col("is_list"))["key"].implode()).any(),
        "The candidates must map each true SMILES or spectrum id to a list of SMILES.",
    )
    return _placed_by_key(rows.lazy())


def _placed_by_key(table: pl.LazyFrame) -> pl.DataFrame:
    rows = table.collect()
    return rows.with_columns(pl.Series(_POSITION, (hash_text(rows["key"]) >> 12).astype(float)))


def _by_mass(
    ions: pl.DataFrame, table: pl.DataFrame, window: np.ndarray
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As `Block.read`.

    Bare ions such as [M]+ weigh charged structures differently, and list apart.
    """
    windows = ions["neutral_mass"].to_numpy()[:, None] * window
    bounds, found = np.zeros(windows.shape, np.int64), table.select("smiles", *LABELS).clear()
    for is_bare in ions["is_bare"].unique().sort():
        masses = table.select(searched_mass(is_bare)).to_series().to_numpy()
        order, own = np.argsort(masses, kind="stable"), ions["is_bare"].to_numpy() == is_bare
        ends = np.searchsorted(masses[order], windows[own])
        opened, closed = (np.bincount(end, minlength=len(masses) + 1) for end in ends.T)
        is_listed = np.cumsum(opened - closed)[:-1] > 0
        bounds[own] = found.height + np.append(0, np.cumsum(is_listed))[ends]
        found = pl.concat([found, table.select(found.columns)[order[is_listed]]])
    return ions.with_columns(first=bounds[:, 0], end=bounds[:, 1]), found


def _by_key(ions: pl.DataFrame, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As `Block.read`. Lists are ordered by mass, so those that share structures share a task."""
    masses = ions.group_by("key").agg(col("neutral_mass").min())
    table = table.join(masses, on="key").sort("neutral_mass", "key", "smiles")
    row = col("row").cast(pl.Int64)
    ends = table.with_row_index("row").group_by("key").agg(first=row.min(), end=row.max() + 1)
    ions = ions.join(ends, on="key", how="left", maintain_order="left")
    return ions.with_columns(col("first", "end").fill_null(0)), table.select("smiles", *LABELS)
