"""The conformal threshold among each spectrum's nearest calibration spectra, by ranks."""

from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.settings import Settings
from batchbrew.conformal.thresholds.groups import Axis, points
from batchbrew.stats.quantiles import conformal_rank, kth_smallest
from batchbrew.stats.segments import count_distinct

_QUERY_ROWS = 4096


class Neighbors:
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
