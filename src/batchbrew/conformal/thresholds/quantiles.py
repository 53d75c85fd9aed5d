"""Thresholds from the calibration spectra: per group, per neighbourhood, or reweighted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.conformal.settings import Settings
from batchbrew.conformal.thresholds.neighbors import Neighbors
from batchbrew.conformal.thresholds.shift import Shift
from batchbrew.engine.store import Store
from batchbrew.stats.quantiles import WeightedScores, conformal_rank, fewest_scores, kth_smallest
from batchbrew.stats.segments import count_distinct

TOO_FEW = "too few calibration spectra"
_TRUTH_MISSING = "truth often missing"
"""Only calibrations of format version 1 have infinite scores, for truths that were not listed."""
_UNLIKE = "unlike the calibration spectra"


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
    if probability is not None:
        # That bound needs independent scores, so take one a molecule. They are in random order.
        spectra = spectra.filter(pl.col("molecule").is_first_distinct())
    rank = conformal_rank(spectra.height, alpha, probability)
    return Threshold(float(kth_smallest(spectra["score"].to_numpy(), rank)), None, *counts)


def clusters_of(spectra: pl.DataFrame, n_groups: int, settings: Settings) -> list[pl.DataFrame]:
    """The calibration spectra behind each threshold."""
    if settings.method != "cluster":
        return [spectra]
    members = spectra.partition_by("group", as_dict=True)
    return [members.get((group,), spectra.clear()) for group in range(n_groups)]


class Thresholds:
    """Gives new spectra their thresholds."""

    def __init__(
        self,
        of_groups: Sequence[Threshold],
        known: pl.DataFrame,
        settings: Settings,
        shift: Shift | None,
    ) -> None:
        self.settings, self.of_groups, self.shift = settings, of_groups, shift
        is_local = settings.method == "neighbors" and of_groups[0].flag != TOO_FEW
        self.neighbors = Neighbors(known, settings) if is_local else None
        self.weighted = (
            [
                WeightedScores.of(cluster["score"].to_numpy(), shift.weights(cluster))
                for cluster in clusters_of(known, len(of_groups), settings)
            ]
            if shift
            else []
        )

    def for_spectra(
        self, spectra: pl.DataFrame, groups: np.ndarray
    ) -> tuple[np.ndarray, pl.Series]:
        """Each spectrum's threshold and, where that is infinite, the reason."""
        if self.neighbors is not None:
            scores = self.neighbors.thresholds(spectra)
            return scores, _flags([None, _TRUTH_MISSING], np.isinf(scores).astype(int))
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
