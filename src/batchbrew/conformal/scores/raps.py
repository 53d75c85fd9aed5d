"""Regularised adaptive sets (Angelopoulos et al. 2021): APS and a penalty for each late rank."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from batchbrew.conformal.lists.ranked import Ranked
from batchbrew.conformal.scores.aps import Aps
from batchbrew.stats.quantiles import conformal_rank, kth_smallest

_PENALTIES = (0.001, 0.01, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Raps(Aps):
    penalty: float = 0.01
    free_ranks: int = 1

    def fit(self, tuning: Ranked, alpha: float) -> Self:
        """Ranks that hold 1 - α of the truths are free. The penalty gives the smallest sets."""
        ranks = tuning.true_ranks()
        free = int(np.quantile(ranks, 1 - alpha, method="higher")) if len(ranks) else 1
        trials = [replace(self, penalty=penalty, free_ranks=free) for penalty in _PENALTIES]
        return min(trials, key=lambda trial: trial._n_kept(tuning, alpha))

    def penalties(self, ranks: np.ndarray) -> np.ndarray:
        return self.penalty * np.maximum(ranks - self.free_ranks, 0)

    def _n_kept(self, tuning: Ranked, alpha: float) -> int:
        scores = self.of_truths(tuning)
        threshold = kth_smallest(scores, conformal_rank(len(scores), alpha))
        cutoffs = tuning.per_list(lambda b: self.cutoff(b, np.full(len(b.spectra), threshold)))
        return int(tuning.count_from(cutoffs).sum())
