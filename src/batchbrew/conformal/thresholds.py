"""Thresholds from the calibration spectra: per group, per neighbourhood, or reweighted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.groups import Axis, points
from batchbrew.conformal.settings import Settings
from batchbrew.conformal.shift import Shift
from batchbrew.engine.store import Store
from batchbrew.stats.quantiles import WeightedScores, conformal_rank, fewest_scores, kth_smallest
from batchbrew.stats.segments import all_distinct, count_distinct

TOO_FEW = "too few calibration spectra"
TRUTH_MISSING = "truth often missing"
_UNLIKE = "unlike the calibration spectra"
_QUERY_ROWS = 4096


@dataclass(frozen=True)
class Threshold:
    score: float | None
    """None returns whole lists, for the reason in `flag`."""
    flag: str | None
    n_spectra: int
    n_molecules: int


def group_threshold(spectra: pl.DataFrame, store: Store, settings: Settings) -> Threshold:
    counts = spectra.height, count_distinct(spectra["molecule"].to_numpy())
    alpha, probability = settings.alpha, settings.coverage_probability
    if counts[1] < fewest_scores(alpha, probability):
        return Threshold(None, TOO_FEW, *counts)
    if probability is not None:  # that bound needs independent scores
        spectra = one_per_molecule(spectra)
    rank = conformal_rank(spectra.height, alpha, probability)
    score = float(kth_smallest(spectra["score"].to_numpy(), rank))
    return (
        Threshold(None, TRUTH_MISSING, *counts)
        if score == np.inf
        else Threshold(score, None, *counts)
    )


def one_per_molecule(spectra: pl.DataFrame) -> pl.DataFrame:
    """Calibration spectra are in the order of a seeded hash, so the first is a fair draw."""
    if all_distinct(spectra["molecule"].to_numpy()):
        return spectra
    return spectra.filter(pl.col("molecule").is_first_distinct())


@dataclass(frozen=True)
class Thresholds:
    """Gives new spectra their thresholds."""

    settings: Settings
    of_groups: Sequence[Threshold]
    neighbors: "_Neighbors | None" = None
    shift: Shift | None = None
    weighted: Sequence[WeightedScores] = ()

    @classmethod
    def of(
        cls,
        of_groups: Sequence[Threshold],
        calibration: pl.DataFrame,
        settings: Settings,
        shift: Shift | None,
    ) -> "Thresholds":
        if TOO_FEW in (threshold.flag for threshold in of_groups):
            return cls(settings, of_groups)
        if settings.method == "neighbors":
            return cls(settings, of_groups, _Neighbors(calibration, settings))
        if shift is None:
            return cls(settings, of_groups)
        groups = [calibration]
        if settings.method == "cluster":
            groups = [calibration.filter(group=group) for group in range(len(of_groups))]
        weighted = [WeightedScores.of(g["score"].to_numpy(), shift.weights(g)) for g in groups]
        return cls(settings, of_groups, shift=shift, weighted=weighted)

    def for_spectra(
        self, spectra: pl.DataFrame, groups: np.ndarray
    ) -> tuple[np.ndarray, pl.Series]:
        """Each spectrum's threshold and, where that is infinite, the reason."""
        if self.neighbors is not None:
            scores = self.neighbors.thresholds(spectra)
            return scores, _flags([None, TRUTH_MISSING], np.isinf(scores).astype(int))
        places = groups if self.settings.method == "cluster" else np.zeros_like(groups)
        scores = np.array([np.inf if t.score is None else t.score for t in self.of_groups])[places]
        reasons = [threshold.flag for threshold in self.of_groups]
        if self.shift is None:
            return scores, _flags(reasons, places)
        weights, was_finite = self.shift.weights(spectra), np.isfinite(scores)
        for place, weighted in enumerate(self.weighted):
            rows = (places == place) & was_finite
            scores[rows] = weighted.thresholds(weights[rows], self.settings.alpha)
        is_unlike = was_finite & np.isinf(scores)
        return scores, _flags([*reasons, _UNLIKE], np.where(is_unlike, len(reasons), places))


def _flags(reasons: Sequence[str | None], places: np.ndarray) -> pl.Series:
    flags = pl.Series("flag", reasons, pl.String)
    return flags.gather(places) if any(reasons) else flags.new_from_index(0, len(places))


class _Neighbors:
    """The conformal threshold among each spectrum's nearest calibration spectra, by ranks."""

    def __init__(self, calibration: pl.DataFrame, settings: Settings) -> None:
        per_molecule = calibration.height / count_distinct(calibration["molecule"].to_numpy())
        self._k = min(round(2 * settings.group_size * per_molecule**0.5), calibration.height)
        self._rank, self._seed = conformal_rank(self._k, settings.alpha), settings.seed
        self._axes = [Axis.of(name, calibration) for name in settings.condition_on]
        self._scores, self._tree = calibration["score"].to_numpy(), None
        known = points(self._axes, calibration, self._seed)
        if len(self._axes) == 1 and self._axes[0].categories is None:
            order = np.argsort(known[:, 0], kind="stable")
            self._line, self._scores = known[order, 0], self._scores[order]
        else:
            from scipy.spatial import KDTree

            self._tree = KDTree(known)

    def thresholds(self, spectra: pl.DataFrame) -> np.ndarray:
        new, k = points(self._axes, spectra, self._seed), self._k
        if self._tree is not None:
            tree = self._tree
            return self._kth(new, lambda some: self._scores[tree.query(some, k)[1].reshape(-1, k)])
        # On a line the neighbours are a window, which many spectra share.
        firsts = np.clip(np.searchsorted(self._line, new[:, 0]) - k // 2, 0, len(self._line) - k)
        distinct, back = np.unique(firsts, return_inverse=True)
        windows = np.lib.stride_tricks.sliding_window_view(self._scores, k)
        return self._kth(distinct, windows.__getitem__)[back]

    def _kth(self, queries: np.ndarray, scores_near: Any) -> np.ndarray:
        chunks = np.split(queries, range(_QUERY_ROWS, len(queries), _QUERY_ROWS))
        return np.concatenate([kth_smallest(scores_near(chunk), self._rank) for chunk in chunks])
