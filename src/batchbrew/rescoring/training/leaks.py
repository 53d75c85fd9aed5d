"""Signs that features give the label away. One such feature voids every q-value.

Wrong targets must look like decoys, and the lowest-scoring matches are all wrong. So among those,
no feature may tell targets from decoys, and decoys may not clearly outnumber targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.rescoring.levels.competition import best_of, compete
from batchbrew.rescoring.training.folds import standardise
from batchbrew.stats.linear import fit_lda
from batchbrew.stats.quantiles import auc, auc_error

CLEAR_EXCESS = 4.0
"""Chance gives a larger `decoy_excess` about once in 500 rankings."""
_FEWEST_ROWS = 25
_MOST_ROWS = 20_000  # the AUC is then known to 0.004
_SCARCE = 0.1
_LEAKING_AUC = 0.05
_LEAKING_Z = 5


@dataclass(frozen=True)
class Ranking:
    """One winning match per peptide, since repeats are no new evidence, with the worst first.

    It is the peptide's worst match. Taking the best would lift out the wrong matches of targets
    that are also found rightly, and leave a false excess of decoys at the bottom.
    """

    rows: np.ndarray
    is_decoy: np.ndarray

    @classmethod
    def of(cls, matches: pl.DataFrame, scores: np.ndarray) -> "Ranking":
        names = ("peptide_key", "tie", "is_decoy", "^spectrum$")
        winners = compete(matches.select(pl.col(*names), score=scores).with_row_index("row"))
        worst = best_of(winners.with_columns(-pl.col("score")), ["peptide_key"])
        worst = worst.sort("score", "tie", descending=True)
        return cls(worst["row"].to_numpy(), worst["is_decoy"].to_numpy())

    def decoy_excess(self, share: float = 0.5) -> float:
        """By how many standard errors decoys exceed `share` of the n worst peptides, at most."""
        sizes = np.arange(1, len(self.rows) + 1)
        excess = (np.cumsum(self.is_decoy) - share * sizes) / np.sqrt(sizes * share * (1 - share))
        return float(excess[2 * _FEWEST_ROWS - 1 :].max(initial=0))

    def among(self, is_chosen: np.ndarray) -> "Ranking":
        kept = is_chosen[self.rows]
        return Ranking(self.rows[kept], self.is_decoy[kept])

    def bottom(self, share_of_decoys: float) -> slice:
        """The worst peptides, up to this share of the decoys."""
        decoys = np.flatnonzero(self.is_decoy)
        if len(decoys) < 2 * _FEWEST_ROWS:
            return slice(0)
        return slice(int(decoys[int(share_of_decoys * len(decoys))]))


def separating_features(columns: np.ndarray, n_targets: int) -> list[int]:
    """Features in which hardly any target is as poor as the median decoy, like a copied label."""
    targets, decoys = columns[:, :n_targets], columns[:, n_targets:]
    if decoys.shape[1] < 2 * _FEWEST_ROWS:
        return []
    middle = decoys.shape[1] // 2
    median = np.partition(decoys, middle)[:, middle, None]
    fewest = np.minimum((targets <= median).sum(axis=1), (targets >= median).sum(axis=1))
    return np.flatnonzero(fewest < _SCARCE * min(n_targets, decoys.shape[1]) / 2).tolist()


def are_many(separating: Sequence[int], n_features: int) -> bool:
    """Whether so many features separate the labels that filtered targets are the likely cause."""
    return len(separating) >= max(3, n_features / 4)


def lowest_rows(matches: pl.DataFrame, ranking: Ranking) -> np.ndarray:
    """The rows below the median decoy. If they are many, a sample that ignores the label."""
    rows = ranking.rows[ranking.bottom(0.5)]
    return np.sort(rows[np.argsort(matches["peptide_key"].to_numpy()[rows])[:_MOST_ROWS]])


def worst_leak(columns: np.ndarray, is_decoy: np.ndarray) -> int | None:
    """The feature that best tells targets from decoys among the `lowest_rows`, if any does."""
    targets, decoys = columns.compress(~is_decoy, axis=1), columns.compress(is_decoy, axis=1)
    # Twice as many targets means that right matches are among them, and they do differ.
    if not _FEWEST_ROWS <= targets.shape[1] <= 2 * decoys.shape[1]:
        return None
    gaps = []
    for first, second in zip(targets, decoys, strict=True):
        centre = np.median(np.append(first, second))
        spread = auc(np.abs(first - centre), np.abs(second - centre))  # trees can use this too
        gaps.append(max(abs(auc(first, second) - 0.5), abs(spread - 0.5)))
    limit = max(_LEAKING_AUC, _LEAKING_Z * auc_error(targets.shape[1], decoys.shape[1]))
    del targets, decoys, first, second  # the joint test needs the memory
    return int(np.argmax(gaps)) if max(gaps) > limit else _joint_leak(columns, is_decoy, limit)


def _joint_leak(columns: np.ndarray, is_decoy: np.ndarray, limit: float) -> int | None:
    """If a weighted sum of features tells held-out targets from decoys, its largest term.

    A regularised model uses such a leak only faintly, yet enough to raise the error.
    """
    columns, halves = columns.copy(), np.arange(len(is_decoy)) % 2 == 0
    standardise(columns)
    scores, weights = np.empty(len(is_decoy)), np.zeros(len(columns))
    for half in (halves, ~halves):
        own = fit_lda(columns.compress(half, axis=1), is_decoy[half], ridge=1e-7)
        scores[~half] = own @ columns.compress(~half, axis=1)
        weights += own
    if auc(scores[is_decoy], scores[~is_decoy]) - 0.5 <= limit:
        return None
    return int(np.argmax(weights * columns.compress(is_decoy, axis=1).mean(axis=1)))


def surplus_notes(psms: pl.DataFrame) -> list[str]:
    """A note if decoys clearly outnumber the worst targets. `psms` is a sample of the result."""
    ranking = Ranking.of(psms, psms["score"].to_numpy())
    worst = ranking.is_decoy[ranking.bottom(0.5)]
    if not len(worst) or worst.mean() < 0.55 or ranking.decoy_excess() < CLEAR_EXCESS:
        return []
    return [
        f"There are far more decoys than targets among the worst matches: {worst.mean():.0%} of "
        "them, where half are expected. If the targets were filtered or the search had more decoys "
        "than targets, the q-values are too high. If the score was trained on these decoys, they "
        "are too low. Give an unfiltered search with one decoy per target."
    ]
