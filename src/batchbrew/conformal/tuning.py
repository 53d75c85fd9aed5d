"""Fit the softmax weights and the RAPS terms, on spectra that set no threshold."""

from dataclasses import replace

import numpy as np

from batchbrew.conformal.describe import Described
from batchbrew.conformal.lists import Lists
from batchbrew.conformal.scorer import Scorer
from batchbrew.conformal.settings import Settings
from batchbrew.stats.logit import fit_conditional_logit
from batchbrew.stats.quantiles import conformal_rank, kth_smallest

_RIDGE = 0.1
_LARGEST_WEIGHT = 100.0
_PENALTIES = (0.001, 0.01, 0.1, 0.2, 0.5)


def tune(lists: Lists, settings: Settings, is_probability: bool, may_use_truth: bool) -> Scorer:
    scorer = Scorer(settings.nonconformity, settings.randomized, settings.seed)
    if not is_probability:
        scorer = replace(scorer, weights=tuple(_weights(lists, settings, may_use_truth).tolist()))
    if settings.nonconformity != "raps":
        return scorer
    return (
        _with_raps_terms(lists, scorer, settings.alpha)
        if may_use_truth
        else replace(scorer, penalty=0.01, free_ranks=1)
    )


def _weights(lists: Lists, settings: Settings, may_use_truth: bool) -> np.ndarray:
    signs = np.ones(len(lists.evidence))
    signs[0] = settings.sign
    if settings.temperature is not None:
        return signs / settings.temperature
    features = np.column_stack(lists.evidence)
    means = np.add.reduceat(features, lists.starts) / lists.lengths[:, None]
    features = features - np.repeat(means, lists.lengths, axis=0)
    spread = np.sqrt((features**2).mean(axis=0))
    spread[spread <= 1e-12 * np.abs(means).max(axis=0)] = np.inf  # constant within every list
    if not (may_use_truth and len(lists.correct_cells)):
        return signs / spread
    owners = lists.correct_spectra
    n_correct = np.bincount(owners, minlength=len(lists.keys))
    targets = np.zeros(len(features))
    targets[lists.correct_cells] = 1 / n_correct[owners]
    rows, lengths = np.repeat(n_correct > 0, lists.lengths), lists.lengths[n_correct > 0]
    weights = fit_conditional_logit(
        features[rows] / spread, np.cumsum(lengths) - lengths, targets[rows], _RIDGE
    )
    return weights / max(np.abs(weights).max() / _LARGEST_WEIGHT, 1) / spread


def _with_raps_terms(lists: Lists, scorer: Scorer, alpha: float) -> Scorer:
    """Ranks that hold 1 - α of the truths are free. The penalty gives the smallest sets."""
    described = Described(lists, scorer, ())
    ranks = described.rank_truths()
    free = int(np.quantile(ranks[ranks > 0], 1 - alpha, method="higher")) if ranks.any() else 1

    def total_size(trial: Scorer) -> int:
        blocks = [
            (p, described.true_probability[b.spectra], lists.keys[b.spectra])
            for b, p in described.blocks
        ]
        scores = np.concatenate([trial.scores_of(*block) for block in blocks])
        threshold = kth_smallest(scores, conformal_rank(len(scores), alpha))
        return sum(
            int(np.count_nonzero(p >= trial.cutoffs(p, np.full(len(p), threshold), keys)[:, None]))
            for p, _, keys in blocks
        )

    return min((replace(scorer, penalty=p, free_ranks=free) for p in _PENALTIES), key=total_size)
