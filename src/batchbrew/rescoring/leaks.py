"""Features that give the label away. One such feature voids every q-value.

Wrong matches must look alike, be they targets or decoys, and the lowest-scoring matches are all
wrong. So there, no feature may tell the two apart.
"""

from collections.abc import Sequence

import numpy as np

from batchbrew.stats.grouping import Grouping
from batchbrew.stats.quantiles import auc, auc_error

_FEWEST_ROWS = 25
_MOST_ROWS = 20_000  # the AUC is then known to 0.004
_SCARCE = 0.1
_LEAKING_AUC = 0.05
_LEAKING_Z = 5


def separating_features(columns: np.ndarray, n_targets: int) -> list[int]:
    """Those with hardly any target beyond their median decoy, as for a copy of the label."""
    targets, decoys = columns[:, :n_targets], columns[:, n_targets:]
    if decoys.shape[1] < 2 * _FEWEST_ROWS:
        return []
    median = np.sort(decoys)[:, decoys.shape[1] // 2, None]
    fewest = np.minimum((targets <= median).sum(axis=1), (targets >= median).sum(axis=1))
    return np.flatnonzero(fewest < _SCARCE * min(n_targets, decoys.shape[1]) / 2).tolist()


def are_many(separating: Sequence[int], n_features: int) -> bool:
    """So many separate the labels only when the targets were filtered beforehand."""
    return len(separating) >= max(3, n_features / 4)


def lowest_matches(is_decoy: np.ndarray, scores: np.ndarray, peptides: np.ndarray) -> np.ndarray:
    """Of these winners, the first of each peptide below the median decoy's held-out score."""
    if is_decoy.sum() < 2 * _FEWEST_ROWS:
        return np.zeros(0, int)
    low = np.flatnonzero(scores <= np.median(scores[is_decoy]))
    return low[Grouping.of(peptides[low]).firsts[:_MOST_ROWS]]


def worst_leak(columns: np.ndarray, is_decoy: np.ndarray) -> int | None:
    """The feature that tells `lowest_matches` apart best, if any does."""
    targets, decoys = columns.compress(~is_decoy, axis=1), columns.compress(is_decoy, axis=1)
    # Twice as many targets means that right matches are among them, and they do differ.
    if not _FEWEST_ROWS <= targets.shape[1] <= 2 * decoys.shape[1]:
        return None
    gaps = []
    for first, second in zip(targets, decoys, strict=True):
        centre = np.median(np.append(first, second))
        spread = auc(np.abs(first - centre), np.abs(second - centre))  # trees can use this too
        gaps.append(max(abs(auc(first, second) - 0.5), abs(spread - 0.5)))
    limit = max(_LEAKING_AUC, _LEAKING_Z * auc_error(targets.shape[1], decoys.shape[1]))
    return int(np.argmax(gaps)) if max(gaps) > limit else None
