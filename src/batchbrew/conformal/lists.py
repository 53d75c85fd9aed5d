"""Whole candidate lists, laid end to end. Lists of one length form a matrix to compute on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import polars as pl

from batchbrew.engine.store import Piece, read_all
from batchbrew.errors import require
from batchbrew.formats.molecules.candidates import evidence_column
from batchbrew.stats.hashing import combine
from batchbrew.stats.segments import all_distinct, count_distinct, rows_by_value

_BLOCK_CELLS = 131_072  # keeps the temporaries in cache


@dataclass
class Block:
    """Lists of one length."""

    spectra: np.ndarray
    starts: np.ndarray
    width: int

    @cached_property
    def rows(self) -> np.ndarray | slice:
        """`spectra`, as a slice if they follow each other."""
        first, end = self.spectra[0], self.spectra[-1] + 1
        return slice(first, end) if end - first == len(self.spectra) else self.spectra

    @cached_property
    def cells(self) -> np.ndarray | slice:
        if isinstance(self.rows, slice):
            return slice(self.starts[0], self.starts[-1] + self.width)
        return (self.starts[:, None] + np.arange(self.width)).ravel()

    def matrix(self, values: np.ndarray) -> np.ndarray:
        return values[self.cells].reshape(-1, self.width)


def row_counts(flags: np.ndarray) -> np.ndarray:
    """NumPy's own sum along rows is slow for narrow ones, and for booleans."""
    if flags.shape[1] <= 8:
        return reduce(np.add, flags.view(np.uint8).T)
    return np.bitwise_count(np.packbits(flags, axis=1)).sum(axis=1)


