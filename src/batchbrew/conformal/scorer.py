"""Probabilities and nonconformity. Calibration and prediction share this one definition.

Scores here are the textbook's minus 1: -p for LAC, and minus the probability below a candidate
for APS. Unlike 1 - p, they keep probabilities near 0 and 1 apart.
"""

from dataclasses import dataclass

import numpy as np

from batchbrew.conformal.lists import Block, Lists
from batchbrew.errors import require
from batchbrew.stats.hashing import uniform
from batchbrew.stats.linear import weighted_sum

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Scorer:
    nonconformity: str
    randomized: bool
    seed: int
    weights: tuple[float, ...] | None = None
    """Of the evidence in the softmax. None takes the input as probabilities."""
    penalty: float = 0.0
    free_ranks: int = 0
    revision: int = 2
    """Of the rules below. Stored thresholds hold only under the rules that set them."""

    def sign(self, stated: int) -> int:
        """Of the first evidence, by which a repeated candidate keeps its best row."""
        if self.revision < 2 or self.weights is None or not self.weights[0]:
            return stated
        return -1 if self.weights[0] < 0 else 1

    def probabilities(self, lists: Lists, block: Block) -> np.ndarray:
        matrices = [block.matrix(values) for values in lists.evidence]
        if self.weights is None:
            given = matrices[0].astype(float, copy=False)
            require(
                lists.table is not None or _are_probabilities(given),
                "The array must hold probabilities, between 0 and 1. Give scores in a table.",
            )
            return given
        logits = weighted_sum(matrices, self.weights)
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits, out=logits)
        return odds / np.sort(odds).sum(axis=1, keepdims=True)  # sorted, so row order cannot matter

    def scores_of(
        self, probabilities: np.ndarray, chosen: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        """The score of one candidate per list, given by its probability. Infinite for NaN."""
        if self.nonconformity == "lac":
            scores = -chosen
        else:
            _, ranked = self._ranked_scores(probabilities, keys)
            last_of_ties = np.count_nonzero(probabilities < chosen[:, None], axis=1)
            scores = ranked[np.arange(len(chosen)), last_of_ties]
        return np.where(np.isnan(chosen), np.inf, scores)

    def cutoffs(
        self, probabilities: np.ndarray, thresholds: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        """Per list, the least probability whose score is within the threshold."""
        if self.nonconformity == "lac":
            return -thresholds
        rising, scores = self._ranked_scores(probabilities, keys)
        n_out = np.count_nonzero(scores > thresholds[:, None], axis=1)
        best_out = rising[np.arange(len(n_out)), n_out - 1]
        return np.where(n_out > 0, np.nextafter(best_out, np.inf), -np.inf)

    def _ranked_scores(
        self, probabilities: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each list from worst to best, and its scores."""
        rising = np.sort(probabilities)
        below = np.zeros_like(rising)
        np.cumsum(rising[:, :-1], axis=1, out=below[:, 1:])
        unlisted = 1 - below[:, -1] - rising[:, -1]
        if (is_partial := np.abs(unlisted) > _ROUNDING).any():
            below += (unlisted * is_partial)[:, None]
        # A probability that adds nothing to the sum would tie with the candidate above it.
        has_void = self.revision >= 2 and (below[:, 0] + rising[:, 0] == below[:, 0]).any()
        is_void = below + rising == below if has_void else None
        if self.randomized:
            below += uniform(keys, self.seed, "randomised score")[:, None] * rising
        ranks = np.arange(rising.shape[1], 0, -1)
        penalties = self.penalty * np.maximum(ranks - self.free_ranks, 0)
        scores = np.subtract(penalties, below, out=below)
        if is_void is not None:
            np.nextafter(scores, np.inf, out=scores, where=is_void)
        return rising, scores


def _are_probabilities(values: np.ndarray) -> bool:
    """In one pass: as integers, negative numbers and NaN lie above all probabilities."""
    if values.view(np.uint64).max() <= np.float64(1 + _ROUNDING).view(np.uint64):
        return True
    return bool(0 <= values.min() <= values.max() <= 1 + _ROUNDING)  # minus zero passes here
