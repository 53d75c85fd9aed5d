"""Posterior error probabilities from the local share of decoys.

One decoy stands for one wrong target, so a decoy share d means PEP = d / (1 - d). Bins lie on
the rank axis: their counts are integers that merge exactly, and the score's scale does not matter.
"""

from typing import NamedTuple

import numpy as np

from batchbrew.stats.rising_chain import N_BINS, expected_peps
from batchbrew.stats.segments import segment_starts

# Bins hold two rows at the top, and then 0.1% of their rank. The last lies beyond any cohort.
_BIN_EDGES = np.concatenate([np.arange(2, 2000, 2), 2000 * 1.001 ** np.arange(18_000)])
_LANDMARK_PEPS = np.array([0.02, 0.1, 0.3, 0.5, 0.8])
_NEAR_ROWS = 10
_MOST_MISFIT = 2 * N_BINS


class PepCurve(NamedTuple):
    ranks: np.ndarray
    peps: np.ndarray

    def at(self, mid_ranks: np.ndarray) -> np.ndarray:
        return np.interp(mid_ranks, self.ranks, self.peps)


def mid_ranks(sizes: np.ndarray, rows_above: int = 0) -> np.ndarray:
    """The rank at the middle of each block of rows."""
    return np.cumsum(sizes) + rows_above - sizes / 2


def bin_counts(ranks: np.ndarray, targets: np.ndarray, decoys: np.ndarray) -> np.ndarray:
    """Targets and decoys per rank bin, as two rows. `ranks` must rise."""
    ends = np.append(np.searchsorted(ranks, _BIN_EDGES), len(ranks))
    return np.stack(
        [np.diff(np.append(0, np.cumsum(n))[ends], prepend=0) for n in (targets, decoys)]
    )


def fit_peps(bins: np.ndarray) -> PepCurve:
    targets, decoys = bins[:, bins.sum(axis=0) > 0].astype(float)
    if not len(targets):
        return PepCurve(np.zeros(1), np.ones(1))
    starts = _merged_starts(decoys, targets + decoys)
    decoys, totals = np.add.reduceat([decoys, targets + decoys], starts, axis=1)
    return PepCurve(mid_ranks(totals), expected_peps(_nearly_rising(decoys, totals), totals))


def _merged_starts(decoys: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Merge bins into at most `N_BINS`, narrowest where the PEP crosses one of `_LANDMARK_PEPS`."""
    rows_above, decoys_above = (np.append(0, np.cumsum(n)) for n in (totals, decoys))
    shares = _LANDMARK_PEPS / (1 + _LANDMARK_PEPS)
    passed = rows_above[np.argmin(decoys_above - shares[:, None] * rows_above, axis=1)]
    axis = np.arcsinh((rows_above - passed[:, None]) / _NEAR_ROWS).sum(axis=0)
    return segment_starts(np.floor(N_BINS * (axis[:-1] - axis[0]) / (axis[-1] - axis[0])))


def _nearly_rising(decoys: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Decoy counts, drawn towards their isotonic fit if they fall by more than chance can."""
    shares = rising_shares(decoys, totals)
    fitted = shares * totals
    misfit = np.sum((decoys - fitted) ** 2 / np.maximum(fitted * (1 - shares), 1))
    return fitted + (decoys - fitted) * np.sqrt(_MOST_MISFIT / max(misfit, _MOST_MISFIT))


def rising_shares(hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Weighted isotonic regression of hits / totals, by pooling adjacent violators.

    Importing SciPy for it would take longer than a small job does.
    """
    pools: list[tuple[float, float, int]] = []
    for hit, total in zip(hits.tolist(), totals.tolist(), strict=True):
        size = 1
        while pools and pools[-1][0] * total >= hit * pools[-1][1]:
            last_hit, last_total, last_size = pools.pop()
            hit, total, size = hit + last_hit, total + last_total, size + last_size
        pools.append((hit, total, size))
    return np.repeat([hit / total for hit, total, _ in pools], [size for *_, size in pools])
