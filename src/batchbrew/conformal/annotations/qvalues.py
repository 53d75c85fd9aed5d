"""q-values for top hits that hold whatever share of the truths is absent from the lists.

A new hit is compared with wrong hits of standards that list their truth, and with the hits of
standards whose truth is hidden. The two p-values are mixed by the estimated absent share.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from batchbrew.conformal.annotations.hits import N_RELATIVE
from batchbrew.conformal.lists.ranked import Ranker
from batchbrew.stats.grouping import count_below
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.logit import fit_logistic
from batchbrew.stats.quantiles import benjamini_hochberg

_FEWEST_TO_FIT = 20
_MOST_HITS = 50_000
_RIDGE = 1.0
_MARGIN_IN_ERRORS = 0.5


@dataclass(frozen=True)
class AbsentShare:
    estimate: float | None
    """None if the standards look the same with and without their truth."""
    assumed: float
    """What the q-values allow for. It errs high."""


@dataclass(frozen=True)
class Annotator:
    """Rates top hits, and knows how the standards' hits were rated."""

    weights: np.ndarray
    right: np.ndarray
    wrong: np.ndarray
    """With the truth listed."""
    hidden: np.ndarray
    spectra_per_molecule: float
    """Of an average spectrum's molecule. That many hits count as one observation."""

    @classmethod
    def of(cls, tuning: pl.DataFrame, hits: pl.DataFrame, ranker: Ranker) -> "Annotator":
        """Both tables are `calibration_hits` of one level, in the order of a seeded hash."""
        weights = _weights(tuning, ranker)
        hits = hits.with_columns(rating=weighted_sum(hits["features"].to_numpy().T, weights))
        # Every spectrum counts, as among the unknowns: molecules with many are often easier.
        listed, hidden = (hits.filter(is_hidden=side).head(_MOST_HITS) for side in (False, True))
        parts = listed.filter(top_correct=True), listed.filter(top_correct=False), hidden
        right, wrong, absent = (np.sort(part["rating"].to_numpy()) for part in parts)
        sizes = np.unique(listed["molecule"].to_numpy(), return_counts=True)[1]
        return cls(
            weights, right, wrong, absent, max(float(sizes @ sizes / max(sizes.sum(), 1)), 1)
        )

    @cached_property
    def _steps(self) -> np.ndarray:
        return np.sort(np.concatenate([self.right, self.wrong, self.hidden]))

    def places(self, features: np.ndarray) -> np.ndarray:
        """How many of the standards' hits are rated at least as high. Nothing else matters."""
        return self._places(weighted_sum(features.T, self.weights))

    def _places(self, ratings: np.ndarray) -> np.ndarray:
        return len(self._steps) - count_below(self._steps, ratings)

    def counts(self, places: np.ndarray) -> np.ndarray:
        """These add up over partitions."""
        return np.bincount(places, minlength=len(self._steps) + 1)

    def qvalues(self, counts: np.ndarray) -> tuple[np.ndarray, AbsentShare]:
        """For each place, given how many new hits each has."""
        right, wrong, hidden = (
            self.counts(self._places(ratings)) / self.spectra_per_molecule
            for ratings in (self.right, self.wrong, self.hidden)
        )
        share = _absent_share(counts / self.spectra_per_molecule, right + wrong, hidden)
        if_listed = (1 + np.cumsum(wrong)) / (1 + right.sum() + wrong.sum())
        if_absent = (1 + np.cumsum(hidden)) / (1 + hidden.sum())
        # The share errs high, which must never lower a p-value.
        pvalues = if_listed + share.assumed * np.maximum(if_absent - if_listed, 0)
        return benjamini_hochberg(pvalues, counts), share


def _absent_share(new: np.ndarray, listed: np.ndarray, hidden: np.ndarray) -> AbsentShare:
    """Where the new hits' mean lies between the two others. Each argument counts by place."""
    if not new.any() or min(listed.sum(), hidden.sum()) < 2:
        return AbsentShare(None, 1.0)
    # Squared ranks, since weak hits look alike whether the truth is listed or not.
    worth = np.linspace(1, 0, len(new)) ** 2

    def mean_and_variance(counts: np.ndarray) -> tuple[float, float]:
        mean = np.average(worth, weights=counts)
        # One more observation of the widest spread keeps a few like hits from looking exact.
        return mean, (counts @ (worth - mean) ** 2 + 0.25) / counts.sum() ** 2

    means, variances = np.transpose([mean_and_variance(c) for c in (new, listed, hidden)])
    gap = means[1] - means[2]
    if gap <= 2 * np.sqrt(variances[1] + variances[2]):
        return AbsentShare(None, 1.0)
    share = float(np.clip((means[1] - means[0]) / gap, 0, 1))
    error = np.sqrt(variances @ [1, (1 - share) ** 2, share**2]) / gap
    return AbsentShare(share, float(min(share + _MARGIN_IN_ERRORS * error, 1)))


def _weights(tuning: pl.DataFrame, ranker: Ranker) -> np.ndarray:
    """Of the log-odds that a hit is right. Unfitted: its log share plus its weighted evidence."""
    if ranker.weights is None:
        return np.ones(1)
    features, is_right = tuning["features"].to_numpy(), tuning["top_correct"].to_numpy()
    if min(is_right.sum(), (~is_right).sum()) < _FEWEST_TO_FIT:
        return np.array([1, *[0] * (N_RELATIVE - 1), *ranker.weights])
    spread = features.std(axis=0)
    spread[spread <= 1e-12 * np.abs(features).max(axis=0)] = np.inf
    centred = features - features.mean(axis=0)
    while True:
        design = np.column_stack([centred / spread, np.ones(len(features))])
        weights = fit_logistic(design, is_right, _RIDGE)[:-1]
        if weights[:N_RELATIVE].min() >= 0:
            return weights / spread
        # Hiding shortens a list. Where lists have a fixed length, the fit must not learn that.
        spread[weights[:N_RELATIVE].argmin()] = np.inf
