"""Adaptive sets (Romano et al. 2020): minus the probability below a candidate."""

import numpy as np

from batchbrew.conformal.lists.form import ROUNDING, Block
from batchbrew.conformal.scores.nonconformity import Nonconformity
from batchbrew.stats.hashing import uniform


class Aps(Nonconformity):
    can_be_randomized = True

    def score(self, block: Block, chosen: np.ndarray) -> np.ndarray:
        last_of_ties = np.count_nonzero(block.probabilities < chosen[:, None], axis=1)
        return self._ranked_scores(block)[1][np.arange(len(chosen)), last_of_ties]

    def cutoff(self, block: Block, thresholds: np.ndarray) -> np.ndarray:
        rising, scores = self._ranked_scores(block)
        n_out = np.count_nonzero(scores > thresholds[:, None], axis=1)
        best_out = rising[np.arange(len(n_out)), n_out - 1]
        return np.where(n_out > 0, np.nextafter(best_out, np.inf), -np.inf)

    def penalties(self, ranks: np.ndarray) -> np.ndarray | float:
        return 0.0

    def _ranked_scores(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each list from worst to best, and its scores."""
        rising = np.sort(block.probabilities)
        below = np.zeros_like(rising)
        np.cumsum(rising[:, :-1], axis=1, out=below[:, 1:])
        unlisted = 1 - below[:, -1] - rising[:, -1]
        if (is_partial := np.abs(unlisted) > ROUNDING).any():
            below += (unlisted * is_partial)[:, None]
        # A probability too small to change the sum would tie with the candidate above it.
        has_negligible = self.revision >= 2 and (below[:, 0] + rising[:, 0] == below[:, 0]).any()
        is_negligible = below + rising == below if has_negligible else None
        if self.randomized:
            below += uniform(block.keys, self.seed, "randomised score")[:, None] * rising
        scores = np.subtract(self.penalties(np.arange(block.width, 0, -1)), below, out=below)
        if is_negligible is not None:
            np.nextafter(scores, np.inf, out=scores, where=is_negligible)
        return rising, scores
