"""Semi-supervised training of one fold (Käll et al. 2007, doi 10.1038/nmeth1113)."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from batchbrew.rescoring.settings import Training
from batchbrew.rescoring.training.model import Fold
from batchbrew.stats.linear import fit_lda, fit_svm
from batchbrew.stats.qvalues import fdr_cut

ByLabel = tuple[np.ndarray, np.ndarray]
_LOOSER_FDRS = (0.02, 0.05, 0.1, 0.2, 0.4)
_STABLE_SHARE = 0.002
_FEWEST_TOP_DECOYS = 10
_COST_SCALE = 0.022
_DECOY_COST = 1.5
_COST_RANGE = (0.02, 0.3)


class Yield(NamedTuple):
    """The targets that a score passes, at the strictest training FDR at which it passes any.

    Scores are compared by the first two fields, and larger is better.
    """

    strictness: float
    """Minus the FDR."""
    n_targets: int
    cut: float

    @property
    def fdr(self) -> float:
        return -self.strictness


@dataclass(frozen=True)
class Labels:
    """Rows ordered with all targets first, so that either class is a slice."""

    n_targets: int
    train_fdr: float
    spectra: np.ndarray | None = None
    """Each row's spectrum, numbered from 0. None if no matches compete."""

    def winning(self, scores: np.ndarray) -> np.ndarray:
        """The scores, with those of a spectrum's losing matches at minus infinity."""
        if self.spectra is None:
            return scores
        best = np.full(self._n_spectra, -np.inf, scores.dtype)
        np.maximum.at(best, self.spectra, scores)
        return np.where(scores == best[self.spectra], scores, -np.inf)

    def by_label(self, scores: np.ndarray) -> ByLabel:
        """The winning targets' and decoys' scores. In a tie between them, both win."""
        targets, decoys = np.split(scores, [self.n_targets])
        if self.spectra is not None:
            best = np.full((2, self._n_spectra), -np.inf, scores.dtype)
            np.maximum.at(best[0], self.spectra[: self.n_targets], targets)
            np.maximum.at(best[1], self.spectra[self.n_targets :], decoys)
            targets, decoys = (
                own[(own >= other) & (own > -np.inf)] for own, other in (best, best[::-1])
            )
        return targets, decoys

    @cached_property
    def _n_spectra(self) -> int:
        return 0 if self.spectra is None else self.spectra.max(initial=0) + 1

    def yield_of(self, scores: np.ndarray) -> Yield:
        return self._best(partial(list, [self.by_label(scores)]))[1]

    def best_feature(self, columns: np.ndarray) -> tuple[np.ndarray, Yield]:
        """A one-hot direction for the feature and sign that pass the most targets."""
        best, passed = self._best(partial(self._both_ways, columns))
        direction = np.zeros(len(columns))
        direction[best // 2] = -1 if best % 2 else 1
        return direction, passed

    def _both_ways(self, columns: np.ndarray) -> Iterator[ByLabel]:
        """Each feature with either sign. Lazily, as they add up to twice the sample."""
        for values in columns:
            yield self.by_label(values)
            yield self.by_label(-values)

    def _best(self, scorings: Callable[[], Iterable[ByLabel]]) -> tuple[int, Yield]:
        for fdr in (self.train_fdr, *(fdr for fdr in _LOOSER_FDRS if fdr > self.train_fdr)):
            cuts = [fdr_cut(targets, decoys, fdr) for targets, decoys in scorings()]
            best = max(range(len(cuts)), key=lambda place: cuts[place].n_targets)
            if cuts[best].n_targets:
                return best, Yield(-fdr, cuts[best].n_targets, cuts[best].score)
        return 0, Yield(-1.0, 0, np.inf)


@dataclass(frozen=True)
class TrainedFold:
    """A fold's model, and how it scores its own training rows."""

    fold: Fold
    final: Yield
    loosest_fdr: float
    decoy_median: float
    decoy_spread: float
    """From the median decoy to the mean of the best tenth of the winning decoys."""


def standardise(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardise features × rows in place, and return each mean and scale."""
    mean, scale = np.zeros(len(columns)), np.ones(len(columns))
    for place, values in enumerate(columns if columns.size else ()):
        centred = values.astype(float)
        mean[place] = centred.mean()
        centred -= mean[place]
        scale[place] = np.sqrt(centred @ centred / len(centred)) or 1
        np.multiply(centred, 1 / scale[place], out=values, casting="same_kind")
    return mean, scale


def train_fold(
    columns: np.ndarray, labels: Labels, direction: np.ndarray, training: Training | None
) -> TrainedFold:
    """`columns` is features × rows, with ones as the last feature. It is standardised in place.

    If `training` is None or gains nothing, the fold scores by the starting `direction`.
    """
    n_targets, n_rows = labels.n_targets, columns.shape[1]
    mean, scale = standardise(columns[:-1])

    def scores_of(weights: np.ndarray) -> np.ndarray:
        return weights.astype(np.float32) @ columns

    start = np.append(direction * scale, 0)
    weights = start = start / (np.abs(start).max() or 1)
    final = first = labels.yield_of(scores_of(start))
    n_iterations, loosest = 0, first.fdr
    if training is not None and 0 < n_targets < n_rows:
        if training.model == "lda":
            learned = fit_lda(columns, np.arange(n_rows) < n_targets)
            n_iterations, loosest = 1, training.train_fdr
        else:
            learned, n_iterations, loosest = _refine(columns, labels, start, first, training)
        if (passed := labels.yield_of(scores_of(learned)))[:2] >= first[:2] and learned[:-1].any():
            weights, final = learned, passed
    scores = scores_of(weights).astype(float)
    median, spread, winning = 0.0, 0.0, np.sort(labels.by_label(scores)[1])
    if len(winning):
        median = np.median(scores[n_targets:])
        spread = winning[-max(len(winning) // 10, _FEWEST_TOP_DECOYS) :].mean() - median
    if spread <= 0 < n_rows:
        spread = scores.std()
    fold = Fold(mean, scale, weights[:-1], float(weights[-1]), n_iterations)
    return TrainedFold(fold, final, loosest, float(median), float(spread) or 1.0)


def _refine(
    columns: np.ndarray, labels: Labels, start: np.ndarray, first: Yield, training: Training
) -> tuple[np.ndarray, int, float]:
    """Refit the SVM until the positives settle. Gives weights, rounds and the loosest FDR used."""
    is_target = np.arange(columns.shape[1]) < labels.n_targets
    signs = np.where(is_target, 1, -1).astype(np.float32)
    # Few positives for each feature call for more regularisation. Tuning it only adds luck.
    cost = np.float32(np.clip(_COST_SCALE * (first.n_targets / len(columns)) ** 0.5, *_COST_RANGE))
    decoy_costs = ~is_target * np.float32(_DECOY_COST * cost)
    weights, rounds, loosest = start, 0, training.train_fdr
    positives = np.zeros_like(is_target)
    while rounds < training.max_iter:
        scores = weights.astype(np.float32) @ columns
        passed = labels.yield_of(scores) if rounds else first
        loosest = max(loosest, passed.fdr)
        earlier, positives = positives, is_target & (labels.winning(scores) >= passed.cut)
        if np.count_nonzero(positives != earlier) <= _STABLE_SHARE * passed.n_targets:
            break
        if not passed.n_targets:
            break
        weights = fit_svm(columns, signs, positives * cost + decoy_costs, weights)
        rounds += 1
    return weights, rounds, loosest


def have_cuts(trained: Sequence[TrainedFold], train_fdr: float) -> bool:
    """Whether most folds have an FDR cut clearly above their median decoy."""
    return _usual_cut(trained, train_fdr) > 0.5


def on_one_scale(trained: Sequence[TrainedFold], train_fdr: float) -> tuple[Fold, ...]:
    """Scale every fold so that its median decoy is at -1 and the FDR cut, if any, is near 0.

    A fold's own cut rests on a few decoys, and is too noisy to scale it by.
    """
    cut = _usual_cut(trained, train_fdr) if have_cuts(trained, train_fdr) else 1
    return tuple(
        replace(t.fold, zero=t.decoy_median + cut * t.decoy_spread, unit=cut * t.decoy_spread)
        for t in trained
    )


def _usual_cut(trained: Sequence[TrainedFold], train_fdr: float) -> float:
    """The folds' median FDR cut, in units of `decoy_spread` above the median decoy."""
    cuts = [
        (t.final.cut - t.decoy_median) / t.decoy_spread if t.final.fdr == train_fdr else 0
        for t in trained
    ]
    return sorted(cuts)[(len(cuts) - 1) // 2]
