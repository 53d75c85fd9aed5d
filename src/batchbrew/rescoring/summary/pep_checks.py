"""PEPs against errors that they were not fitted on."""

import numpy as np
import polars as pl

from batchbrew.rescoring.levels.confidence import qvalues_of
from batchbrew.rescoring.settings import Settings
from batchbrew.stats.hashing import uniform

_BANDS = 10
_FEWEST_TARGETS = 20
_HIGHEST_SHOWN = 1.2

Points = list[tuple[float, float]]


def pep_checks(psms: pl.DataFrame, settings: Settings) -> dict[str, Points]:
    """Mean PEP and observed error in each band of PEP, by the kind of evidence."""
    if settings.lower_is_better:
        psms = psms.with_columns(-pl.col("score"))
    psms = psms.sort("score")
    is_decoy, weight = psms["is_decoy"].to_numpy(), settings.decoy_weight
    # Halved by peptide: its matches are not independent, so they must stay in one half.
    in_first = uniform(psms["peptide_key"].to_numpy(), 0, "PEP check") < 0.5
    checks = {}
    if in_first.any() and not in_first.all():
        peps = np.where(in_first, _fitted_on(~in_first, psms), _fitted_on(in_first, psms))
        checks["held-out decoys"] = _bands(
            np.minimum(weight * peps, 1), ~is_decoy, weight * is_decoy
        )
    if "is_entrapment" in psms:
        is_trapped = psms["is_entrapment"].to_numpy() & ~is_decoy
        errors = is_trapped * (1 + 1 / settings.entrapment_ratio)
        checks["entrapment"] = _bands(psms["pep"].to_numpy(), ~is_decoy, errors)
    return checks


def _fitted_on(is_used: np.ndarray, rising: pl.DataFrame) -> np.ndarray:
    """For every row, the PEP of the next used row that scores at least as well."""
    used = rising.filter(is_used)
    places = np.searchsorted(used["score"].to_numpy(), rising["score"].to_numpy())
    return qvalues_of(used["score", "is_decoy"])["pep"].to_numpy().take(places, mode="clip")


def _bands(peps: np.ndarray, is_target: np.ndarray, errors: np.ndarray) -> Points:
    bands = np.minimum(_BANDS * peps, _BANDS - 1).astype(int)
    sums = (np.bincount(bands, values).tolist() for values in (is_target, peps * is_target, errors))
    return [
        (expected / n_targets, min(observed / n_targets, _HIGHEST_SHOWN))
        for n_targets, expected, observed in zip(*sums, strict=True)
        if n_targets >= _FEWEST_TARGETS
    ]
