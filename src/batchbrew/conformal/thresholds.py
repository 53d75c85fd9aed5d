"""Thresholds from the calibration spectra: per group, per neighbourhood, or reweighted."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.conformal.groups import Axis, points
from batchbrew.conformal.settings import Settings
from batchbrew.engine.store import Store
from batchbrew.stats.quantiles import conformal_rank, fewest_scores, kth_smallest

TOO_FEW = "too few calibration spectra"
TRUTH_MISSING = "truth often missing"
_QUERY_ROWS = 4096


@dataclass(frozen=True)
class Threshold:
    score: float | None
    """None returns whole lists, for the reason in `flag`."""
    flag: str | None
    n_spectra: int
    n_molecules: int


def group_threshold(spectra: pl.DataFrame, store: Store, settings: Settings) -> Threshold:
    n_spectra, n_molecules = spectra.height, spectra["molecule"].n_unique()
    alpha, probability = settings.alpha, settings.coverage_probability
    if n_molecules < fewest_scores(alpha, probability):
        return Threshold(None, TOO_FEW, n_spectra, n_molecules)
    if probability is not None:  # that bound needs independent scores
        spectra = one_per_molecule(spectra)
    score = float(
        kth_smallest(
            spectra["score"].to_numpy(), conformal_rank(spectra.height, alpha, probability)
        )
    )
    if score == np.inf:
        return Threshold(None, TRUTH_MISSING, n_spectra, n_molecules)
    return Threshold(score, None, n_spectra, n_molecules)


def one_per_molecule(spectra: pl.DataFrame) -> pl.DataFrame:
    """Calibration spectra are in the order of a seeded hash, so the first is a fair draw."""
    return spectra.filter(pl.col("molecule").is_first_distinct())


def neighbor_thresholds(
    calibration: pl.DataFrame, spectra: pl.DataFrame, settings: Settings
) -> np.ndarray:
    """The conformal threshold among each spectrum's nearest calibration spectra, by ranks."""
    per_molecule = calibration.height / calibration["molecule"].n_unique()
    k = min(round(2 * settings.group_size * per_molecule**0.5), calibration.height)
    rank, scores = conformal_rank(k, settings.alpha), calibration["score"].to_numpy()
    axes = [Axis.of(name, calibration) for name in settings.condition_on]
    known, new = (points(axes, table, settings.seed) for table in (calibration, spectra))
    if len(axes) == 1 and axes[0].categories is None:
        order = np.argsort(known[:, 0], kind="stable")
        firsts = np.clip(np.searchsorted(known[order, 0], new[:, 0]) - k // 2, 0, len(order) - k)
        new, back = np.unique(firsts, return_inverse=True)
        windows = np.lib.stride_tricks.sliding_window_view(scores[order], k)

        def scores_near(queries: np.ndarray) -> np.ndarray:
            return windows[queries]
    else:
        from scipy.spatial import KDTree

        tree, back = KDTree(known), np.arange(len(new))

        def scores_near(queries: np.ndarray) -> np.ndarray:
            return scores[tree.query(queries, k)[1].reshape(len(queries), k)]

    chunks = (new[first : first + _QUERY_ROWS] for first in range(0, len(new), _QUERY_ROWS))
    return np.concatenate([kth_smallest(scores_near(chunk), rank) for chunk in chunks])[back]
