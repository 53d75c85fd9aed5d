"""Rank the candidates within each group, learning from those that are wrong by construction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.engine.executors import one_blas_thread
from batchbrew.errors import require
from batchbrew.formats.batch import TRUTH_VALUES
from batchbrew.formats.cells import typed
from batchbrew.formats.frames import (
    Frame,
    collected,
    feature_table,
    frame_batch,
    frame_header,
    is_frame,
    is_pandas,
    like,
    to_polars,
)
from batchbrew.rescoring.learning import standardise
from batchbrew.stats.hashing import combine, hash_text, seeded
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import segment_lengths, segment_starts


@dataclass(repr=False)
class RankResult:
    scores: Frame
    """`score`, and `rank` from 1 within the group, for each input row."""
    feature_weights: Frame
    negative_top_rate: float
    """The share of groups whose top candidate is a known negative."""
    n_rounds: int

    def __repr__(self) -> str:
        return f"<RankResult: a known negative tops {self.negative_top_rate:.1%} of the groups>"


def rank_within_groups(
    features: Frame,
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
) -> RankResult:
    """Rank competing candidates, such as the sites of a modification, by a learned score.

    Features are centred within each group. A group's top candidate that is not a known negative
    is its positive, at first by `initial_score_col`. A cross-validated logistic regression, with
    inverse penalty `C`, learns from the rows that `train_col` allows, and positives are picked
    again until fewer than `tol` of them change.
    """
    require(is_frame(features), "rank_within_groups takes a pandas or Polars frame.")
    require(
        n_folds >= 2 and max_rounds >= 1, "n_folds must be at least 2, and max_rounds at least 1."
    )
    require(len(feature_cols), "feature_cols is empty.")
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
    groups = hash_text(batch.filled(group_col, "the group"))
    values = np.array([batch.frame[name].to_numpy() for name in feature_cols])
    values[~np.isfinite(values)] = np.nan
    negative = batch.flags(negative_col, TRUTH_VALUES).to_numpy()
    trainable = (
        batch.flags(train_col, TRUTH_VALUES).to_numpy() if train_col else np.ones_like(negative)
    )
    initial = np.nan_to_num(batch.frame[initial_score_col].to_numpy(), nan=-np.inf)

    # One fixed order, blind to position and label, settles both ties and rounding.
    ties = seeded(groups, seed, "tie")
    for column in values:
        ties = combine(ties, column.view(np.uint64))
    order = np.lexsort((initial, ties ^ negative, groups))
    with one_blas_thread():
        ranker = _Ranker(
            groups[order], values[:, order], negative[order], trainable[order], n_folds, seed
        )
        positives, n_rounds = ranker.top_candidates(initial[order]), 0
        while n_rounds < max_rounds:
            scores, weights = ranker.cross_validate(positives, C)
            earlier, positives = positives, ranker.top_candidates(scores)
            n_rounds += 1
            if np.mean(earlier != positives) < tol:
                break
    ranks = ranker.ranks(scores)
    table = pl.DataFrame({"score": scores, "rank": ranks})[np.argsort(order)]
    return RankResult(
        like(features, table, frame.index if is_pandas(frame) else None),
        feature_table(features, list(feature_cols), weights),
        float(ranker.negative[ranks == 1].mean()),
        n_rounds,
    )


class _Ranker:
    """Candidates, ordered by group."""

    def __init__(
        self,
        groups: np.ndarray,
        values: np.ndarray,
        negative: np.ndarray,
        trainable: np.ndarray,
        n_folds: int,
        seed: int,
    ) -> None:
        self.starts = segment_starts(groups)
        self.sizes = segment_lengths(self.starts, len(groups))
        self.negative, self.trainable, self.n_folds = negative, trainable, n_folds
        self.folds = seeded(groups, seed, "fold") % n_folds
        sums = np.add.reduceat(np.nan_to_num(values), self.starts, axis=1)
        counts = np.add.reduceat(~np.isnan(values), self.starts, axis=1, dtype=int)
        self.columns = np.nan_to_num(
            values - np.repeat(sums / np.maximum(counts, 1), self.sizes, axis=1)
        )

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        table = pl.DataFrame({"group": np.repeat(self.starts, self.sizes), "score": scores})
        ranks = table.select(pl.col("score").rank("ordinal", descending=True).over("group"))
        return ranks.to_series().to_numpy().astype(np.int64)

    def top_candidates(self, scores: np.ndarray) -> np.ndarray:
        eligible = np.where(self.negative, -np.inf, np.nan_to_num(scores))
        return np.flatnonzero((self.ranks(eligible) == 1) & ~self.negative)

    def cross_validate(
        self, positives: np.ndarray, C: float
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        from sklearn.linear_model import LogisticRegression

        labelled = self.negative.copy()
        labelled[positives] = True
        scores, weights = np.empty(len(labelled)), {}
        for fold in range(self.n_folds):
            held_out = self.folds == fold
            rows = labelled & self.trainable & ~held_out
            require(
                len(np.unique(self.negative[rows])) == 2,
                "Too few groups to learn from: each fold needs negatives and other candidates.",
            )
            columns = self.columns[:, rows]
            mean, scale = standardise(columns)
            fit = LogisticRegression(C=C, max_iter=2000).fit(columns.T, ~self.negative[rows])
            raw = fit.coef_[0] / scale
            scores[held_out] = weighted_sum(
                self.columns[:, held_out], raw, fit.intercept_[0] - raw @ mean
            )
            weights[f"fold_{fold + 1}"] = fit.coef_[0]
        return scores, weights
