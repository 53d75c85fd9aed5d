"""The conditional logit: a softmax within each list, with one weight per feature."""

import numpy as np

from batchbrew.stats.segments import segment_lengths

_MAX_STEPS = 50


def fit_conditional_logit(
    features: np.ndarray, starts: np.ndarray, targets: np.ndarray, ridge: float
) -> np.ndarray:
    """Penalised maximum likelihood by Newton steps. `targets` sum to 1 in each list.

    The ridge keeps the weights finite when every top hit is right.
    """
    lengths = segment_lengths(starts, len(features))

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        logits -= np.repeat(np.maximum.reduceat(logits, starts), lengths)
        odds = np.exp(logits)
        totals = np.add.reduceat(odds, starts)
        loss = np.log(totals).sum() - targets @ logits + ridge * weights @ weights / 2
        return loss, odds / np.repeat(totals, lengths)

    weights = np.zeros(features.shape[1])
    loss, shares = evaluate(weights)
    for _ in range(_MAX_STEPS):
        weighted = features * shares[:, None]
        means = np.add.reduceat(weighted, starts)
        gradient = (shares - targets) @ features + ridge * weights
        hessian = weighted.T @ features - means.T @ means + ridge * np.eye(len(weights))
        step = np.linalg.solve(hessian, -gradient)
        if -gradient @ step < 1e-6:
            break
        for length in 0.5 ** np.arange(30):
            new_loss, shares = evaluate(weights + length * step)
            if new_loss <= loss:
                break
        weights, loss = weights + length * step, new_loss
    return weights


def fit_logistic(features: np.ndarray, is_positive: np.ndarray, ridge: float) -> np.ndarray:
    """Logistic regression, which is a choice between each row and a row of zeros."""
    pairs = np.stack([features, np.zeros_like(features)], axis=1).reshape(-1, features.shape[1])
    targets = np.column_stack([is_positive, ~is_positive]).ravel().astype(float)
    return fit_conditional_logit(pairs, np.arange(0, len(pairs), 2), targets, ridge)
