"""What decides a rescoring result, checked once."""

import re
from dataclasses import dataclass
from numbers import Real

from batchbrew.errors import InputError, listing, require, require_choice

MODELS = ("svm", "lda", "boost")
PEPTIDE_FDRS = ("best", "paired", "reset")
REPORTED_FDR = 0.01


@dataclass(frozen=True)
class Training:
    model: str = "svm"
    n_folds: int = 3
    train_fdr: float = 0.01
    max_iter: int = 10
    per_run: bool = False
    initial_weights: dict[str, float] | None = None
    context: bool = True

    def __post_init__(self) -> None:
        require(
            self.model in MODELS,
            f"`model` must be one of {listing(MODELS)} or the path of a saved model, and "
            f"{self.model!r} is neither.",
        )
        require(
            not self.per_run or self.model != "boost",
            '`per_run` needs a linear model: `model="svm"` or `model="lda"`.',
        )
        require(2 <= self.n_folds <= 100, f"`n_folds` must be from 2 to 100, not {self.n_folds}.")
        _check_fdr("train_fdr", self.train_fdr)
        require(self.max_iter >= 1, f"`max_iter` must be at least 1, not {self.max_iter}.")


@dataclass(frozen=True)
class Settings:
    seed: int = 42
    multi_rank: bool = False
    decoy_pattern: str | None = None
    peptide_fdr: str = "best"
    entrapment: str | None = None
    entrapment_ratio: float = 1.0
    keep_leaks: bool = False
    lower_is_better: bool = False
    training: Training | None = None
    """None takes the score from the input, or from a saved model."""
    protein_keys: bool = False
    """Whether proteins are one key per match, and not a list to infer groups from."""
    fdr: float = REPORTED_FDR
    """What counts as accepted. No q-value depends on it."""

    def __post_init__(self) -> None:
        check_pattern("decoy_pattern", self.decoy_pattern)
        check_pattern("entrapment", self.entrapment)
        require_choice("peptide_fdr", self.peptide_fdr, PEPTIDE_FDRS)
        require(self.entrapment_ratio > 0, "`entrapment_ratio` must be above 0.")
        _check_fdr("fdr", self.fdr)

    @property
    def decoy_weight(self) -> int:
        """How many wrong targets a decoy stands for. RESET spends half of them on training."""
        return 2 if self.peptide_fdr == "reset" else 1


def _check_fdr(name: str, fdr: float) -> None:
    require(isinstance(fdr, Real), f"`{name}` must be a number such as 0.01, not {fdr!r}.")
    hint = f" For {fdr:g}%, give {fdr / 100:g}." if 1 <= fdr < 100 else ""
    require(0 < fdr < 1, f"`{name}` must lie between 0 and 1, not {fdr:g}.{hint}")


def check_pattern(name: str, pattern: str | None) -> None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise InputError(f"`{name}` {pattern!r} is not a regular expression: {error}.") from None
