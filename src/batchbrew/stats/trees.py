"""Boosted trees as plain data: fitted by scikit-learn, and applied without it."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from batchbrew.errors import JobError

_CHECKED_ROWS = 2_000
Tree = float | Sequence[Any]
"""A leaf's value, or (feature, threshold, tree at or below it, tree above it)."""


def trees_of(fitted: Any, columns: np.ndarray) -> tuple[Tree, ...]:
    """The trees of a binary `HistGradientBoostingClassifier`. Their sum is its log-odds.

    scikit-learn has no public export, so the trees are checked against its own scores of some of
    `columns`, the float32 features that it was fitted to.
    """
    sample = columns[:, :: max(columns.shape[1] // _CHECKED_ROWS, 1)]
    expected = fitted.decision_function(sample.T)
    try:
        trees = _exported(fitted)
        np.testing.assert_allclose(sum_trees(trees, sample), expected, rtol=0, atol=1e-9)
    except Exception as error:  # private attributes can change in any way
        raise JobError(
            f"The boosted trees of scikit-learn {version('scikit-learn')} cannot be exported. "
            'Install scikit-learn 1.9, or use `model="svm"`.'
        ) from error
    return trees


def _exported(fitted: Any) -> tuple[Tree, ...]:
    def tree(nodes: np.ndarray, place: int) -> Tree:
        node = nodes[place]
        if node["is_leaf"]:
            return float(node["value"])
        threshold = np.float32(node["num_threshold"])
        if threshold > node["num_threshold"]:  # rounding down splits float32 data the same way
            threshold = np.nextafter(threshold, np.float32(-np.inf))
        return (
            int(node["feature_idx"]),
            float(threshold),
            tree(nodes, node["left"]),
            tree(nodes, node["right"]),
        )

    return float(fitted._baseline_prediction.item()), *(
        tree(p.nodes, 0) for (p,) in fitted._predictors
    )


def sum_trees(trees: Sequence[Tree], columns: np.ndarray) -> np.ndarray:
    """Every split is one pass over a float32 column, which beats walking each row's path."""
    total = np.zeros(columns.shape[1])
    for tree in trees:
        values: list[float] = []
        leaves = _leaves(tree, columns, values)
        total += np.array(values).take(leaves)
    return total


def _leaves(tree: Tree, columns: np.ndarray, values: list[float]) -> Any:
    if isinstance(tree, float):
        values.append(tree)
        return np.uint8(len(values) - 1)
    feature, threshold, low, high = tree
    below, above = _leaves(low, columns, values), _leaves(high, columns, values)
    return below + (columns[feature] > threshold).view(np.uint8) * (above - below)
