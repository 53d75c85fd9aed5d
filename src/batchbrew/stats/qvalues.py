"""Target-decoy q-values with the +1 that makes the estimate a bound (Barber and Candès 2015).

They depend only on how many targets and decoys have each score, and such counts merge by addition.
"""

from typing import NamedTuple

import numpy as np

from batchbrew.stats.grouping import Grouping, falling_keys


class ScoreCounts(NamedTuple):
    """Distinct scores, best first, and the place of each input row among them."""

    scores: np.ndarray
    targets: np.ndarray
    decoys: np.ndarray
    place: np.ndarray


class Cut(NamedTuple):
    """The lowest accepted score, and the number of targets at or above it."""

    score: float
    n_targets: int


def count_scores(scores: np.ndarray, targets: np.ndarray, decoys: np.ndarray) -> ScoreCounts:
    """Add up rows of equal score. `targets` and `decoys` are flags or earlier counts."""
    equal = Grouping.of(falling_keys(scores))
    return ScoreCounts(
        scores[equal.firsts], equal.totals(targets), equal.totals(decoys), equal.numbers
    )


def qvalues(
    targets: np.ndarray, decoys: np.ndarray, targets_above: int = 0, decoys_above: int = 0
) -> np.ndarray:
    """The q-value of each distinct score, from its counts, best score first."""
    fdr = (np.cumsum(decoys) + decoys_above + 1) / np.maximum(np.cumsum(targets) + targets_above, 1)
    return np.minimum(np.minimum.accumulate(fdr[::-1])[::-1], 1.0)


def fdr_cut(sorted_targets: np.ndarray, sorted_decoys: np.ndarray, fdr: float) -> Cut:
    """The cut that accepts all targets with q <= fdr, from scores in rising order.

    Only the few top decoys can set it, so the rest are never ranked against the targets.
    """
    most_decoys = int(fdr * len(sorted_targets)) + 1
    first_rejected = np.append(sorted_decoys[::-1][:most_decoys], sorted_decoys.dtype.type(-np.inf))
    first_rejected = first_rejected[:most_decoys]
    accepted = len(sorted_targets) - np.searchsorted(sorted_targets, first_rejected, side="right")
    estimates = np.arange(1, len(accepted) + 1) / np.maximum(accepted, 1)
    n_targets = int(accepted[estimates <= fdr].max(initial=0))
    return Cut(float(sorted_targets[-n_targets]) if n_targets else np.inf, n_targets)
