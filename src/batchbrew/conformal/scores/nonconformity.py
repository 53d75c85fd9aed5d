"""How badly a candidate fits its spectrum. Calibration and prediction share one definition.

Scores here are the textbook's minus 1: unlike 1 - p, -p keeps probabilities near 0 apart.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from batchbrew.conformal.lists.form import Block
from batchbrew.conformal.lists.ranked import Ranked


@dataclass(frozen=True)
class Nonconformity(ABC):
    """A score must not rise with the probability. Its fields are stored with a calibration."""

    randomized: bool
    seed: int
    revision: int = 2
    """The version of the scoring rules. A stored threshold holds only under its own version."""
    can_be_randomized: ClassVar[bool] = False

    def fit(self, tuning: Ranked, alpha: float) -> Self:
        """A copy with its fields learned from the tuning lists. Not called if they are too few."""
        return self

    @abstractmethod
    def score(self, block: Block, chosen: np.ndarray) -> np.ndarray:
        """Per list, the score of the candidate with the chosen probability."""

    @abstractmethod
    def cutoff(self, block: Block, thresholds: np.ndarray) -> np.ndarray:
        """Per list, the least probability whose score is within the threshold."""

    @property
    def learns(self) -> bool:
        return type(self).fit is not Nonconformity.fit

    def of_truths(self, ranked: Ranked) -> np.ndarray:
        """The score of each list's truth. It means nothing for a list that lacks it."""
        truths = ranked.true_probability
        return ranked.per_list(lambda block: self.score(block, truths[block.rows]))
