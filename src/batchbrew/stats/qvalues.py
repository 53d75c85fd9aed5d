"""How many targets a score accepts at an FDR of (decoys + 1) / targets, for training."""

from typing import NamedTuple

import numpy as np


class Cut(NamedTuple):
    """The lowest accepted score, and the number of targets at or above it."""

    score: float
    n_targets: int


def accepted_at(
    sorted_targets: np.ndarray, sorted_decoys: np.ndarray, fdrs: np.ndarray
) -> np.ndarray:
    """The number of targets with q <= each of the rising `fdrs`, from scores in rising order.

    Only the few top decoys can set a cut, so the rest are never ranked against the targets.
    """
    most_decoys = int(fdrs[-1] * len(sorted_targets)) + 1
    first_rejected = np.append(sorted_decoys[::-1][:most_decoys], sorted_decoys.dtype.type(-np.inf))
    first_rejected = first_rejected[:most_decoys]
    accepted = len(sorted_targets) - np.searchsorted(sorted_targets, first_rejected, side="right")
    estimates = np.arange(1, len(accepted) + 1) / np.maximum(accepted, 1)
    qvalues = np.minimum.accumulate(estimates[::-1])[::-1]
    return np.append(0, accepted)[np.searchsorted(qvalues, fdrs, side="right")]


def fdr_cut(targets: np.ndarray, decoys: np.ndarray, fdr: float) -> Cut:
    """From scores in any order, of which only those that could be above the cut are sorted."""
    if len(decoys) > (most_decoys := int(fdr * len(targets)) + 1):
        decoys = np.partition(decoys, -most_decoys)[-most_decoys:]
        targets = targets.compress(targets > decoys[0])
    rising = np.sort(targets)
    n_targets = int(accepted_at(rising, np.sort(decoys), np.array([fdr]))[0])
    return Cut(float(rising[-n_targets]) if n_targets else np.inf, n_targets)
