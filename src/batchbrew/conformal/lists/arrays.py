"""A spectra × candidates array as lists. NaN pads a short list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.lists.form import ROUNDING, Kept, Lists
from batchbrew.conformal.provenance import InputOrigin
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Store, TablePart
from batchbrew.errors import require
from batchbrew.formats.molecules.candidates import PROBABILITY, CandidateColumns
from batchbrew.formats.tables.frames import Frame
from batchbrew.stats.hashing import combine

_MOST_ROWS = 100_000  # so that arrays with one value per spectrum fit in the CPU's cache


@dataclass
class ArrayLists(Lists):
    """The identifiers are row and column numbers."""

    first_row: int = 0

    def candidate_keys(self, cells: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        return self._columns(cells, spectra).astype(np.uint64)

    def identifiers(self, cells: np.ndarray, spectra: np.ndarray) -> pl.DataFrame:
        columns = self._columns(cells, spectra)
        return pl.DataFrame({"spectrum_id": spectra + self.first_row, "candidate_id": columns})

    def summable(self) -> np.ndarray:
        return self.evidence[0].astype(float)  # the order of an array's columns is fixed

    def _columns(self, cells: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        has_gaps = "column" in self.table
        return self.table["column"].to_numpy()[cells] if has_gaps else cells - self.starts[spectra]


class CandidateArray:
    sources = truth = ()

    def __init__(self, given: Any, labels: Any) -> None:
        values = np.ascontiguousarray(given)
        require(
            values.ndim == 2 and values.size,
            "The array must be spectra × candidates, and not empty.",
        )
        self.values = values if values.dtype in (np.float32, float) else values.astype(float)
        self.labels = None if labels is None else _checked_labels(np.asarray(labels), values.shape)
        self.origin = InputOrigin()

    def read(self, engine: Engine, columns: CandidateColumns) -> tuple[str, ...]:
        """Divide the array into parts. Returns the names of the evidence."""
        calibrates = "is_correct" in columns.required
        evidence = (PROBABILITY,) if calibrates else columns.evidence or ()
        require(
            not calibrates or self.labels is not None,
            "To calibrate on an array, give its `labels`.",
        )
        require(len(evidence) == 1, "This calibration combines several columns. Give a table.")
        require(
            not columns.variables and "smiles" not in columns.required,
            "An array has only 'confidence' and 'n_candidates' for `condition_on`. Give a table.",
        )
        values, labels = self.values, self.labels
        n_parts = max(engine.buckets_for(values.nbytes), engine.workers)
        step = min(-(-len(values) // n_parts), _MOST_ROWS)
        salt, are_probabilities = 1 if calibrates else 2, evidence == (PROBABILITY,)
        self._engine = engine
        self._parts = [
            _Rows(
                values[at : at + step],
                None if labels is None else labels[at : at + step],
                at,
                salt,
                are_probabilities,
            )
            for at in range(0, len(values), step)
        ]
        return evidence

    def each(self, name: str, stage: Callable[..., Any], sign: int, **shared: Any) -> list[Any]:
        return self._engine.map(name, _on_lists, self._parts, stage=stage, **shared)

    def release(self) -> None:
        del self._parts

    @staticmethod
    def hand_over(kept: Kept, store: Store) -> tuple[TablePart | None, Kept | None]:
        """Most callers want only the mask, so the table of sets is made on demand."""
        return store.emit(kept.table()) if store.table_format else None, kept

    def present(self, tables: Mapping[str, Frame], kept: Sequence[Kept]) -> dict[str, Any]:
        mask = np.concatenate([part.mask for part in kept]) if kept[1:] else kept[0].mask
        if mask.size < self.values.size:
            flags, mask = mask, ~np.isnan(self.values)
            mask[mask] = flags
        return {
            "spectra": tables["spectra"],
            "_sets": lambda: pl.concat(part.table() for part in kept),
            "mask": mask.reshape(self.values.shape),
        }


@dataclass
class _Rows:
    values: np.ndarray
    labels: np.ndarray | None
    """The true column (-1 if absent), or a boolean array of the same shape."""
    first_row: int
    salt: int
    """Keeps new rows from sharing their keys with those of the calibration."""
    are_probabilities: bool

    @cached_property
    def lists(self) -> Lists:
        (n_rows, width), labels = self.values.shape, self.labels
        flat, lengths, table = self.values.reshape(-1), np.full(n_rows, width), pl.DataFrame()
        if labels is None:
            correct = np.zeros(0, int)
        elif labels.ndim == 2:
            correct = np.flatnonzero(labels)
        else:
            correct = (np.arange(n_rows) * width + labels)[labels >= 0]
        if not _within_0_and_1(flat):
            if (is_gap := np.isnan(self.values)).any():
                cells, lengths = np.flatnonzero(~is_gap), width - is_gap.sum(axis=1)
                empty = self.first_row + lengths.argmin()
                require(lengths.all(), f"Row {empty} of the array has only NaN. Remove it.")
                require(
                    not np.isnan(flat[correct]).any(),
                    "A true candidate has NaN. Give it a value, or the label -1.",
                )
                flat, correct = flat[cells], np.searchsorted(cells, correct)
                table = pl.DataFrame({"column": cells % width})
            require(
                not self.are_probabilities
                or 0 <= float(flat.min()) <= float(flat.max()) <= 1 + ROUNDING,
                "The array must hold probabilities, between 0 and 1. Give scores in a table.",
            )
        rows = np.arange(self.first_row, self.first_row + n_rows, dtype=np.uint64)
        keys = combine(np.full(n_rows, self.salt, np.uint64), rows)
        has_truth = np.full(n_rows, labels is not None)
        return ArrayLists(keys, lengths, [flat], correct, has_truth, table, 0, self.first_row)


def _on_lists(rows: _Rows, store: Store, stage: Callable[..., Any], **shared: Any) -> Any:
    return stage(rows.lists, store, **shared)


def _within_0_and_1(values: np.ndarray) -> bool:
    """In one pass: as integers, negative numbers and NaN lie above all probabilities."""
    bits = f"u{values.itemsize}"
    return bool(values.view(bits).max() <= np.ones(1, values.dtype).view(bits)[0])


def _checked_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if labels.shape == shape:
        return labels.astype(bool)
    require(
        labels.shape == shape[:1]
        and labels.dtype.kind in "iuf"
        and -1 <= labels.min() <= labels.max() < shape[1]
        and (labels.dtype.kind != "f" or not (labels % 1).any()),
        f"`labels` must give each of the {shape[0]} rows its true column, from 0 to "
        f"{shape[1] - 1}, or -1 if the truth is not listed.",
    )
    return labels.astype(np.int64, copy=False)
