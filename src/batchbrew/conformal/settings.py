"""What decides a calibration, checked once."""

import math
from dataclasses import dataclass

from batchbrew.conformal.scores import NONCONFORMITIES, score_named
from batchbrew.errors import require, require_choice

METHODS = ("marginal", "cluster", "neighbors")
_COMPUTED_VARIABLES = ("confidence", "n_candidates", "similarity")
FEWEST_TO_TUNE = 200


@dataclass(frozen=True)
class Settings:
    alpha: float
    nonconformity: str
    method: str
    condition_on: tuple[str, ...]
    allow_empty: bool
    randomized: bool
    lower_is_better: bool
    temperature: float | None
    coverage_probability: float | None
    seed: int

    def __post_init__(self) -> None:
        require(
            0 < self.alpha < 1,
            f"alpha must lie between 0 and 1, not {self.alpha}. For 90% coverage, give 0.1.",
        )
        require_choice("nonconformity", self.nonconformity, NONCONFORMITIES)
        require_choice("method", self.method, METHODS)
        require(self.condition_on, "condition_on must name at least one variable.")
        random = [name for name in NONCONFORMITIES if score_named(name).can_be_randomized]
        require(
            not self.randomized or self.nonconformity in random,
            f"Only {' and '.join(random)} can be randomized.",
        )
        require(
            self.temperature is None or 0 < self.temperature < math.inf,
            "temperature must be above 0.",
        )
        if self.coverage_probability is not None:
            require(
                0 < self.coverage_probability < 1, "coverage_probability must lie between 0 and 1."
            )
            require(
                self.method != "neighbors",
                "neighbors has no guarantee, so it takes no coverage_probability. Use cluster.",
            )

    @property
    def group_size(self) -> int:
        """The fewest molecules in a cluster: enough for ten misses."""
        return math.ceil(10 / self.alpha)

    @property
    def sign(self) -> int:
        """Of the first piece of evidence."""
        return -1 if self.lower_is_better else 1

    @property
    def given_variables(self) -> list[str]:
        """Those that are columns of the input."""
        return [name for name in self.condition_on if name not in _COMPUTED_VARIABLES]

    @property
    def roles(self) -> tuple[str, ...]:
        """The columns that the other variables are computed from."""
        return ("smiles",) if "similarity" in self.condition_on else ()
