"""Linear classifiers on standardised features.

`columns` is features × rows. A last feature of ones gives the intercept.
"""

from collections.abc import Iterable, Sequence

import numpy as np

_MAX_NEWTON_STEPS = 60
_RELATIVE_GAIN = 1e-6


def fit_svm(
    columns: np.ndarray, signs: np.ndarray, costs: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """Minimise |w|² / 2 + Σ cost · max(0, 1 - sign · x·w)², the objective of `LinearSVC`.

    Finite Newton method (Keerthi and DeCoste 2005). Only margin violators enter a step, so a
    warm start costs a few passes over the data. Rows of zero cost take no part.
    """
    weights = np.zeros(len(columns)) if start is None else start.copy()
    slack = 1 - signs * (weights.astype(columns.dtype) @ columns)
    root_costs = np.sqrt(costs)
    for _ in range(_MAX_NEWTON_STEPS):
        active = np.flatnonzero(slack * costs > 0)
        scaled = columns.take(active, axis=1)
        scaled *= root_costs[active]
        residuals = (root_costs * slack)[active]
        gradient = weights - 2 * (scaled @ (residuals * signs[active]))
        hessian = scaled @ scaled.T
        del scaled  # with thousands of features, each of these is as large as the sample
        hessian = np.multiply(hessian, 2, dtype=float)
        # Rounding in float32 can make the Gram matrix of collinear columns indefinite.
        np.fill_diagonal(hessian, 1 + hessian.diagonal() * (1 + 1e-6))
        step = -np.linalg.solve(hessian, gradient)
        del hessian
        objective = weights @ weights / 2 + float(residuals @ residuals)
        gain = -(gradient @ step)
        if gain <= _RELATIVE_GAIN * objective:
            break
        shift = signs * (step.astype(columns.dtype) @ columns)
        for length in 0.5 ** np.arange(20):
            moved = weights + length * step
            moved_slack = slack - columns.dtype.type(length) * shift
            residuals = root_costs * np.maximum(moved_slack, 0)
            if moved @ moved / 2 + float(residuals @ residuals) <= objective - 1e-4 * length * gain:
                weights, slack = moved, moved_slack
                break
        else:
            break
    return weights


def fit_lda(columns: np.ndarray, is_positive: np.ndarray, ridge: float = 1e-4) -> np.ndarray:
    """Fisher's discriminant. The ridge lets collinear and constant columns through."""
    means, within = [], np.zeros((len(columns), len(columns)))
    for is_own in (is_positive, ~is_positive):
        rows = columns.compress(is_own, axis=1).T.astype(float)
        means.append(rows.mean(axis=0))
        rows -= means[-1]
        within += rows.T @ rows
        del rows
    within /= len(is_positive)
    np.fill_diagonal(within, within.diagonal() + ridge)
    return np.linalg.solve(within, means[0] - means[1])


def weighted_sum(
    columns: Sequence[np.ndarray] | np.ndarray, weights: Iterable[float], start: float = 0.0
) -> np.ndarray:
    """Column by column, since BLAS would round a row's sum differently in another partition."""
    total = np.full(columns[0].shape, start)
    term = np.empty_like(total)
    for values, weight in zip(columns, weights, strict=True):
        if weight:
            total += np.multiply(values, weight, out=term, dtype=float)
    return total
