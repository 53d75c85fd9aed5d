"""How far a match is from where its peptide should elute in this run."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from batchbrew.rescoring.features.context.composition import CompositionModel
from batchbrew.rescoring.features.context.fitting import (
    Curve,
    Unfit,
    clock_of,
    clocks,
    spread,
    surprise,
)

_PEPTIDES_PER_BIN = 50
_MOST_BINS = 20
_MOST_UNEXPLAINED = 0.75
_CLIPPED_Z = 6


@dataclass(frozen=True)
class Elution:
    name: ClassVar[str] = "elution"
    features: ClassVar[tuple[str, ...]] = ("context_elution", "context_elution_surprise")

    clock: str
    middle: float
    unit: float
    model: CompositionModel
    curve: Curve
    """The residual by predicted time, which corrects for a gradient that is not linear."""
    correlation: float

    @classmethod
    def fit(cls, confident: pl.DataFrame, decoys: pl.DataFrame) -> "Elution":
        if confident["peptide"].str.contains("^[A-Z]+$").sum() < 0.9 * confident.height:
            raise Unfit("the peptides are not sequences")
        reason = "there is neither a retention time nor a scan number"
        for clock, times in clocks(confident):
            peptides, times = confident.filter(np.isfinite(times)), times[np.isfinite(times)]
            middle, unit = float(np.median(times)), spread(times)
            times = ((times - middle) / unit).clip(-_CLIPPED_Z, _CLIPPED_Z)
            model = CompositionModel.fit(peptides, times)
            predicted = model.predict(peptides)
            n_bins = min(len(times) // _PEPTIDES_PER_BIN, _MOST_BINS)
            curve = Curve.of(predicted, times - predicted, n_bins)
            if np.median(curve.spread) < _MOST_UNEXPLAINED and predicted.std():
                return cls(clock, middle, unit, model, curve, np.corrcoef(predicted, times)[0, 1])
            reason = "neither retention times nor scan numbers follow the peptides' composition"
        raise Unfit(reason)

    def columns(self, matches: pl.DataFrame) -> tuple[np.ndarray, ...]:
        predicted = self.model.predict(matches)
        times = (clock_of(matches, self.clock) - self.middle) / self.unit
        z = self.curve.z(predicted, times - predicted)
        return z.clip(-_CLIPPED_Z, _CLIPPED_Z), surprise(z)

    def described(self) -> dict[str, float]:
        return {"elution_correlation": round(float(self.correlation), 3)}