@dataclass
class Lists:
    keys: np.ndarray
    lengths: np.ndarray
    evidence: list[np.ndarray]
    correct_cells: np.ndarray
    has_truth: np.ndarray
    """Whether each spectrum's truth is known, be it on the list or not."""
    table: pl.DataFrame | None = None
    """The canonical rows. None for arrays, whose identifiers are row and column numbers."""
    first_row: int = 0
    columns: np.ndarray | None = None
    """For arrays with gaps, the column of each cell."""
    n_repeats: int = 0
    """Rows that named a candidate of their list again."""

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def blocks(self) -> Iterator[Block]:
        for width, spectra in rows_by_value(self.lengths):
            step = max(_BLOCK_CELLS // width, 1)
            for first in range(0, len(spectra), step):
                some = spectra[first : first + step]
                yield Block(some, self.starts[some], width)

    @cached_property
    def correct_spectra(self) -> np.ndarray:
        """For each of `correct_cells`, its list."""
        if len(self.correct_cells) == len(self.keys):
            places = self.correct_cells - self.starts
            if ((places >= 0) & (places < self.lengths)).all():
                return np.arange(len(self.keys))
        return np.searchsorted(self.starts, self.correct_cells, side="right") - 1

    @cached_property
    def is_listed(self) -> np.ndarray:
        """Whether each list holds its truth."""
        is_listed = np.zeros(len(self.keys), bool)
        is_listed[self.correct_spectra] = True
        return is_listed

    def candidate_keys(self, cells: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        if self.table is not None and "candidate_key" in self.table:
            return self.table["candidate_key"].to_numpy()[cells]
        return self._columns_of(cells, spectra).astype(np.uint64)

    def identifiers(self, cells: np.ndarray, spectra: np.ndarray) -> pl.DataFrame:
        if self.table is None:
            columns = self._columns_of(cells, spectra)
            return pl.DataFrame({"spectrum_id": spectra + self.first_row, "candidate_id": columns})
        return self.table[[n for n in ("run", "spectrum_id", "candidate_id") if n in self.table]][
            cells
        ]

    def _columns_of(self, cells: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        return cells - self.starts[spectra] if self.columns is None else self.columns[cells]


@dataclass
class ArrayRows:
    """Rows of a spectra × candidates array, in which NaN pads a short list."""

    values: np.ndarray
    labels: np.ndarray | None
    """The true column (-1 if absent), or a boolean array of the same shape."""
    first_row: int
    salt: int
    """Keeps the rows of one array from sharing their keys with those of another."""

    @cached_property
    def lists(self) -> Lists:
        return _array_lists(self.values, self.labels, self.first_row, self.salt)


Partition = ArrayRows | pl.DataFrame | Sequence[Piece]


def load(partition: Partition, sign: int) -> Lists:
    """Group canonical rows by spectrum. `sign` is -1 if a lower first evidence is better."""
    if isinstance(partition, ArrayRows):
        return partition.lists
    table = (partition if isinstance(partition, pl.DataFrame) else read_all(partition)).rechunk()
    lists = adjacent_lists(table)
    if not all_distinct(lists.keys):
        lists = adjacent_lists(table := table.sort("spectrum_key"))
    pairs = combine(table["spectrum_key"].to_numpy(), table["candidate_key"].to_numpy())
    if n_repeats := table.height - count_distinct(pairs):
        return replace(adjacent_lists(_without_repeats(table, sign)), n_repeats=n_repeats)
    return lists


def repeat_notes(n_repeats: int) -> list[str]:
    note = f"{n_repeats:,} rows repeat a candidate of their list. Its best row is kept."
    return [note] if n_repeats else []


def _evidence_columns(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name.startswith(evidence_column(""))]


def adjacent_lists(table: pl.DataFrame) -> Lists:
    stretches = table["spectrum_key"].rle().struct.unnest()
    lengths = stretches["len"].to_numpy().astype(np.int64)
    evidence = [table[name].to_numpy() for name in _evidence_columns(table)]
    lists = Lists(
        stretches["value"].to_numpy(),
        lengths,
        evidence,
        np.zeros(0, int),
        np.zeros(len(lengths), bool),
        table,
    )
    if "is_correct" in table.columns:
        lists.correct_cells = table["is_correct"].arg_true().to_numpy().astype(np.int64)
        lists.has_truth = np.logical_or.reduceat(
            table["is_correct"].is_not_null().to_numpy(), lists.starts
        )
    return lists


def _without_repeats(table: pl.DataFrame, sign: int) -> pl.DataFrame:
    """A candidate that is listed twice keeps its best row, and is correct if either row is."""
    pair, evidence = ["spectrum_key", "candidate_key"], _evidence_columns(table)
    rest = [name for name in table.columns if name not in (*pair, *evidence)]
    order = [*pair, pl.col(evidence[0]) * -sign, *(-pl.col(name) for name in evidence[1:]), *rest]
    is_repeated = table.select(pl.len().over(pair) > 1).to_series()
    merged = (
        table.lazy()
        .filter(is_repeated)
        .sort(order)
        .with_columns(pl.col("^is_correct$").max().over(pair))
        .unique(pair, keep="first")
    )
    return (
        pl.concat([table.lazy().filter(~is_repeated), merged])
        .sort("spectrum_key")
        .collect()
        .rechunk()
    )


def _array_lists(values: np.ndarray, labels: np.ndarray | None, first_row: int, salt: int) -> Lists:
    n_rows, width = values.shape
    flat, lengths, columns = values.reshape(-1), np.full(n_rows, width), None
    if labels is None:
        correct = np.zeros(0, int)
    elif labels.ndim == 2:
        correct = np.flatnonzero(labels)
    else:
        correct = (np.arange(n_rows) * width + labels)[labels >= 0]
    if np.isnan(flat.min()):
        is_present = ~np.isnan(values)
        cells, lengths = np.flatnonzero(is_present), is_present.sum(axis=1)
        require(
            lengths.all(),
            f"Row {first_row + lengths.argmin()} of the array has only NaN. Remove it.",
        )
        require(
            not np.isnan(flat[correct]).any(),
            "A true candidate has NaN. Give it a value, or the label -1.",
        )
        flat, columns, correct = flat[cells], cells % width, np.searchsorted(cells, correct)
    keys = combine(
        np.full(n_rows, salt, np.uint64), np.arange(first_row, first_row + n_rows, dtype=np.uint64)
    )
    has_truth = np.full(n_rows, labels is not None)
    return Lists(keys, lengths, [flat], correct, has_truth, None, first_row, columns)
