"""The options of a calibration, checked once."""

import math
from dataclasses import dataclass

from batchbrew.conformal.scores import NONCONFORMITIES, score_named
from batchbrew.errors import in_words, require, require_choice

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
            f"`alpha` must lie between 0 and 1, not {self.alpha}. For 90% coverage, give 0.1.",
        )
        require_choice("nonconformity", self.nonconformity, NONCONFORMITIES)
        require_choice("method", self.method, METHODS)
        require(self.condition_on, "`condition_on` must name at least one variable.")
        randomizable = [name for name in NONCONFORMITIES if score_named(name).can_be_randomized]
        require(
            not self.randomized or self.nonconformity in randomizable,
            f"`randomized` needs a `nonconformity` of {in_words(randomizable, 'or')}.",
        )
        require(
            self.temperature is None or 0 < self.temperature < math.inf,
            "`temperature` must be above 0.",
        )
        if self.coverage_probability is not None:
            require(
                0 < self.coverage_probability < 1,
                "`coverage_probability` must lie between 0 and 1.",
            )
            require(
                self.method != "neighbors",
                '`method="neighbors"` has no guarantee, so it takes no `coverage_probability`. '
                'Use `method="cluster"`.',
            )

    @property
    def can_reweight(self) -> bool:
        return self.method != "neighbors" and self.coverage_probability is None

    @property
    def group_size(self) -> int:
        """The fewest molecules in a cluster: enough for ten misses."""
        return math.ceil(10 / self.alpha)

    @property
    def sign(self) -> int:
        """-1 if low values of the first evidence column are stated to be better."""
        return -1 if self.lower_is_better else 1

    @property
    def given_variables(self) -> list[str]:
        """The variables to condition on that are columns of the input."""
        return [name for name in self.condition_on if name not in _COMPUTED_VARIABLES]

    @property
    def roles(self) -> tuple[str, ...]:
        """The columns needed to compute the other variables to condition on."""
        return ("smiles",) if "similarity" in self.condition_on else ()
