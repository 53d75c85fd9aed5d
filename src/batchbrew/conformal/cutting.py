"""The stage that cuts candidate lists to their sets."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.conformal import hits
from batchbrew.conformal.annotations import Annotator
from batchbrew.conformal.describe import Described, molecule_keys
from batchbrew.conformal.fitted import Fitted
from batchbrew.conformal.groups import Groups, Seen
from batchbrew.conformal.lists import Lists, Partition, load, row_counts
from batchbrew.conformal.scorer import Scorer
from batchbrew.conformal.settings import Settings
from batchbrew.conformal.shift import Shift
from batchbrew.conformal.thresholds import Thresholds
from batchbrew.engine.store import Piece, Store, TablePart
from batchbrew.formats.molecules.candidates import variable_column
from batchbrew.stats.grouping import best_first

CONFIDENCE = variable_column("confidence")


@dataclass(frozen=True)
class Cutter:
    """What cutting needs of a calibration, worked out once for all partitions."""

    settings: Settings
    scorer: Scorer
    groups: Groups
    seen: Seen
    ids_are_positions: bool
    thresholds: Thresholds
    annotators: dict[str, Annotator]

    @classmethod
    def of(cls, fitted: Fitted, shift: Shift | None = None) -> "Cutter":
        return cls(
            fitted.settings,
            fitted.scorer,
            fitted.groups,
            Seen.of(fitted.spectra, fitted.settings),
            fitted.ids_are_positions,
            Thresholds.of(fitted.thresholds, fitted.spectra, fitted.settings, shift),
            fitted.annotators,
        )

    def describe(self, partition: Partition) -> Described:
        lists = load(partition, self.scorer.sign(self.settings.sign))
        described = Described(lists, self.scorer, self.settings.condition_on)
        described.spectra = self.seen.respelled(described.spectra)
        return described


@dataclass
class Kept:
    """The cells that stay. Their probabilities are copies, so the caller's array may change."""

    lists: Lists
    mask: np.ndarray
    cells: np.ndarray
    sizes: np.ndarray
    probabilities: np.ndarray

    def table(self) -> pl.DataFrame:
        """Best first within each list. Tied candidates share a rank."""
        cells, shares, sizes = self.cells, self.probabilities, self.sizes
        positions, owners = np.arange(len(cells)), np.repeat(np.arange(len(sizes)), sizes)
        firsts = (np.cumsum(sizes) - sizes)[owners]
        if ((shares > np.roll(shares, 1)) & (positions > firsts)).any():
            order = best_first(owners, shares)
            cells, shares = cells[order], shares[order]
        is_new = (positions == firsts) | (shares != np.roll(shares, 1))
        ranks = np.maximum.accumulate(positions * is_new) - firsts + 1
        return self.lists.identifiers(cells, owners).with_columns(rank=ranks, probability=shares)


@dataclass
class Cut:
    spectra: Piece
    counts: dict[str, np.ndarray]
    """For each level, the top hits at each place among the standards'."""
    sets: TablePart | None
    kept: Kept | None
    """For arrays."""
    n_repeats: int


def place_column(level: str) -> str:
    return f"place:{level}"


def _annotations(
    described: Described, cutter: Cutter
) -> tuple[list[pl.Series], dict[str, np.ndarray]]:
    """Each spectrum's formula and its top hits' places, and the counts of those places."""
    lists, columns, counts = described.lists, [], {}
    if annotator := cutter.annotators.get(hits.STRUCTURE):
        places = annotator.places(hits.features(described, cutter.scorer))
        columns.append(pl.Series(place_column(hits.STRUCTURE), places))
        counts[hits.STRUCTURE] = annotator.counts(places)
    if lists.table is None or "formula" not in lists.table:
        return columns, counts
    reduced, spectra = hits.by_formula(lists, cutter.scorer)
    assert reduced.table is not None
    formulas = Described(reduced, cutter.scorer, ())
    found = [reduced.table["formula"].gather(formulas.top_cells)]
    if annotator := cutter.annotators.get(hits.FORMULA):
        places = annotator.places(hits.features(formulas, cutter.scorer))
        found.append(pl.Series(place_column(hits.FORMULA), places))
        counts[hits.FORMULA] = annotator.counts(places)
    rows = pl.repeat(None, len(lists.keys), dtype=pl.Int64, eager=True)
    rows = rows.scatter(spectra, np.arange(len(spectra)))
    return columns + [column.gather(rows) for column in found], counts


def cut(partition: Partition, store: Store, cutter: Cutter, needs_sets: bool) -> Cut:
    described = cutter.describe(partition)
    lists, spectra = described.lists, described.spectra
    groups = cutter.groups.assign(spectra)
    thresholds, flags = cutter.thresholds.for_spectra(spectra, groups)
    thresholds, flags = cutter.seen.withheld(spectra, thresholds, flags)
    mask, cutoffs = np.empty(lists.lengths.sum(), bool), np.empty(len(groups))
    sizes = np.empty(len(groups), np.int64)
    for block, probabilities in described.blocks:
        rows = block.rows
        least = cutter.scorer.cutoffs(probabilities, thresholds[rows], lists.keys[rows])
        if not cutter.settings.allow_empty:
            least = np.minimum(least, described.confidence[rows])
        is_kept = probabilities >= least[:, None]
        cutoffs[rows], mask[block.cells], sizes[rows] = least, is_kept.ravel(), row_counts(is_kept)
    tops = lists.identifiers(described.top_cells, np.arange(len(groups)))
    spectra = spectra.hstack(tops.rename({"candidate_id": "top_candidate"})).with_columns(
        flags,
        n_candidates=lists.lengths,
        set_size=sizes,
        group=groups,
        threshold=1 + thresholds,
    )
    annotations, counts = _annotations(described, cutter)
    spectra = spectra.with_columns(annotations)
    if lists.has_truth.any() or (lists.table is not None and "is_correct" in lists.table):
        spectra = spectra.with_columns(
            covered=described.true_probability >= cutoffs,
            true_rank=described.rank_truths(),
            molecule=molecule_keys(lists, cutter.ids_are_positions),
        )
    cells = np.flatnonzero(mask)
    kept = Kept(lists, mask, cells, sizes, described.probabilities_at(cells))
    return Cut(
        store.put(spectra),
        counts,
        store.emit(kept.table()) if needs_sets else None,
        kept if lists.table is None else None,
        lists.n_repeats,
    )
