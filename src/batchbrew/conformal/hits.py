"""Top hits and their evidence: of lists as they are, by formula, and with their truth hidden."""

from dataclasses import replace

import numpy as np
import polars as pl

from batchbrew.conformal.describe import Described
from batchbrew.conformal.lists import Lists
from batchbrew.conformal.scorer import Scorer
from batchbrew.stats.hashing import combine, seeded
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import spans

STRUCTURE, FORMULA = "structure", "formula"
_LEVELS = pl.Enum([STRUCTURE, FORMULA])
_Hits = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Spectra, the features of their top hits, and whether these are right."""
N_RELATIVE = 3
"""The first features compare a hit with its rivals. Losing a rival lowers none of them."""
_SUM_TOLERANCE = 0.01
_GRID = 2.0**-40


def features(described: Described, scorer: Scorer) -> np.ndarray:
    """Spectra × features. A probability speaks for itself, and is the only one."""
    if scorer.weights is None:
        return np.minimum(described.confidence, 1)[:, None]
    lists, top = described.lists, described.confidence
    second = np.zeros(len(top))
    for block, probabilities in described.blocks:
        if block.width > 1:
            second[block.rows] = np.partition(probabilities, -2)[:, -2]
    absolute = [values[described.top_cells] for values in lists.evidence]
    return np.column_stack([np.log(top), top - second, -np.log(lists.lengths), *absolute])


def by_formula(lists: Lists, scorer: Scorer) -> tuple[Lists, np.ndarray]:
    """The best candidate of each formula, and the spectra that have any."""
    assert lists.table is not None
    owners, cells = _owners(lists), np.arange(lists.table.height)
    pairs = combine(lists.keys[owners], lists.candidate_keys(cells, owners))
    columns = {
        "owner": owners,
        "cell": cells,
        "formula": lists.table["formula"],
        "strength": weighted_sum(lists.evidence, scorer.weights or (1,)),
        "draw": seeded(pairs, scorer.seed, "top"),
    }
    group = ("owner", "formula")
    best = (
        pl.LazyFrame(columns)
        .drop_nulls("formula")
        .filter(pl.col("strength") == pl.col("strength").max().over(group))
        .filter(pl.col("draw") == pl.col("draw").max().over(group))
        .collect()
    )
    return _subset(lists, best["cell"].to_numpy())


def calibration_hits(
    described: Described, scorer: Scorer, molecules: np.ndarray, is_wanted: np.ndarray
) -> pl.DataFrame:
    """For each level, a row per wanted spectrum that lists its truth, and one with it hidden."""
    wanted = np.flatnonzero(is_wanted)
    lists = _of_spectra(described.lists, wanted)
    listed = wanted[lists.is_listed]
    found = {
        (STRUCTURE, False): (
            listed,
            features(described, scorer)[listed],
            described.spectra["top_correct"].to_numpy()[listed],
        ),
        (STRUCTURE, True): _hidden(lists, scorer, wanted, STRUCTURE),
    }
    if lists.table is not None and "formula" in lists.table:
        # The formula of a standard that is not listed is unknown, and may be on its list.
        lists = _with_true_formulas(lists, lists.table["formula"])
        lists = _of_spectra(lists, kept := np.flatnonzero(lists.is_listed))
        found[FORMULA, False] = _top_hits(lists, scorer, wanted[kept], FORMULA)
        found[FORMULA, True] = _hidden(lists, scorer, wanted[kept], FORMULA)
    return pl.concat(
        pl.DataFrame(
            {
                "key": described.lists.keys[spectra],
                "molecule": molecules[spectra],
                "features": values,
                "top_correct": is_right,
            }
        ).with_columns(level=pl.lit(level, _LEVELS), is_hidden=is_hidden)
        for (level, is_hidden), (spectra, values, is_right) in found.items()
    )


def _top_hits(lists: Lists, scorer: Scorer, spectra: np.ndarray, level: str) -> _Hits:
    if level == FORMULA:
        lists, kept = by_formula(lists, scorer)
        spectra = spectra[kept]
    described = Described(lists, scorer, ())
    return spectra, features(described, scorer), described.spectra["top_correct"].to_numpy()


def _hidden(lists: Lists, scorer: Scorer, spectra: np.ndarray, level: str) -> _Hits:
    """A list with nothing but its truth gives no hit, as such an unknown would give no list."""
    if scorer.weights is not None:
        rivals, kept = _subset(lists, np.flatnonzero(~_correct(lists)))
        return _top_hits(rivals, scorer, spectra[kept], level)
    has_rival = lists.lengths > np.bincount(lists.correct_spectra, minlength=len(spectra))
    best = _hidden_probabilities(lists)[has_rival]
    return spectra[has_rival], best[:, None], np.zeros(len(best), bool)


def _owners(lists: Lists) -> np.ndarray:
    return np.repeat(np.arange(len(lists.keys)), lists.lengths)


def _of_spectra(lists: Lists, spectra: np.ndarray) -> Lists:
    if len(spectra) == len(lists.keys):
        return lists
    return _subset(lists, spans(lists.starts[spectra], lists.lengths[spectra]))[0]


def _correct(lists: Lists) -> np.ndarray:
    is_correct = np.zeros(len(lists.evidence[0]), bool)
    is_correct[lists.correct_cells] = True
    return is_correct


def _subset(lists: Lists, cells: np.ndarray) -> tuple[Lists, np.ndarray]:
    """The lists of these rising cells, and which spectra are left."""
    lengths = np.diff(np.searchsorted(cells, lists.starts), append=len(cells))
    spectra = np.flatnonzero(lengths)
    table = lists.table
    subset = Lists(
        lists.keys[spectra],
        lengths[spectra],
        [values[cells] for values in lists.evidence],
        np.flatnonzero(_correct(lists)[cells]),
        lists.has_truth[spectra],
        None if table is None else table.select("candidate_key", pl.col("^formula$"))[cells],
    )
    return subset, spectra


def _with_true_formulas(lists: Lists, formulas: pl.Series) -> Lists:
    rows = pl.DataFrame({"owner": _owners(lists), "formula": formulas, "is_true": _correct(lists)})
    is_true = pl.col("is_true").any().over("owner", "formula") & pl.col("formula").is_not_null()
    return replace(lists, correct_cells=np.flatnonzero(rows.select(is_true).to_series()))


def _hidden_probabilities(lists: Lists) -> np.ndarray:
    """The best rival's. If probabilities may be shares of a whole, it grows without the truth."""
    rivals = lists.evidence[0].astype(float)
    if lists.table is not None:  # on a grid, sums do not depend on the order of the rows
        rivals = np.round(rivals / _GRID) * _GRID
    truths = np.bincount(lists.correct_spectra, rivals[lists.correct_cells], len(lists.keys))
    rivals[lists.correct_cells] = 0
    best, rest = np.maximum.reduceat(rivals, lists.starts), np.add.reduceat(rivals, lists.starts)
    excess = rest + truths - 1
    left = np.select([excess < -_SUM_TOLERANCE, excess <= _SUM_TOLERANCE], [1 - truths, rest], 1)
    # Where the truth had it all, nothing tells how sure a wrong hit would be: it counts as sure.
    return np.maximum(best, _GRID) / np.maximum(left, _GRID)
