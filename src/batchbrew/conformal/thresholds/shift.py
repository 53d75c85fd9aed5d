"""Whether new spectra differ from the calibration set, and the weights that correct for it."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from batchbrew.conformal.thresholds.groups import Axis, points
from batchbrew.formats.molecules.candidates import variable_column
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.logit import fit_logistic
from batchbrew.stats.quantiles import auc, auc_error

SAMPLE_SPECTRA = 3000
_NOTABLE_AUC = 0.55
_LARGEST_LOG_ODDS = 5.0


@dataclass(frozen=True)
class Shift:
    """A classifier of new against calibration spectra, quadratic in the variables' ranks."""

    axes: tuple[Axis, ...]
    coefficients: np.ndarray
    log_prior: float
    auc: float
    detected: bool
    variables: tuple[str, ...] = ()
    """Those that differ, the clearest first."""

    def weights(self, spectra: pl.DataFrame) -> np.ndarray:
        """How much likelier each spectrum is among the new ones than in the calibration."""
        log_odds = weighted_sum(_design(self.axes, spectra).T, self.coefficients, -self.log_prior)
        return np.exp(np.clip(log_odds, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))

    def effective_size(self, calibration: pl.DataFrame) -> float:
        weights = self.weights(calibration)
        return float(weights.sum() ** 2 / (weights**2).sum())


def _design(axes: tuple[Axis, ...], spectra: pl.DataFrame) -> np.ndarray:
    ranks = 2 * points(axes, spectra) - 1
    return np.hstack([ranks, ranks**2, np.ones((spectra.height, 1))])


def find_shift(calibration: pl.DataFrame, new: pl.DataFrame) -> Shift:
    old, prefix = calibration.head(SAMPLE_SPECTRA), variable_column("")
    names = [c.removeprefix(prefix) for c in old.columns if c.startswith(prefix) and c in new]
    axes = tuple(Axis.of(name, old, most_values=1000) for name in names)
    shift = _compared(axes, old, new)
    if not shift.detected:
        return shift
    alone = sorted((_compared((axis,), old, new) for axis in axes), key=lambda each: -each.auc)
    # If no variable differs by itself, name the two that differ most.
    differing = [each for each in alone if each.detected] or alone[:2]
    return replace(shift, variables=tuple(each.axes[0].name for each in differing))


def _compared(axes: tuple[Axis, ...], old: pl.DataFrame, new: pl.DataFrame) -> Shift:
    design = np.vstack([_design(axes, old), _design(axes, new)])
    is_new = np.arange(len(design)) >= old.height
    coefficients = fit_logistic(design, is_new, ridge=1.0)
    log_odds = design @ coefficients
    separation = auc(log_odds[is_new], log_odds[~is_new])
    # Spectra of one molecule are one observation, and the fit itself gains about √parameters.
    independent = old["molecule"].n_unique() / old.height
    noise = auc_error(independent * old.height, independent * new.height)
    detected = separation > max(_NOTABLE_AUC, 0.5 + noise * (2 + len(coefficients) ** 0.5))
    return Shift(axes, coefficients, float(np.log(new.height / old.height)), separation, detected)
