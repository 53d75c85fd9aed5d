"""The options of an annotation, checked once."""

from dataclasses import dataclass

from batchbrew.errors import require
from batchbrew.retrieval.spectra.ions import Assumptions
from batchbrew.retrieval.structures.lookup import require_tolerances


@dataclass(frozen=True)
class Settings:
    fdr: float
    alpha: float
    ppm: float
    fragment_ppm: float
    assumed: Assumptions
    seed: int

    def __post_init__(self) -> None:
        for name, share in {"fdr": self.fdr, "alpha": self.alpha}.items():
            require(
                0 < share < 1, f"`{name}` must lie between 0 and 1, not {share}. For 10%, give 0.1."
            )
        require_tolerances(self.ppm, self.fragment_ppm)
