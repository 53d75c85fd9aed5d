"""Rankings by single features, to explain why a model has too many decoys among its worst matches.

If these scorings show the same excess, it comes from the search. If not, the model has found a
leak, and the matches that they rank lowest show which feature leaks.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.rescoring.training.folds import Labels
from batchbrew.rescoring.training.leaks import Ranking, lowest_rows
from batchbrew.rescoring.training.model import Model
from batchbrew.stats.quantiles import auc
from batchbrew.stats.qvalues import fdr_cut

EVEN_SHARE = 0.505
"""The decoy share of wrong matches: half, with a margin as a database is never quite even."""
_LOOSE_FDR = 0.1
_FEWEST_PASSING = 50
_MOST_FEATURES = 6
_DILUTED_SHARE = 0.42  # below this share of decoys, right matches are among the worst
_SOME_EXCESS = 2.5


@dataclass(frozen=True)
class SingleFeature:
    """The peptides as one feature ranks them."""

    feature: int
    ranking: Ranking
    is_strong: bool
    """Whether it passes at least half as many as the best, so that its worst matches are wrong."""

    @property
    def _worst(self) -> np.ndarray:
        return self.ranking.is_decoy[self.ranking.bottom(0.3)]

    @property
    def decoy_share(self) -> float:
        return float(self._worst.sum() + 0.5) / (len(self._worst) + 1)

    @property
    def error(self) -> float:
        return 0.5 / np.sqrt(len(self._worst) + 1)

    @property
    def is_balanced(self) -> bool:
        """Whether its worst matches hold about as many decoys as targets."""
        return _DILUTED_SHARE <= self.decoy_share <= 0.5 + 2 * self.error


def best_single_features(
    sample: pl.DataFrame, columns: np.ndarray, labels: Labels, excluded: Collection[int] = ()
) -> list[SingleFeature]:
    """The features that pass the most targets on their own, best first."""
    yields = [
        max((fdr_cut(*labels.by_label(s * values), _LOOSE_FDR).n_targets, s) for s in (1, -1))
        for values in columns
    ]
    ranked = sorted(set(range(len(columns))) - set(excluded), key=lambda p: (-yields[p][0], p))
    singles = []
    for turn, place in enumerate(ranked[:_MOST_FEATURES]):
        passed, sign = yields[place]
        is_strong = 2 * passed >= yields[ranked[0]][0]
        if passed >= _FEWEST_PASSING and (is_strong or turn == 1):
            singles.append(
                SingleFeature(place, Ranking.of(sample, sign * columns[place]), is_strong)
            )
    return singles


def explained_decoy_share(singles: Sequence[SingleFeature], ranking: Ranking) -> float:
    """The share of decoys among wrong matches that the search itself accounts for."""
    if not singles:  # with nothing to find, all matches are wrong
        return max(float(ranking.is_decoy.mean()), EVEN_SHARE)
    best, *others = singles
    if best.ranking.decoy_excess() < _SOME_EXCESS:
        return EVEN_SHARE
    # The best feature may itself be the leak, if another shows no excess. A weak one needs a wider
    # margin, since right matches lower its share of decoys.
    for other in others:
        margin = (0.02 if other.is_strong else 0.05) + 2 * other.error
        if other.is_balanced and best.decoy_share - other.decoy_share > margin:
            return EVEN_SHARE
    return max(EVEN_SHARE, *(single.decoy_share for single in singles)) + 0.03


def leaking_feature(
    model: Model, sample: pl.DataFrame, columns: np.ndarray, singles: Sequence[SingleFeature]
) -> int:
    """The feature without which the model is worst at telling wrong targets from decoys."""
    trusted = [single for single in singles if single.is_balanced] or singles
    blame = np.zeros(len(columns))
    for single in trusted:
        own = _losses(model, sample, columns, lowest_rows(sample, single.ranking))
        own[single.feature] = 0
        blame += own
    if not blame.max() > 0:
        blame = _losses(model, sample, columns, np.arange(sample.height))
    return int(blame.argmax())


def _losses(
    model: Model, sample: pl.DataFrame, columns: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """How far the AUC on these rows falls when each feature is held at its median."""
    matches, columns = sample.drop("spectrum", strict=False)[rows], columns.take(rows, axis=1)
    is_decoy = matches["is_decoy"].to_numpy()
    if is_decoy.all() or not is_decoy.any():
        return np.zeros(len(columns))

    def separation() -> float:
        scores = model.score_columns(matches, columns)
        return auc(scores[~is_decoy], scores[is_decoy])

    whole, losses = separation(), []
    for values in columns:
        kept, values[:] = values.copy(), np.median(values)
        losses.append(whole - separation())
        values[:] = kept
    return np.array(losses)
