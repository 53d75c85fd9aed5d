"""Stretches of equal values in arrays."""

from collections.abc import Iterator

import numpy as np
import polars as pl


def segment_starts(values: np.ndarray) -> np.ndarray:
    """Where each stretch of equal neighbours begins."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def segment_lengths(starts: np.ndarray, total: int) -> np.ndarray:
    return np.diff(starts, append=total)


def count_distinct(values: np.ndarray) -> int:
    ordered = np.sort(values)
    return len(values) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def all_distinct(values: np.ndarray) -> bool:
    return count_distinct(values) == len(values)


def rows_by_value(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct integer, in rising order, with the rows that hold it."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    starts = segment_starts(ordered)
    return zip(ordered[starts].tolist(), np.split(order, starts[1:]), strict=False)


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges with these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def as_bytes(text: pl.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Text without nulls as UTF-8 end to end, with each value's start and length."""
    lengths = text.str.len_bytes().to_numpy().astype(np.int64)
    data = np.frombuffer(text.str.join("").cast(pl.Binary).item(), np.uint8)
    return data, np.cumsum(lengths) - lengths, lengths
