"""A flexible classifier of all targets against decoys, on top of a fold's linear score."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from batchbrew.rescoring.training.folds import Labels
from batchbrew.rescoring.training.model import Fold
from batchbrew.stats.qvalues import fdr_cut
from batchbrew.stats.trees import trees_of


@dataclass(frozen=True)
class Boosted:
    fold: Fold
    passed: int
    passed_linear: int
    """The targets that the boosted and the linear score pass on held-out training rows.

    Where the two cannot be compared, 0 and 1 keep the linear score, and 1 and 0 replace it.
    """


def boost_fold(
    fold: Fold,
    features: np.ndarray,
    labels: Labels,
    inner_half: np.ndarray,
    seed: int,
    estimator: Any,
    checks: bool,
) -> Boosted:
    """`features` come from `fold.extended`. `estimator` is the caller's, or None for boosted trees.

    `checks` also compares trees and linear score, fitting on each `inner_half` to score the other.
    """
    linear = features[-2]
    is_target = np.arange(len(linear)) < labels.n_targets
    rows = np.arange(len(linear))
    if not 0 < labels.n_targets < len(rows):
        return Boosted(fold, 0, 1)
    if estimator is not None:
        from sklearn.base import clone

        return Boosted(replace(fold, estimator=clone(estimator).fit(features.T, is_target)), 1, 0)
    passed = [0, 0]
    if checks:
        scores = np.zeros(len(rows))
        for half in (inner_half, ~inner_half):
            if len(np.unique(is_target[half])) < 2:
                return Boosted(fold, 0, 1)
            inner = replace(fold, trees=_fit_trees(features[:, half], is_target[half], seed))
            scores[~half] = inner.refined(features[:, ~half])
        passed = [
            sum(
                fdr_cut(*labels.by_label(values), labels.train_fdr * k).n_targets for k in (1, 2, 3)
            )
            for values in (scores, linear)
        ]
    return Boosted(replace(fold, trees=_fit_trees(features, is_target, seed)), *passed)


def _fit_trees(features: np.ndarray, is_target: np.ndarray, seed: int) -> tuple[Any, ...]:
    from sklearn.ensemble import HistGradientBoostingClassifier

    classifier = HistGradientBoostingClassifier(
        max_iter=60,
        max_leaf_nodes=8,
        min_samples_leaf=30,
        l2_regularization=1.0,
        max_features=0.5,
        max_bins=127,
        # A higher linear score or margin is never worse.
        monotonic_cst=[0] * (len(features) - 2) + [1, 1],
        early_stopping=False,
        random_state=seed % 2**32,
    )
    with threadpool_limits(1, "openmp"):
        return trees_of(classifier.fit(features.T, is_target), features)
