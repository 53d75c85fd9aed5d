"""Rank the candidates within each group, learning from those that are wrong by construction."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic

import numpy as np
import polars as pl

from batchbrew.engine.executors.local import one_blas_thread
from batchbrew.errors import require
from batchbrew.formats.tables.batch import TRUTH_VALUES
from batchbrew.formats.tables.cells import typed
from batchbrew.formats.tables.frames import (
    Kind,
    PandasFrame,
    collected,
    feature_table,
    frame_batch,
    frame_header,
    is_frame,
    is_pandas,
    like,
    to_polars,
)
from batchbrew.formats.tables.limits import require_few_features
from batchbrew.rescoring.training.folds import standardise
from batchbrew.stats.grouping import Grouping, best_first, best_rows, sorting_order
from batchbrew.stats.hashing import combine, hash_repetitive_text, seeded
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import segment_lengths, segment_starts

_TRAINING_ROWS = 200_000


@dataclass(repr=False)
class RankResult(Generic[Kind]):
    scores: Kind
    """`score`, and `rank` from 1 within the group, for each input row."""
    feature_weights: pl.DataFrame | PandasFrame
    negative_top_rate: float
    """The share of groups whose top candidate is a known negative."""
    n_rounds: int

    def __repr__(self) -> str:
        return f"<RankResult: a known negative tops {self.negative_top_rate:.1%} of the groups>"


def rank_within_groups(
    features: Kind,
    *,
    group_col: str,
    negative_col: str,
    initial_score_col: str,
    feature_cols: Sequence[str],
    train_col: str | None = None,
    n_folds: int = 3,
    max_rounds: int = 5,
    tol: float = 0.01,
    C: float = 0.1,
    seed: int = 42,
) -> RankResult[Kind]:
    """Rank competing candidates, such as the sites of a modification, by a learned score.

    Features are centred within each group. A group's top candidate that is not a known negative
    is its positive, at first by `initial_score_col`. A cross-validated logistic regression, with
    inverse penalty `C`, learns from the rows that `train_col` allows, and positives are picked
    again until fewer than `tol` of them change. From 400,000 such rows on, it learns from a sample.
    """
    require(is_frame(features), "rank_within_groups takes a pandas or Polars frame.")
    require(2 <= n_folds <= 100, "`n_folds` must be from 2 to 100.")
    require(max_rounds >= 1, "`max_rounds` must be at least 1.")
    require(len(feature_cols), "`feature_cols` is empty.")
    require_few_features("The table", len(feature_cols))
    frame = collected(features)
    dtypes = {
        **dict.fromkeys([*feature_cols, initial_score_col], pl.Float64()),
        **dict.fromkeys(filter(None, [negative_col, train_col]), pl.Boolean()),
        group_col: pl.String(),
    }
    header = frame_header(frame)
    for name in dtypes:
        header.need("Check the name.", name)
    batch = typed(frame_batch(to_polars(frame, dtypes)), dtypes)
    require(batch.frame.height, "The table has no rows.")
    groups = hash_repetitive_text(batch.filled(group_col, "the group"))
    values = [batch.frame[name].to_numpy() for name in feature_cols]
    negative = batch.flags(negative_col, TRUTH_VALUES).to_numpy()
    trainable = (
        batch.flags(train_col, TRUTH_VALUES).to_numpy() if train_col else np.ones_like(negative)
    )
    initial = np.nan_to_num(batch.frame[initial_score_col].to_numpy(), nan=-np.inf)

    # Rows are sorted by a hash of their values, so that neither ties nor the rounding of sums
    # depend on the order of the input.
    ties = seeded(groups, seed, "tie")
    for column in (*values, initial):
        ties = combine(ties, column.view(np.uint64))
    folds = seeded(groups, seed, "fold") % n_folds
    numbers = Grouping.of(folds << 56 | groups >> 8).numbers.view(np.uint64)
    order = sorting_order(numbers << 32 | (ties >> 32 ^ negative))
    with one_blas_thread():
        fold_ends = np.cumsum(np.bincount(folds.view(np.int64), minlength=n_folds))
        ranker = _Ranker(groups, values, order, negative, trainable, fold_ends, C)
        positives, n_rounds = ranker.top_candidates(initial[order]), 0
        while n_rounds < max_rounds:
            scores, weights = ranker.cross_validate(positives)
            earlier, positives = positives, ranker.top_candidates(scores)
            n_rounds += 1
            if np.mean(earlier != positives) < tol:
                break
    ranks = ranker.ranks(scores)
    table = pl.DataFrame({"score": scores, "rank": ranks})[sorting_order(order.view(np.uint64))]
    return RankResult(
        like(features, table, frame.index if is_pandas(frame) else None),
        feature_table(features, list(feature_cols), weights),
        float(ranker.negative[ranks == 1].mean()),
        n_rounds,
    )


class _Ranker:
    """Holds the candidates in `order`, which sorts them by fold and then by group."""

    def __init__(
        self,
        groups: np.ndarray,
        values: Sequence[np.ndarray],
        order: np.ndarray,
        negative: np.ndarray,
        trainable: np.ndarray,
        fold_ends: np.ndarray,
        C: float,
    ) -> None:
        from sklearn.linear_model import LogisticRegression

        groups, negative, trainable = groups[order], negative[order], trainable[order]
        self.starts = segment_starts(groups)
        self.sizes = segment_lengths(self.starts, len(groups))
        self.groups = np.repeat(np.arange(len(self.starts)), self.sizes)
        # Groups are in hash order, so every n-th is a fair sample.
        stride = max(int(np.count_nonzero(trainable)) // _TRAINING_ROWS, 1)
        self.negative, self.trainable = negative, trainable & (self.groups % stride == 0)
        self.columns = np.empty((len(values), len(groups)))
        for column, given in zip(self.columns, values, strict=True):
            self._centre(given.take(order, out=column, mode="clip"))
        self.folds = [slice(*ends) for ends in pairwise([0, *fold_ends])]
        # Each round starts from the last, and then needs only a step or two.
        options = {"C": C, "solver": "newton-cholesky", "warm_start": True}
        self.classifiers = [LogisticRegression(**options) for _ in self.folds]

    def _centre(self, values: np.ndarray) -> None:
        """In place. A missing value counts as its group's mean."""
        missing = np.flatnonzero(~np.isfinite(values))
        values[missing] = 0
        counts = self.sizes - np.bincount(self.groups[missing], minlength=len(self.sizes))
        values -= np.repeat(np.bincount(self.groups, values) / np.maximum(counts, 1), self.sizes)
        values[missing] = 0

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        ranks = np.empty(len(scores), np.int64)
        ranks[best_first(self.groups, scores)] = (
            np.arange(1, len(scores) + 1) - self.starts[self.groups]
        )
        return ranks

    def top_candidates(self, scores: np.ndarray) -> np.ndarray:
        """The row of each group's best candidate that is not a known negative."""
        eligible = np.where(self.negative, -np.inf, np.nan_to_num(scores))
        best = best_rows(self.groups, eligible, ~np.arange(len(scores), dtype=np.uint32))
        return best[~self.negative[best]]

    def cross_validate(self, positives: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        labelled = self.negative.copy()
        labelled[positives] = True
        scores, weights = np.empty(len(labelled)), dict[str, np.ndarray]()
        for held_out, classifier in zip(self.folds, self.classifiers, strict=True):
            rows = labelled & self.trainable
            rows[held_out] = False
            is_positive = ~self.negative[rows]
            require(
                is_positive.any() and not is_positive.all(),
                "Too few groups to learn from: each fold needs negatives and other candidates.",
            )
            columns = self.columns.compress(rows, axis=1)
            mean, scale = standardise(columns)
            (fitted,) = classifier.fit(columns.T, is_positive).coef_
            intercept = classifier.intercept_[0] - (fitted / scale) @ mean
            scores[held_out] = weighted_sum(self.columns[:, held_out], fitted / scale, intercept)
            weights[f"fold_{len(weights) + 1}"] = fitted
        return scores, weights
