"""Order statistics with finite-sample guarantees, and rank statistics."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np


def conformal_rank(n: int, alpha: float, probability: float | None = None) -> int:
    """Which of n rising scores is the threshold. A rank above n means an infinite threshold.

    With `probability`, coverage holds for that share of calibration sets (Vovk 2012), and not
    only on average.
    """
    rank = math.ceil((n + 1) * (1 - Fraction(str(alpha))))  # floats would misplace exact products
    if probability is None or not n:
        return rank
    from scipy.stats import binom

    return max(rank, int(binom.ppf(probability, n, 1 - alpha)) + 1)


def fewest_scores(alpha: float, probability: float | None = None) -> int:
    """The least n that gives a finite threshold."""
    fewest = math.ceil(1 / Fraction(str(alpha))) - 1
    if probability is None:
        return fewest
    return max(fewest, math.ceil(math.log(1 - probability) / math.log(1 - alpha)))


def kth_smallest(scores: np.ndarray, rank: int) -> np.ndarray:
    """Along the last axis. Infinite if there are too few."""
    if rank > scores.shape[-1]:
        return np.full(scores.shape[:-1], np.inf)
    return np.partition(scores, rank - 1)[..., rank - 1]


class WeightedScores(NamedTuple):
    rising: np.ndarray
    """With infinity at the end, where a new point's own weight sits (Tibshirani et al. 2019)."""
    running_weights: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray) -> "WeightedScores":
        order = np.argsort(scores, kind="stable")
        return cls(np.append(scores[order], np.inf), np.cumsum(weights[order]))

    def thresholds(self, new_weights: np.ndarray, alpha: float) -> np.ndarray:
        needed = (1 - alpha) * (self.running_weights[-1] + new_weights)
        return self.rising[np.searchsorted(self.running_weights, needed)]


def benjamini_hochberg(pvalues: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """q-values for rising p-values, each of which occurs `counts` times."""
    fdr = pvalues * counts.sum() / np.maximum(np.cumsum(counts), 1)
    return np.minimum(np.minimum.accumulate(fdr[::-1])[::-1], 1.0)


def auc(first: np.ndarray, second: np.ndarray) -> float:
    """The chance that a value of `first` exceeds one of `second`. Ties count half."""
    first, second = np.sort(first), np.sort(second)
    below = sum(int(np.searchsorted(second, first, side).sum()) for side in ("left", "right"))
    return below / (2 * len(first) * len(second))


def auc_error(n_first: float, n_second: float) -> float:
    """The standard error of the AUC between two samples of one distribution."""
    return math.sqrt((n_first + n_second + 1) / (12 * n_first * n_second))
