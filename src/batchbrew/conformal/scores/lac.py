"""Least ambiguous sets (Sadinle et al. 2019): minus the probability."""

import numpy as np

from batchbrew.conformal.lists.form import Block
from batchbrew.conformal.scores.nonconformity import Nonconformity


class Lac(Nonconformity):
    def score(self, block: Block, chosen: np.ndarray) -> np.ndarray:
        return -chosen

    def cutoff(self, block: Block, thresholds: np.ndarray) -> np.ndarray:
        return -thresholds
