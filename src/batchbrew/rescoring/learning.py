"""Semi-supervised training of one fold (Käll et al. 2007, doi 10.1038/nmeth1113)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchbrew.rescoring.model import Fold
from batchbrew.rescoring.settings import Training
from batchbrew.stats.linear import fit_lda, fit_svm
from batchbrew.stats.qvalues import fdr_cut

_LOOSER_FDRS = (0.02, 0.05, 0.1, 0.2, 0.4)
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
    spectra: np.ndarray | None = None
    """Each row's spectrum as a small number, where matches compete."""

    def winning(self, scores: np.ndarray) -> np.ndarray:
        """The scores, with those of a spectrum's losing matches at minus infinity."""
        if self.spectra is None:
            return scores
        best = np.full(self._n_spectra, -np.inf, scores.dtype)
        np.maximum.at(best, self.spectra, scores)
        return np.where(scores == best[self.spectra], scores, -np.inf)

    def ranked(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The winning targets' and decoys' scores, rising. In a tie between them, both win."""
        targets, decoys = np.split(scores, [self.n_targets])
        if self.spectra is not None:
            best = np.full((2, self._n_spectra), -np.inf, scores.dtype)
            np.maximum.at(best[0], self.spectra[: self.n_targets], targets)
            np.maximum.at(best[1], self.spectra[self.n_targets :], decoys)
            targets, decoys = (
                own[(own >= other) & (own > -np.inf)] for own, other in (best, best[::-1])
            )
        return np.sort(targets), np.sort(decoys)

    @cached_property
    def _n_spectra(self) -> int:
        return 0 if self.spectra is None else self.spectra.max(initial=0) + 1

    def yield_of(self, scores: np.ndarray) -> Yield:
        return self._best([self.ranked(scores)])[1]

    def subset(self, rows: np.ndarray) -> "Labels":
        spectra = None if self.spectra is None else self.spectra[rows]
        return Labels(int(np.count_nonzero(rows < self.n_targets)), self.train_fdr, spectra)

    def best_feature(self, columns: np.ndarray) -> tuple[np.ndarray, Yield]:
        """A one-hot direction for the feature and sign that pass the most targets."""
        rankings = []
        for values in columns:
            targets, decoys = self.ranked(values)
            negated = (
                (-targets[::-1], -decoys[::-1]) if self.spectra is None else self.ranked(-values)
            )
            rankings += [(targets, decoys), negated]
        best, passed = self._best(rankings)
        direction = np.zeros(len(columns))
        direction[best // 2] = -1 if best % 2 else 1
        return direction, passed

    def _best(self, rankings: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[int, Yield]:
        for fdr in (self.train_fdr, *(fdr for fdr in _LOOSER_FDRS if fdr > self.train_fdr)):
            cuts = [fdr_cut(targets, decoys, fdr) for targets, decoys in rankings]
            best = max(range(len(cuts)), key=lambda place: cuts[place].n_targets)
            if cuts[best].n_targets:
                return best, Yield(-fdr, cuts[best].n_targets, cuts[best].score)
        return 0, Yield(-1.0, 0, np.inf)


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
    labels: Labels,
    inner_half: np.ndarray,
    default_direction: np.ndarray | None,
    training: Training,
) -> TrainedFold:
    """`columns` is features and then ones × rows, targets first. It is standardised in place."""
    n_targets, n_rows = labels.n_targets, columns.shape[1]
    mean, scale = standardise(columns[:-1])

    def scores_of(weights: np.ndarray) -> np.ndarray:
        return weights.astype(np.float32) @ columns

    direction, single = labels.best_feature(columns[:-1])
    best_feature = start = np.append(direction, 0)
    if default_direction is not None:
        suggested = np.append(default_direction * scale, 0)
        if labels.yield_of(scores_of(suggested))[:2] > single[:2]:
            start = suggested
    weights, n_iterations, loosest = best_feature, 0, single.fdr
    if 0 < n_targets < n_rows:
        if training.model == "lda":
            weights = fit_lda(columns, np.arange(n_rows) < n_targets)
            n_iterations, loosest = 1, training.train_fdr
        else:
            weights, n_iterations, loosest = _refine(columns, labels, inner_half, start, training)
    final = labels.yield_of(scores_of(weights))
    if final[:2] < single[:2] or not np.any(weights[:-1]):
        weights, final = best_feature, single
    decoys = scores_of(weights)[n_targets:].astype(float)
    median, spread = (np.median(decoys), decoys.std()) if len(decoys) else (0.0, 1.0)
    fold = Fold(mean, scale, weights[:-1], float(weights[-1]), n_iterations)
    is_single = np.array_equal(weights, best_feature)
    return TrainedFold(fold, final, loosest, is_single, float(median), float(spread) or 1.0)


def _refine(
    columns: np.ndarray,
    labels: Labels,
    inner_half: np.ndarray,
    start: np.ndarray,
    training: Training,
) -> tuple[np.ndarray, int, float]:
    is_target = np.arange(columns.shape[1]) < labels.n_targets
    signs = np.where(is_target, 1, -1).astype(np.float32)
    weights, rounds, loosest = start, 0, training.train_fdr
    positives = np.zeros_like(is_target)
    while rounds < training.max_iter:
        scores = weights.astype(np.float32) @ columns
        passed = labels.yield_of(scores)
        loosest = max(loosest, passed.fdr)
        earlier, positives = positives, is_target & (labels.winning(scores) >= passed.cut)
        if np.count_nonzero(positives != earlier) <= _STABLE_SHARE * passed.n_targets:
            break
        if not passed.n_targets:
            break
        if not rounds:
            class_costs, weights = _tune_costs(
                columns, labels, signs, positives, inner_half, passed.fdr, training.class_costs
            )
        weights = fit_svm(columns, signs, _row_costs(signs, positives, class_costs), weights)
        rounds += 1
    return weights, rounds, loosest


def _row_costs(signs: np.ndarray, positives: np.ndarray, costs: tuple[float, float]) -> np.ndarray:
    return positives * np.float32(costs[0]) + (signs < 0) * np.float32(costs[1])


def _tune_costs(
    columns: np.ndarray,
    labels: Labels,
    signs: np.ndarray,
    positives: np.ndarray,
    inner_half: np.ndarray,
    fdr: float,
    choices: Sequence[tuple[float, float]],
) -> tuple[tuple[float, float], np.ndarray]:
    """The class costs whose model, fitted on either half of the peptides, passes most in the other.

    Spectra are in hash order, so every n-th is a fair sample.
    """
    stride = max(min(len(signs) // _TUNING_ROWS, int(positives.sum()) // 1000), 1)
    spectra = np.arange(len(signs)) if labels.spectra is None else labels.spectra
    is_drawn = spectra % stride == 0
    halves = [np.flatnonzero(is_drawn & (inner_half == side)) for side in (True, False)]
    passed = np.zeros(len(choices))
    fitted = np.zeros((len(choices), len(columns)))
    parts = [(rows, columns.take(rows, axis=1)) for rows in halves]
    for (train, rows), (test, held_out) in (parts, parts[::-1]):
        row_signs, test_labels = signs[train], labels.subset(test)
        weights = None
        for place, costs in enumerate(choices):
            weights = fit_svm(
                rows, row_signs, _row_costs(row_signs, positives[train], costs), weights
            )
            targets, decoys = test_labels.ranked(weights.astype(np.float32) @ held_out)
            # Several cuts, since the count at one is too noisy to choose by.
            passed[place] += sum(fdr_cut(targets, decoys, fdr * k).n_targets for k in (1, 2, 3))
            fitted[place] += weights / 2
    best = int(passed.argmax())
    return choices[best], fitted[best]


def have_cuts(trained: Sequence[TrainedFold], train_fdr: float) -> bool:
    """Whether every fold has an FDR cut clearly above its median decoy."""
    return all(
        t.final.fdr == train_fdr and t.final.cut - t.decoy_median > t.decoy_spread for t in trained
    )


def on_one_scale(trained: Sequence[TrainedFold], train_fdr: float) -> tuple[Fold, ...]:
    """The FDR cut at 0 and the median decoy at -1, or else decoys at median 0 and spread 1."""
    if have_cuts(trained, train_fdr):
        return tuple(
            replace(t.fold, zero=t.final.cut, unit=t.final.cut - t.decoy_median) for t in trained
        )
    return tuple(replace(t.fold, zero=t.decoy_median, unit=t.decoy_spread) for t in trained)
