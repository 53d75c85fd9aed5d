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
N_RELATIVE = 3
"""The first features compare a hit with its rivals. Losing a rival lowers none of them."""
_MOST_FOR_SHARES = 1.01


def features(described: Described, scorer: Scorer) -> np.ndarray:
    """Spectra × features. A probability speaks for itself, and is the only one."""
    if scorer.weights is None:
        return described.confidence[:, None]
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
    lists: Lists, scorer: Scorer, molecules: np.ndarray, is_wanted: np.ndarray
) -> pl.DataFrame:
    """For each level, a row per wanted spectrum that lists its truth, and one with it hidden."""
    lists, spectra = _subset(lists, _cells_of(lists, np.flatnonzero(is_wanted)))
    molecules, levels = molecules[spectra], {STRUCTURE: lists}
    if lists.table is not None and "formula" in lists.table:
        levels[FORMULA] = _with_true_formulas(lists, lists.table["formula"])
    parts = []
    for level, labelled in levels.items():
        is_correct, is_listed = _correct(labelled), np.repeat(labelled.is_listed, lists.lengths)
        # A standard that is not listed is absent as it is, but its formula may be there unseen.
        is_rival = ~is_correct & (is_listed | (level == STRUCTURE))
        views = {False: (labelled, is_listed), True: (_rescaled(labelled, scorer), is_rival)}
        for is_hidden, (whole, is_shown) in views.items():
            shown, owners = _subset(whole, np.flatnonzero(is_shown))
            if level == FORMULA:
                shown, kept = by_formula(shown, scorer)
                owners = owners[kept]
            described = Described(shown, scorer, ())
            parts.append(
                described.spectra["key", "top_correct"].with_columns(
                    pl.Series("features", features(described, scorer)),
                    pl.Series("molecule", molecules[owners]),
                    level=pl.lit(level),
                    is_hidden=is_hidden,
                )
            )
    return pl.concat(parts)


def _owners(lists: Lists) -> np.ndarray:
    return np.repeat(np.arange(len(lists.keys)), lists.lengths)


def _cells_of(lists: Lists, spectra: np.ndarray) -> np.ndarray:
    return spans(lists.starts[spectra], lists.lengths[spectra])


def _correct(lists: Lists) -> np.ndarray:
    is_correct = np.zeros(len(lists.evidence[0]), bool)
    is_correct[lists.correct_cells] = True
    return is_correct


def _subset(lists: Lists, cells: np.ndarray) -> tuple[Lists, np.ndarray]:
    """The lists of these rising cells, and which spectra are left."""
    if len(cells) == len(lists.evidence[0]):
        return lists, np.arange(len(lists.keys))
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


def _rescaled(lists: Lists, scorer: Scorer) -> Lists:
    """Probabilities that may be shares of a whole grow, as they would without the truth."""
    if scorer.weights is not None or not len(lists.keys):
        return lists
    # Integer sums do not depend on the order of a list.
    unit, values = 2.0**40, lists.evidence[0].astype(float, copy=False)
    parts = (values * unit).astype(np.int64)
    totals = np.add.reduceat(parts, lists.starts) / unit
    parts[lists.correct_cells] = 0
    rivals = np.add.reduceat(parts, lists.starts) / unit
    left = np.where(totals <= _MOST_FOR_SHARES, rivals + np.maximum(1 - totals, 0), 1)
    # Where the truth had it all, nothing tells how sure a wrong hit would be.
    least = 1 / unit
    grown = np.maximum(values, least) / np.repeat(np.maximum(left, least), lists.lengths)
    return replace(lists, evidence=[np.minimum(grown, 1, out=grown)])
