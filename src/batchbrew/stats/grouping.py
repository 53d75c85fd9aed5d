"""Group rows by a 64-bit key, and find the best row of each group.

NumPy's sort is much faster than its argsort, so each row's position is packed into the low bits of
its key.
"""

from dataclasses import dataclass

import numpy as np

from batchbrew.stats.segments import segment_lengths, segment_starts, spans


@dataclass(frozen=True)
class Grouping:
    """Groups are numbered in the order of their keys."""

    numbers: np.ndarray
    """Each row's group."""
    firsts: np.ndarray
    """Each group's first row."""

    @classmethod
    def of(cls, keys: np.ndarray) -> "Grouping":
        stretches = segment_starts(keys)
        if len(stretches) < 0.7 * len(keys):
            inner = cls.of(keys[stretches])
            lengths = segment_lengths(stretches, len(keys))
            return cls(np.repeat(inner.numbers, lengths), stretches[inner.firsts])
        order, ordered = _sorted(keys)
        is_first = np.ones(len(keys), bool)
        np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
        numbers = np.empty(len(keys), np.int64)
        numbers[order] = np.cumsum(is_first) - 1
        return cls(numbers, order[is_first])

    def __len__(self) -> int:
        return len(self.firsts)


def sorting_order(keys: np.ndarray) -> np.ndarray:
    """The stable argsort of unsigned 64-bit keys."""
    return _sorted(keys)[0]


def _sorted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low_bits = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys - keys.min(initial=np.iinfo(np.uint64).max)
    packed <<= np.uint64(64 - int(packed.max(initial=1)).bit_length())
    packed &= ~low_bits
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order = (packed & low_bits).view(np.int64)
    ordered = keys[order]
    if len(unsorted := np.flatnonzero(ordered[1:] < ordered[:-1])):
        # These keys differ in the low bits alone. Their stretches are sorted again.
        heads = packed[unsorted] & ~low_bits
        heads = heads[segment_starts(heads)]
        starts = np.searchsorted(packed, heads)
        rows = spans(starts, np.searchsorted(packed, heads | low_bits, "right") - starts)
        again = rows[np.argsort(ordered[rows], kind="stable")]
        order[rows], ordered[rows] = order[again], ordered[again]
    return order, ordered


def falling_keys(scores: np.ndarray) -> np.ndarray:
    """Keys that rise as the scores fall."""
    bits = np.add(scores, 0.0, dtype=float).view(np.int64)  # + 0.0 turns -0.0 into 0.0
    bits ^= ~(bits >> 63) & np.iinfo(np.int64).max
    return bits.view(np.uint64)


def count_below(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.searchsorted`, but faster for many values."""
    order, counts = sorting_order(~falling_keys(values)), np.empty(len(values), np.int64)
    counts[order] = np.searchsorted(rising, values[order])
    return counts


def best_first(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The order by group number and then by falling score. Equal rows keep theirs."""
    by_score = sorting_order(falling_keys(scores))
    return by_score[sorting_order(groups[by_score].view(np.uint64))]


def best_rows(groups: np.ndarray, scores: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """For each group number, its row of the highest score and then the highest 32-bit tie."""
    highest = np.full(groups.max(initial=-1) + 1, -np.inf)
    np.maximum.at(highest, groups, scores.astype(float, copy=False))
    rows = np.flatnonzero(scores == highest[groups])
    best = np.zeros(len(highest), np.uint64)
    np.maximum.at(best, groups[rows], ties[rows].astype(np.uint64) << 32 | rows.view(np.uint64))
    return (best & 0xFFFFFFFF).view(np.int64)
