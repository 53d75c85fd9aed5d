"""Posterior error probabilities from the local share of decoys.

One decoy stands for one wrong target, so a decoy share d means PEP = d / (1 - d). Bins lie on
the rank axis: their counts are integers that merge exactly, and the score's scale does not matter.
"""

from typing import NamedTuple

import numpy as np

# Ten rows a bin at the top, then 0.2% of the rank, up to beyond any cohort.
_BIN_EDGES = np.concatenate([np.arange(10, 5000, 10), 5000 * 1.002 ** np.arange(10_000)])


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
    ranks = mid_ranks(targets + decoys)
    decoys[0] += 1  # the q-value's +1; it also keeps every PEP above zero
    share = np.minimum(rising_shares(decoys, targets + decoys), 0.5)
    return PepCurve(ranks, share / (1 - share))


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
