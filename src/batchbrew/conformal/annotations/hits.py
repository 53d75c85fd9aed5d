"""Each list's top hit, as a structure and as a formula, and the features that rate it.

Standards give a second hit with their truth hidden. It shows what a hit looks like when the true
molecule is absent from the list.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from batchbrew.conformal.lists.form import GRID, Block, Lists
from batchbrew.conformal.lists.ranked import Ranked, Ranker
from batchbrew.stats.hashing import combine, seeded
from batchbrew.stats.linear import weighted_sum

STRUCTURE, FORMULA = "structure", "formula"
_LEVELS = pl.Enum([STRUCTURE, FORMULA])
_Hits = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Row numbers of spectra, their hits' features, their top structures' features, and `is_right`."""
N_RELATIVE = 3
"""The first features compare a hit with its rivals. Losing a rival lowers none of them."""
_SUM_TOLERANCE = 0.01


def hit_features(ranked: Ranked) -> np.ndarray:
    """Spectra × features. If the input is a probability, that is the only feature."""
    lists, top = ranked.lists, ranked.confidence
    if ranked.ranker.weights is None:
        return np.minimum(top, 1)[:, None]
    absolute = [values[ranked.top_cells] for values in lists.evidence]
    lead = top - ranked.per_list(_second_best)
    return np.column_stack([np.log(top), lead, -np.log(lists.lengths), *absolute])


def _second_best(block: Block) -> np.ndarray:
    return np.partition(block.probabilities, -2)[:, -2] if block.width > 1 else np.zeros(1)


def best_by_formula(lists: Lists, ranker: Ranker) -> np.ndarray:
    """The cell of each formula's best candidate, in each list. A hash decides ties."""
    owners, cells = lists.owners, np.arange(lists.table.height)
    pairs = combine(lists.keys[owners], lists.candidate_keys(cells, owners))
    columns = {
        "owner": owners,
        "cell": cells,
        "formula": lists.table["formula"],
        "strength": weighted_sum(lists.evidence, ranker.weights or (1,)),
        "draw": seeded(pairs, ranker.seed, "top"),
    }
    group = ("owner", "formula")
    best = (
        pl.LazyFrame(columns)
        .drop_nulls("formula")
        .filter(pl.col("strength") == pl.col("strength").max().over(group))
        .filter(pl.col("draw") == pl.col("draw").max().over(group))
        .collect()
    )
    return best["cell"].to_numpy()


def calibration_hits(ranked: Ranked, molecules: np.ndarray, is_wanted: np.ndarray) -> pl.DataFrame:
    """For each level, a row per wanted spectrum that lists its truth, and one with it hidden."""
    wanted, ranker = np.flatnonzero(is_wanted), ranked.ranker
    lists = ranked.lists.of_spectra(wanted)
    listed = wanted[lists.is_listed]
    features = hit_features(ranked)[listed]
    found = {
        (STRUCTURE, False): (listed, features, features, ranked.top_correct[listed]),
        (STRUCTURE, True): _hidden(lists, ranker, wanted, STRUCTURE),
    }
    if "formula" in lists.table:
        # The formula of a standard that is not listed is unknown, and may be on its list.
        lists = _with_true_formulas(lists, lists.table["formula"])
        lists = lists.of_spectra(kept := np.flatnonzero(lists.is_listed))
        found[FORMULA, False] = _top_hits(lists, ranker, wanted[kept], FORMULA)
        found[FORMULA, True] = _hidden(lists, ranker, wanted[kept], FORMULA)
    return pl.concat(
        pl.DataFrame(
            {
                "key": ranked.lists.keys[spectra],
                "molecule": molecules[spectra],
                "features": values,
                "structure_features": as_structures,
                "top_correct": is_right,
            }
        ).with_columns(level=pl.lit(level, _LEVELS), is_hidden=is_hidden)
        for (level, is_hidden), (spectra, values, as_structures, is_right) in found.items()
    )


def _top_hits(lists: Lists, ranker: Ranker, spectra: np.ndarray, level: str) -> _Hits:
    ranked = Ranked(lists, ranker)
    features = hit_features(ranked)
    if level == STRUCTURE:
        return spectra, features, features, ranked.top_correct
    reduced, kept = lists.of_cells(best_by_formula(lists, ranker))
    ranked = Ranked(reduced, ranker)
    return spectra[kept], hit_features(ranked), features[kept], ranked.top_correct


def _hidden(lists: Lists, ranker: Ranker, spectra: np.ndarray, level: str) -> _Hits:
    """The hits that are left without the truth. A list that held nothing else gives none."""
    if ranker.weights is not None:
        rivals, kept = lists.of_cells(np.flatnonzero(~lists.is_correct))
        return _top_hits(rivals, ranker, spectra[kept], level)
    has_rival = lists.lengths > np.bincount(lists.correct_spectra, minlength=len(spectra))
    best = _hidden_probabilities(lists)[has_rival, None]
    return spectra[has_rival], best, best, np.zeros(len(best), bool)


def _with_true_formulas(lists: Lists, formulas: pl.Series) -> Lists:
    """Count every candidate with the truth's formula as correct."""
    rows = pl.DataFrame({"owner": lists.owners, "formula": formulas, "is_true": lists.is_correct})
    is_true = pl.col("is_true").any().over("owner", "formula") & pl.col("formula").is_not_null()
    return replace(lists, correct_cells=np.flatnonzero(rows.select(is_true).to_series()))


def _hidden_probabilities(lists: Lists) -> np.ndarray:
    """The probability that each list's best wrong candidate would have without the truth.

    Probabilities that sum to 1 or less are taken as shares of a whole, so the truth's share goes to
    its rivals. Others stay as they are.
    """
    rivals = lists.summable()
    truths = np.bincount(lists.correct_spectra, rivals[lists.correct_cells], len(lists.keys))
    rivals[lists.correct_cells] = 0
    best, rest = np.maximum.reduceat(rivals, lists.starts), np.add.reduceat(rivals, lists.starts)
    excess = rest + truths - 1
    left = np.select([excess < -_SUM_TOLERANCE, excess <= _SUM_TOLERANCE], [1 - truths, rest], 1)
    # If the truth had all the probability, this gives 1, which errs on the safe side.
    return np.maximum(best, GRID) / np.maximum(left, GRID)
