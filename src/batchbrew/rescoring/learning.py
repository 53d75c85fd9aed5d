"""Semi-supervised training of one fold (Käll et al. 2007, doi 10.1038/nmeth1113)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from batchbrew.rescoring.model import Fold
from batchbrew.rescoring.settings import Training
from batchbrew.stats.linear import fit_lda, fit_svm
from batchbrew.stats.qvalues import fdr_cut

_LOOSER_FDRS = (0.02, 0.05, 0.1, 0.2, 0.4)
_COSTS = [(positive, positive * ratio) for positive in (0.1, 1.0, 10.0) for ratio in (1, 3, 10)]
_TUNING_ROWS = 20_000
_STABLE_SHARE = 0.002


class Yield(NamedTuple):
    """What a score passes at the strictest training FDR at which it passes anything.

    A larger tuple is a better score.
    """

    strictness: float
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

    def yield_of(self, scores: np.ndarray) -> Yield:
        return self._yield(np.sort(scores[: self.n_targets]), np.sort(scores[self.n_targets :]))

    def best_feature(self, columns: np.ndarray) -> tuple[np.ndarray, Yield]:
        """A one-hot direction for the feature and sign that pass the most targets."""
        yields = []
        for values in columns:
            targets, decoys = np.sort(values[: self.n_targets]), np.sort(values[self.n_targets :])
            yields += [self._yield(targets, decoys), self._yield(-targets[::-1], -decoys[::-1])]
        best = max(range(len(yields)), key=lambda place: yields[place][:2])
        direction = np.zeros(len(columns))
        direction[best // 2] = -1 if best % 2 else 1
        return direction, yields[best]

    def _yield(self, targets: np.ndarray, decoys: np.ndarray) -> Yield:
        for fdr in (self.train_fdr, *(fdr for fdr in _LOOSER_FDRS if fdr > self.train_fdr)):
            cut = fdr_cut(targets, decoys, fdr)
            if cut.n_targets:
                return Yield(-fdr, cut.n_targets, cut.score)
        return Yield(-1.0, 0, np.inf)


@dataclass(frozen=True)
class TrainedFold:
    """A fold's model, and where it puts its own training rows."""

    fold: Fold
    final: Yield
    loosest_fdr: float
    is_single_feature: bool
    decoy_median: float
    decoy_spread: float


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
    columns: np.ndarray,
    n_targets: int,
    inner_half: np.ndarray,
    default_direction: np.ndarray | None,
    training: Training,
) -> TrainedFold:
    """`columns` is features × rows with targets first, and is standardised in place."""
    labels = Labels(n_targets, training.train_fdr)
    mean, scale = standardise(columns)
    features = np.ones((columns.shape[1], len(columns) + 1), np.float32)
    features[:, :-1] = columns.T

    def scores_of(weights: np.ndarray) -> np.ndarray:
        return features @ weights.astype(np.float32)

    direction, single = labels.best_feature(columns)
    best_feature = start = np.append(direction, 0)
    if default_direction is not None:
        suggested = np.append(default_direction * scale, 0)
        if labels.yield_of(scores_of(suggested))[:2] > single[:2]:
            start = suggested
    weights, n_iterations, loosest = best_feature, 0, single.fdr
    if 0 < n_targets < len(features):
        if training.model == "lda":
            weights = fit_lda(features, np.arange(len(features)) < n_targets)
            n_iterations, loosest = 1, training.train_fdr
        else:
            weights, n_iterations, loosest = _refine(features, labels, inner_half, start, training)
    final = labels.yield_of(scores_of(weights))
    if final[:2] < single[:2] or not np.any(weights[:-1]):
        weights, final = best_feature, single
    decoys = scores_of(weights)[n_targets:].astype(float)
    median, spread = (np.median(decoys), decoys.std()) if len(decoys) else (0.0, 1.0)
    fold = Fold(mean, scale, weights[:-1], float(weights[-1]), n_iterations)
    is_single = np.array_equal(weights, best_feature)
    return TrainedFold(fold, final, loosest, is_single, float(median), float(spread) or 1.0)


def _refine(
    features: np.ndarray,
    labels: Labels,
    inner_half: np.ndarray,
    start: np.ndarray,
    training: Training,
) -> tuple[np.ndarray, int, float]:
    is_target = np.arange(len(features)) < labels.n_targets
    signs = np.where(is_target, 1, -1).astype(np.float32)
    weights, rounds, loosest = start, 0, training.train_fdr
    positives = np.zeros(len(features), bool)
    while rounds < training.max_iter:
        scores = features @ weights.astype(np.float32)
        passed = labels.yield_of(scores)
        loosest = max(loosest, passed.fdr)
        earlier, positives = positives, is_target & (scores >= passed.cut)
        if np.count_nonzero(positives != earlier) <= _STABLE_SHARE * passed.n_targets:
            break
        if not passed.n_targets:
            break
        if not rounds:
            class_costs, weights = _tune_costs(features, signs, positives, inner_half, passed.fdr)
        weights = fit_svm(features, signs, _row_costs(signs, positives, class_costs), weights)
        rounds += 1
    return weights, rounds, loosest


def _row_costs(signs: np.ndarray, positives: np.ndarray, costs: tuple[float, float]) -> np.ndarray:
    return positives * np.float32(costs[0]) + (signs < 0) * np.float32(costs[1])


def _tune_costs(
    features: np.ndarray,
    signs: np.ndarray,
    positives: np.ndarray,
    inner_half: np.ndarray,
    fdr: float,
) -> tuple[tuple[float, float], np.ndarray]:
    """The class costs whose model, fitted on either half of the peptides, passes most in the other.

    The rows are in hash order, so every n-th is a fair sample.
    """
    stride = max(min(len(features) // _TUNING_ROWS, np.count_nonzero(positives) // 1000), 1)
    halves = [np.flatnonzero(inner_half == side)[::stride] for side in (True, False)]
    passed = np.zeros(len(_COSTS))
    fitted = np.zeros((len(_COSTS), features.shape[1]))
    for train, test in (halves, halves[::-1]):
        rows, row_signs, held_out = features[train], signs[train], features[test]
        n_targets = np.count_nonzero(signs[test] > 0)
        weights = None
        for place, costs in enumerate(_COSTS):
            weights = fit_svm(
                rows, row_signs, _row_costs(row_signs, positives[train], costs), weights
            )
            scores = held_out @ weights.astype(np.float32)
            targets, decoys = np.sort(scores[:n_targets]), np.sort(scores[n_targets:])
            # Several cuts, since the count at one is too noisy to choose by.
            passed[place] += sum(fdr_cut(targets, decoys, fdr * k).n_targets for k in (1, 2, 3))
            fitted[place] += weights / 2
    best = int(passed.argmax())
    return _COSTS[best], fitted[best]


def on_one_scale(trained: list[TrainedFold], train_fdr: float) -> tuple[Fold, ...]:
    """The FDR cut at 0 and the median decoy at -1, or else decoys at mean 0 and spread 1."""
    has_cuts = all(
        t.final.fdr == train_fdr and t.final.cut - t.decoy_median > t.decoy_spread for t in trained
    )
    return tuple(
        replace(t.fold, zero=t.final.cut, unit=t.final.cut - t.decoy_median)
        if has_cuts
        else replace(t.fold, zero=t.decoy_median, unit=t.decoy_spread)
        for t in trained
    )
