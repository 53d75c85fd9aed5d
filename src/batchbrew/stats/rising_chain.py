"""The posterior mean of a PEP that can only rise from one bin of ranks to the next.

The PEP is the hidden state of a Markov chain over a grid of levels, and a row is a decoy with
probability PEP / (1 + PEP). An isotonic fit would commit to one place for each step. The mean over
all places stays calibrated where the PEP leaps to 1 within a few rows.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

N_BINS = 100
"""The priors are for about this many bins."""

_LOGIT_STEP = 0.25
_LEVELS = np.append(1 / (1 + np.exp(-np.arange(-12, 3.1, _LOGIT_STEP))), 1)
_SHARES = _LEVELS / (1 + _LEVELS)
# The chance to start at a level grows as this power of the level. A fixed share starts at 1.
_START_POWER = 0.17
_STARTS_AT_ONE = 0.2
# Keeps every level possible, so that no counts can end in 0 / 0.
_LEAST_CHANCE = 1e-100


class _Prior(NamedTuple):
    weight: float
    n_rises: float
    """Expected over all bins."""
    rise: float
    """The mean, in logits."""
    to_one: float
    """The share of rises that go straight to 1."""


# One leap, a steady climb and a steep one. The counts decide among them.
_PRIORS = (_Prior(16, 0.15, 8, 0.5), _Prior(1, 16, 0.25, 0.005), _Prior(0.3, 40, 0.4, 0))


def expected_peps(decoys: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each bin's posterior mean, by the forward-backward algorithm under all priors at once."""
    logs = np.outer(decoys, np.log(_SHARES)) + np.outer(totals - decoys, np.log1p(-_SHARES))
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    start, moves = _chain()
    from_above = _pass_on(start, moves, likelihoods)
    from_below = _pass_on(np.ones_like(start), moves.transpose(0, 2, 1), likelihoods[::-1])[::-1]
    posterior = (from_above * from_below).sum(axis=(1, 2)) * likelihoods
    return np.maximum.accumulate(np.minimum(posterior @ _LEVELS / posterior.sum(axis=1), 1))


def _pass_on(belief: np.ndarray, moves: np.ndarray, likelihoods: np.ndarray) -> np.ndarray:
    """One pass of the algorithm: each bin's chances by prior and level, given the earlier bins."""
    beliefs = []
    for likelihood in likelihoods:
        beliefs.append(belief)
        belief = belief * likelihood
        belief = belief @ moves / belief.sum() + _LEAST_CHANCE
    return np.array(beliefs)


@cache
def _chain() -> tuple[np.ndarray, np.ndarray]:
    """For each prior, a row of chances to start at each level, and a matrix of moves."""
    start = _LEVELS**_START_POWER
    start *= (1 - _STARTS_AT_ONE) / start.sum()
    start[-1] += _STARTS_AT_ONE
    return np.array([[p.weight * start] for p in _PRIORS]), np.array([_moves(p) for p in _PRIORS])


def _moves(prior: _Prior) -> np.ndarray:
    places = np.arange(len(_LEVELS))
    steps, onward = places - places[:, None], np.exp(-_LOGIT_STEP / prior.rise)
    rises = np.triu((1 - prior.to_one) * (1 - onward) * onward ** (steps - 1.0), 1)
    rises[:, -1] += 1 - rises.sum(axis=1)  # rises past the last level end at 1
    stays = np.exp(-prior.n_rises / N_BINS)
    return stays * np.eye(len(places)) + (1 - stays) * rises
