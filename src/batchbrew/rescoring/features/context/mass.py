"""How unusual a match's mass error and isotope offset are in this run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from batchbrew.formats.psms.canonical import feature_values
from batchbrew.rescoring.features.context.fitting import (
    N_FOLDS,
    Curve,
    Unfit,
    clock_of,
    clocks,
    composition_folds,
    spread,
    surprise,
)

# Without both masses, a signed error in any unit serves.
_SIGNED_ERRORS = ("ppm", "dM", "dm_ppm", "delta_mass", "massdiff", "mass_error", "mass_error_ppm")
_OFFSETS = (-2, 4)
_PEPTIDES_PER_BIN = 200
_MOST_BINS = 12
_WIDEST_SHARE = 0.9


@dataclass(frozen=True)
class Mass:
    name: ClassVar[str] = "mass"
    features: ClassVar[tuple[str, ...]] = ("context_mass_surprise", "context_isotope")

    feature: str | None
    """The feature that holds the error. With None, it is computed from the two masses."""
    clock: str | None
    drift: Curve
    odds: np.ndarray
    """Folds × isotope offsets: how much commoner each is in confident matches than in decoys."""

    @classmethod
    def fit(cls, confident: pl.DataFrame, decoys: pl.DataFrame) -> "Mass":
        if not (choices := list(_contrasts(confident, decoys))):
            raise Unfit("there is no signed mass error, nor an exact measured and calculated mass")
        contrast, feature = min(choices, key=lambda choice: choice[0])
        if contrast > _WIDEST_SHARE:
            raise Unfit("the mass errors of confident matches are no smaller than those of decoys")
        errors = _errors(confident, feature)
        clock, times = next(clocks(confident), (None, np.zeros(confident.height)))
        is_known = np.isfinite(errors + times)
        n_bins = min(int(is_known.sum()) // _PEPTIDES_PER_BIN, _MOST_BINS) if clock else 1
        drift = Curve.of(times[is_known], errors[is_known], n_bins)
        right, wrong = (_shares_in_other_folds(rows) for rows in (confident, decoys))
        return cls(feature, clock, drift, np.log(right / wrong))

    def columns(self, matches: pl.DataFrame) -> tuple[np.ndarray, ...]:
        times = clock_of(matches, self.clock) if self.clock else np.zeros(matches.height)
        z = self.drift.z(np.nan_to_num(times), _errors(matches, self.feature))
        return surprise(z), self.odds[composition_folds(matches), _offsets(matches)]

    def described(self) -> dict[str, float]:
        if self.feature not in (None, "ppm"):  # its unit is not known
            return {}
        return {
            "mass_error_ppm": round(float(np.median(self.drift.median)), 2),
            "mass_spread_ppm": round(float(np.median(self.drift.spread)), 2),
        }


def _errors(matches: pl.DataFrame, feature: str | None) -> np.ndarray:
    errors = (
        feature_values(matches, feature) if feature else matches.get_column("ppm", default=None)
    )
    return np.full(matches.height, np.nan) if errors is None else errors.to_numpy().astype(float)


def _contrasts(confident: pl.DataFrame, decoys: pl.DataFrame) -> Iterator[tuple[float, str | None]]:
    """For each kind of error at hand, the confident matches' spread over the decoys'."""
    for feature in (None, *_SIGNED_ERRORS):
        right, wrong = (
            e[np.isfinite(e)] for e in (_errors(m, feature) for m in (confident, decoys))
        )
        # Masses that were rounded to a few digits leave most errors at exactly 0.
        if len(right) > 0.9 * confident.height and len(wrong) and np.mean(right == 0) < 0.2:
            distance = np.median(np.abs(wrong - np.median(right)))
            if distance and spread(right):
                own = np.median(np.abs(right - np.median(right)))
                yield float(own / distance) * (0.9 if feature is None else 1), feature


def _offsets(matches: pl.DataFrame) -> np.ndarray:
    offsets = matches.get_column("isotope", default=None)
    offsets = feature_values(matches, "isotope_error") if offsets is None else offsets
    values = np.zeros(matches.height) if offsets is None else np.nan_to_num(offsets.to_numpy())
    return values.round().clip(*_OFFSETS).astype(int) - _OFFSETS[0]


def _shares_in_other_folds(matches: pl.DataFrame) -> np.ndarray:
    counts = np.zeros((N_FOLDS, _OFFSETS[1] - _OFFSETS[0] + 1))
    np.add.at(counts, (composition_folds(matches), _offsets(matches)), 1)
    others = counts.sum(axis=0) - counts + 1
    return others / others.sum(axis=1, keepdims=True)
