"""q-values for top hits that hold whatever share of the truths is absent from the lists.

A new hit is compared with wrong hits of standards that list their truth, and with the hits of
standards whose truth is hidden. The two p-values are mixed by the estimated absent share.

A new hit's *place* is the number of standards' hits rated at least as high, so 0 is the best. Its
p-value depends on nothing else, and counts by place add up over partitions.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import polars as pl

from batchbrew.conformal.annotations.hits import N_RELATIVE
from batchbrew.conformal.lists.ranked import Ranker
from batchbrew.stats.grouping import count_below
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.logit import fit_logistic
from batchbrew.stats.quantiles import benjamini_hochberg

_FEWEST_TO_FIT = 20
MOST_HITS = 50_000
_RIDGE = 1.0
_MARGIN_IN_ERRORS = 0.5
_empty = partial(np.zeros, 0)


@dataclass(frozen=True)
class AbsentShare:
    estimate: float | None
    """None if the standards look the same with and without their truth."""
    assumed: float
    """What the q-values allow for. It errs high."""

    def mixed(self, if_listed: np.ndarray, if_absent: np.ndarray) -> np.ndarray:
        """Mix two p-values so that a share which is too high never lowers the result."""
        return if_listed + self.assumed * np.maximum(if_absent - if_listed, 0)


@dataclass(frozen=True)
class Annotator:
    """Rates top hits, and holds the rising ratings of the standards' hits."""

    weights: np.ndarray
    right: np.ndarray
    wrong: np.ndarray
    """Wrong although the truth was listed."""
    hidden: np.ndarray
    spectra_per_molecule: float
    """How many spectra the average spectrum's molecule has. That many count as one observation."""
    # These have one value for each of `wrong` or `hidden`. Older calibrations lack them.
    wrong_siblings: np.ndarray = field(default_factory=_empty)
    hidden_siblings: np.ndarray = field(default_factory=_empty)
    """For structures: how many spectra the hit's true molecule has."""
    wrong_as_structures: np.ndarray = field(default_factory=_empty)
    hidden_as_structures: np.ndarray = field(default_factory=_empty)
    """For formulas: how the top structure of the same list was rated."""

    @classmethod
    def of(
        cls,
        tuning: pl.DataFrame,
        hits: pl.DataFrame,
        ranker: Ranker,
        structures: "Annotator | None" = None,
    ) -> "Annotator":
        """Both tables are `calibration_hits` of one level, in the order of a seeded hash."""
        weights = _weights(tuning, ranker)
        hits = hits.with_columns(rating=weighted_sum(hits["features"].to_numpy().T, weights))
        # Every spectrum counts, as among the unknowns: molecules with many are often easier.
        listed, hidden = (
            hits.filter(is_hidden=side)
            .head(MOST_HITS)
            .with_columns(siblings=pl.len().over("molecule"))
            for side in (False, True)
        )
        parts = [
            part.sort("rating", maintain_order=True)
            for part in (listed.filter(top_correct=True), listed.filter(top_correct=False), hidden)
        ]
        right, wrong, absent = (part["rating"].to_numpy() for part in parts)
        per_hit = {}
        for name, part in zip(("wrong", "hidden"), parts[1:], strict=True):
            if structures:
                features = part["structure_features"].to_numpy().T
                per_hit[f"{name}_as_structures"] = weighted_sum(features, structures.weights)
            else:
                per_hit[f"{name}_siblings"] = part["siblings"].to_numpy().astype(float)
        sizes = np.unique(listed["molecule"].to_numpy(), return_counts=True)[1]
        per_molecule = max(float(sizes @ sizes / max(sizes.sum(), 1)), 1)
        return cls(weights, right, wrong, absent, per_molecule, **per_hit)

    @cached_property
    def _all_ratings(self) -> np.ndarray:
        return np.sort(np.concatenate([self.right, self.wrong, self.hidden]))

    def places(self, features: np.ndarray) -> np.ndarray:
        """For each new hit, how many of the standards' hits are rated at least as high."""
        return self._places(weighted_sum(features.T, self.weights))

    def _places(self, ratings: np.ndarray) -> np.ndarray:
        return len(self._all_ratings) - count_below(self._all_ratings, ratings)

    def counts(self, places: np.ndarray) -> np.ndarray:
        """How many hits each place has."""
        return np.bincount(places, minlength=len(self._all_ratings) + 1)

    def absent_share(self, counts: np.ndarray) -> AbsentShare:
        """Estimate it from the number of new hits at each place."""
        right, wrong, hidden = map(self._observations, (self.right, self.wrong, self.hidden))
        return _absent_share(counts / self.spectra_per_molecule, right + wrong, hidden)

    def pvalues(self, share: AbsentShare) -> np.ndarray:
        """For each place, the chance that a new hit is wrong and rated at least as high."""
        return self._pvalues(share, self.wrong, self.hidden)

    def pvalues_if_wrong(self, share: AbsentShare) -> np.ndarray:
        """The share of wrong hits that are rated at least as high, each molecule counting once."""

        def tail(ratings: np.ndarray, siblings: np.ndarray) -> np.ndarray:
            sizes = siblings if len(siblings) else np.full(len(ratings), self.spectra_per_molecule)
            counts = np.bincount(self._places(ratings), 1 / sizes, len(self._all_ratings) + 1)
            return (1 + np.cumsum(counts)) / (1 + counts.sum())

        # The last p-value is the chance of being wrong at all.
        wrong_if_listed = self.pvalues(AbsentShare(None, 0.0))[-1]
        if_listed = wrong_if_listed * tail(self.wrong, self.wrong_siblings)
        pvalues = share.mixed(if_listed, tail(self.hidden, self.hidden_siblings))
        return pvalues / pvalues[-1]

    def pvalues_of_rest(
        self, share: AbsentShare, structures: "Annotator", n_passing_places: int
    ) -> np.ndarray:
        """As `pvalues`, but a wrong formula counts only if its top structure does not pass."""

        def left(ratings: np.ndarray, as_structures: np.ndarray) -> np.ndarray:
            if not len(as_structures):  # an older calibration: counting all of them is safe
                return ratings
            return ratings[structures._places(as_structures) >= n_passing_places]

        wrong = left(self.wrong, self.wrong_as_structures)
        return self._pvalues(share, wrong, left(self.hidden, self.hidden_as_structures))

    def _pvalues(self, share: AbsentShare, wrong: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        def chance(errors: np.ndarray, *all_hits: np.ndarray) -> np.ndarray:
            total = sum((self._observations(hits).sum() for hits in all_hits), 1.0)
            return (1 + np.cumsum(self._observations(errors))) / total

        return share.mixed(chance(wrong, self.right, self.wrong), chance(hidden, self.hidden))

    def _observations(self, ratings: np.ndarray) -> np.ndarray:
        return self.counts(self._places(ratings)) / self.spectra_per_molecule


@dataclass(frozen=True)
class Placing:
    """All new hits of one level, counted by place. `pvalues` and `qvalues` are indexed by place."""

    annotator: Annotator
    counts: np.ndarray

    @cached_property
    def share(self) -> AbsentShare:
        return self.annotator.absent_share(self.counts)

    @cached_property
    def pvalues(self) -> np.ndarray:
        return self.annotator.pvalues(self.share)

    @property
    def wrong_share(self) -> float:
        """The estimated share of all new hits that are wrong."""
        return float(self.pvalues[-1])

    @cached_property
    def qvalues(self) -> np.ndarray:
        return benjamini_hochberg(self.pvalues, self.counts)


def _absent_share(new: np.ndarray, listed: np.ndarray, hidden: np.ndarray) -> AbsentShare:
    """The new hits are a mixture of hits with the truth listed and with it hidden.

    The share follows from where their mean lies between those two. Each argument counts hits by
    place.
    """
    if not new.any() or min(listed.sum(), hidden.sum()) < 2:
        return AbsentShare(None, 1.0)
    # Squaring stresses the strong hits, since weak ones look alike with or without the truth.
    squared_ranks = np.linspace(1, 0, len(new)) ** 2

    def mean_and_variance(counts: np.ndarray) -> tuple[float, float]:
        mean = np.average(squared_ranks, weights=counts)
        # 0.25 is the largest variance on [0, 1]. It keeps a few equal hits from looking exact.
        return mean, (counts @ (squared_ranks - mean) ** 2 + 0.25) / counts.sum() ** 2

    means, variances = np.transpose([mean_and_variance(c) for c in (new, listed, hidden)])
    gap = means[1] - means[2]
    if gap <= 2 * np.sqrt(variances[1] + variances[2]):
        return AbsentShare(None, 1.0)
    share = float(np.clip((means[1] - means[0]) / gap, 0, 1))
    error = np.sqrt(variances @ [1, (1 - share) ** 2, share**2]) / gap
    return AbsentShare(share, float(min(share + _MARGIN_IN_ERRORS * error, 1)))


def _weights(tuning: pl.DataFrame, ranker: Ranker) -> np.ndarray:
    """The features' weights in the log-odds that a hit is right.

    With too few hits to fit them, the rating is the log probability plus the weighted evidence.
    """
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
        # A negative weight would spot hidden truths by their shorter lists, which unknowns need
        # not have. Drop that feature and fit again.
        spread[weights[:N_RELATIVE].argmin()] = np.inf
