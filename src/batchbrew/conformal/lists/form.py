"""Candidate lists, laid end to end. Lists of one length form a matrix to compute on.

A *cell* is one candidate of one list, numbered through all lists. `spectra` and `owners` are
numbers of lists.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
import polars as pl

from batchbrew.formats.molecules.details import DETAILS, detail_column
from batchbrew.stats.grouping import best_first
from batchbrew.stats.hashing import hash_text
from batchbrew.stats.segments import rows_by_value, spans

ROUNDING = 1e-6
"""By how much probabilities may miss their bounds."""
_BLOCK_CELLS = 131_072  # keeps the temporaries in cache
GRID = 2.0**-40
"""Multiples of it add up exactly in 64 bits, in whatever order."""
SHOWN = ("name", "identifier", "smiles", "formula", "adduct", "mass_error_ppm")
"""The columns that describe a candidate to the reader."""
_SHOWN = {detail_column(name) if name in DETAILS else name: name for name in SHOWN}


@dataclass
class Block:
    """Lists of one length."""

    spectra: np.ndarray
    starts: np.ndarray
    width: int
    keys: np.ndarray
    probabilities: np.ndarray = field(init=False)
    """Lists × candidates, set by `Ranked`."""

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
    """True values per row. NumPy's own sum is slow for booleans and for narrow rows."""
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
    table: pl.DataFrame
    """Whatever else is known of each cell, in canonical columns."""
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
                yield Block(some, self.starts[some], width, self.keys[some])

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

    @property
    def owners(self) -> np.ndarray:
        """For each cell, its list."""
        return np.repeat(np.arange(len(self.keys)), self.lengths)

    @property
    def is_correct(self) -> np.ndarray:
        is_correct = np.zeros(len(self.evidence[0]), bool)
        is_correct[self.correct_cells] = True
        return is_correct

    def candidate_keys(self, cells: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        return self.table["candidate_key"].to_numpy()[cells]

    def identifiers(self, cells: np.ndarray, spectra: np.ndarray) -> pl.DataFrame:
        return self.columns_at(cells, "run", "spectrum_id", "candidate_id")

    def columns_at(self, cells: np.ndarray, *names: str) -> pl.DataFrame:
        """These cells' values, in those of the named columns that the table has."""
        present = [name for name in names if name in self.table]
        return self.table[present][cells] if present else pl.DataFrame()

    def details(self, cells: np.ndarray) -> pl.DataFrame:
        """Those of the `SHOWN` columns that the input has, for these cells."""
        details = self.columns_at(cells, *_SHOWN)
        return details.rename(_SHOWN, strict=False)

    def summable(self) -> np.ndarray:
        """A copy of the probabilities, on a grid where sums do not depend on the rows' order."""
        return np.round(self.evidence[0].astype(float) / GRID) * GRID

    def molecules(self, ids_are_positions: bool) -> np.ndarray:
        """A key per list, equal for spectra of one true molecule. An unknown one gets its own."""
        molecules = self.keys.copy()
        if not ids_are_positions and "candidate_key" in self.table:
            owners = self.correct_spectra
            molecules[owners] = np.iinfo(np.uint64).max
            np.minimum.at(molecules, owners, self.candidate_keys(self.correct_cells, owners))
        if "molecule" in self.table:
            names = self.table["molecule"]
            keys = np.where(names.is_null().to_numpy(), 0, hash_text(names))
            named = np.maximum.reduceat(keys, self.starts)
            molecules = np.where(named > 0, named, molecules)
        return molecules

    def of_spectra(self, spectra: np.ndarray) -> "Lists":
        if len(spectra) == len(self.keys):
            return self
        lengths, is_taken = self.lengths[spectra], np.zeros(len(self.keys), bool)
        is_taken[spectra] = True
        return self._subset(
            spectra,
            lengths,
            spans(self.starts[spectra], lengths),
            self.correct_cells[is_taken[self.correct_spectra]],
        )

    def of_cells(self, cells: np.ndarray) -> tuple["Lists", np.ndarray]:
        """The lists cut to these rising cells, and the numbers of those that are not empty."""
        lengths = np.diff(np.searchsorted(cells, self.starts), append=len(cells))
        spectra, correct = np.flatnonzero(lengths), cells[self.is_correct[cells]]
        return self._subset(spectra, lengths[spectra], cells, correct), spectra

    def _subset(
        self, spectra: np.ndarray, lengths: np.ndarray, cells: np.ndarray, correct: np.ndarray
    ) -> "Lists":
        """The subset has only the columns that ranking needs."""
        return replace(
            self,
            keys=self.keys[spectra],
            lengths=lengths,
            evidence=[values.take(cells) for values in self.evidence],
            correct_cells=np.searchsorted(cells, correct),
            has_truth=self.has_truth[spectra],
            table=self.columns_at(cells, "candidate_key", "column", "formula"),
        )


@dataclass
class Kept:
    """The candidates in the sets. Probabilities are copied, so the caller's array may change."""

    lists: Lists
    mask: np.ndarray
    cells: np.ndarray
    sizes: np.ndarray
    probabilities: np.ndarray

    def table(self) -> pl.DataFrame:
        """Best first within each list. Tied candidates share a rank."""
        cells, shares, sizes = self.cells, self.probabilities, self.sizes
        positions, owners = np.arange(len(cells)), np.repeat(np.arange(len(sizes)), sizes)
        firsts = (np.cumsum(sizes) - sizes)[owners]
        if ((shares > np.roll(shares, 1)) & (positions > firsts)).any():
            order = best_first(owners, shares)
            cells, shares = cells[order], shares[order]
        is_new = (positions == firsts) | (shares != np.roll(shares, 1))
        ranks = np.maximum.accumulate(positions * is_new) - firsts + 1
        table = self.lists.identifiers(cells, owners).with_columns(rank=ranks, probability=shares)
        return table.with_columns(*self.lists.details(cells))


def repeat_notes(n_repeats: int) -> list[str]:
    note = (
        f"{n_repeats:,} rows repeat a candidate of their list. It counts once, at its best score."
    )
    return [note] if n_repeats else []
