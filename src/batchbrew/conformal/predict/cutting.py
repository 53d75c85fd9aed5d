"""The stage that cuts candidate lists to their sets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.annotations.hits import FORMULA, STRUCTURE, best_by_formula, hit_features
from batchbrew.conformal.annotations.qvalues import Annotator
from batchbrew.conformal.lists.form import Kept, Lists, row_counts
from batchbrew.conformal.lists.ranked import Ranked
from batchbrew.conformal.rule import Rule
from batchbrew.conformal.thresholds.groups import SeenValues
from batchbrew.conformal.thresholds.quantiles import Thresholds
from batchbrew.conformal.thresholds.shift import Shift
from batchbrew.engine.store import Piece, Store, TablePart

TOP_FORMULA = "top_formula"
"""The top candidate's formula. `formula` is that of the best candidate that has one."""


class Cutter:
    """What cutting needs of a rule, worked out once for all partitions."""

    def __init__(self, rule: Rule, shift: Shift | None = None) -> None:
        self.rule = replace(rule, spectra=rule.spectra.clear())  # tasks do not need them
        self.seen = SeenValues.of(rule.spectra, rule.settings)
        self.thresholds = Thresholds(rule.thresholds, rule.spectra, rule.settings, shift)

    def rank(self, lists: Lists) -> tuple[Ranked, pl.DataFrame]:
        ranked = Ranked(lists, self.rule.ranker)
        return ranked, self.seen.respelled(ranked.spectra(self.rule.settings.condition_on))


@dataclass
class Cut:
    spectra: Piece
    counts: dict[str, np.ndarray]
    """For each level, the top hits at each place among the standards'."""
    n_repeats: int
    sets: TablePart | None
    kept: Kept | None


def cut(lists: Lists, store: Store, cutter: Cutter, hand_over: Callable[..., Any]) -> Cut:
    rule, (ranked, spectra) = cutter.rule, cutter.rank(lists)
    groups = rule.groups.assign(spectra)
    thresholds, flags = cutter.thresholds.for_spectra(spectra, groups)
    thresholds, flags = cutter.seen.flag_unseen(spectra, thresholds, flags)
    cutoffs = ranked.per_list(lambda b: rule.nonconformity.cutoff(b, thresholds[b.rows]))
    if not rule.settings.allow_empty:
        cutoffs = np.minimum(cutoffs, ranked.confidence)
    kept = keep_from(ranked, cutoffs)
    annotations, counts = place_hits(ranked, rule.annotators)
    tops = lists.identifiers(ranked.top_cells, np.arange(len(groups)))
    spectra = spectra.with_columns(
        *tops.rename({"candidate_id": "top_candidate"}),
        *lists.columns_at(ranked.top_cells, "candidate_key"),
        *lists.details(ranked.top_cells).rename({"formula": TOP_FORMULA}, strict=False),
        *annotations,
        flags,
        n_candidates=lists.lengths,
        set_size=kept.sizes,
        group=groups,
        threshold=1 + thresholds,
    )
    if lists.has_truth.any() or "is_correct" in lists.table:
        spectra = spectra.with_columns(
            has_truth=lists.has_truth,
            covered=ranked.true_probability >= cutoffs,
            true_rank=ranked.true_ranks(),
            molecule=lists.molecules(rule.ids_are_positions),
        )
    return Cut(store.put(spectra), counts, lists.n_repeats, *hand_over(kept, store))


def keep_from(ranked: Ranked, cutoffs: np.ndarray) -> Kept:
    mask, sizes = np.empty(ranked.lists.lengths.sum(), bool), np.empty(len(cutoffs), np.int64)
    for block in ranked.blocks:
        is_kept = block.probabilities >= cutoffs[block.rows, None]
        mask[block.cells], sizes[block.rows] = is_kept.ravel(), row_counts(is_kept)
    cells = np.flatnonzero(mask)
    return Kept(ranked.lists, mask, cells, sizes, ranked.probabilities_at(cells))


def place_column(level: str) -> str:
    return f"place:{level}"


def place_hits(
    ranked: Ranked, annotators: Mapping[str, Annotator]
) -> tuple[list[pl.Series], dict[str, np.ndarray]]:
    """Columns with each spectrum's best formula and its hits' places, and the counts by place."""
    lists, counts = ranked.lists, {}

    def placed(level: str, hits: Ranked) -> list[pl.Series]:
        if level not in annotators:
            return []
        places = annotators[level].places(hit_features(hits))
        counts[level] = annotators[level].counts(places)
        return [pl.Series(place_column(level), places)]

    columns = placed(STRUCTURE, ranked)
    if "formula" in lists.table:
        reduced, spectra = lists.of_cells(cells := best_by_formula(lists, ranked.ranker))
        formulas = Ranked(reduced, ranked.ranker)
        ion = pl.col("^(adduct|mass_error_ppm)$").name.prefix("formula_")
        best = lists.details(cells[formulas.top_cells]).select("formula", ion)
        found = [*best, *placed(FORMULA, formulas)]
        rows = pl.repeat(None, len(lists.keys), dtype=pl.Int64, eager=True)
        rows = rows.scatter(spectra, np.arange(len(spectra)))
        columns += [column.gather(rows) for column in found]
    return columns, counts
