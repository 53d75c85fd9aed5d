"""Posterior error probabilities from the local share of decoys.

One decoy stands for one wrong target, so a decoy share d means PEP = d / (1 - d). Bins lie on
the rank axis: their counts are integers that merge exactly, and the score's scale does not matter.
"""

from typing import NamedTuple

import numpy as np

from batchbrew.stats.segments import segment_lengths, segment_starts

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
    totals = targets + decoys
    # An isotonic fit ends each step where decoys happen to be scarce, so its steps run low.
    # Half a decoy more per step offsets that, and keeps every PEP above zero.
    steps = segment_starts(rising_shares(decoys, totals))
    share = rising_shares(
        np.add.reduceat(decoys, steps) + 0.5, np.add.reduceat(totals, steps) + 0.5
    )
    share = np.repeat(np.minimum(share, 0.5), segment_lengths(steps, len(totals)))
    return PepCurve(mid_ranks(totals), share / (1 - share))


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
