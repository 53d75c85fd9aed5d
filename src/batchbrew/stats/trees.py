"""Boosted trees as plain data: fitted by scikit-learn, and applied without it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Tree = float | Sequence[Any]
"""A leaf's value, or (feature, threshold, tree at or below it, tree above it)."""


def trees_of(fitted: Any) -> tuple[Tree, ...]:
    """The trees of a binary `HistGradientBoostingClassifier`. Their sum is its log-odds."""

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
