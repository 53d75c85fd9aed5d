"""The stage that cuts candidate lists to their sets."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.conformal.describe import Described, molecule_keys
from batchbrew.conformal.fitted import Fitted
from batchbrew.conformal.groups import Groups, Seen
from batchbrew.conformal.lists import Lists, Partition, load, row_counts
from batchbrew.conformal.scorer import Scorer
from batchbrew.conformal.settings import Settings
from batchbrew.conformal.shift import Shift
from batchbrew.conformal.thresholds import Thresholds, one_per_molecule
from batchbrew.engine.store import Piece, Store, TablePart
from batchbrew.formats.candidates import variable_column
from batchbrew.stats.grouping import best_first, count_below
from batchbrew.stats.segments import segment_lengths, segment_starts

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
    wrong_confidences: np.ndarray
    """Of the calibration molecules whose top candidate is wrong, rising."""
    n_molecules: int

    @classmethod
    def of(cls, fitted: Fitted, shift: Shift | None = None) -> "Cutter":
        molecules = one_per_molecule(fitted.spectra["molecule", "top_correct", CONFIDENCE])
        return cls(
            fitted.settings,
            fitted.scorer,
            fitted.groups,
            Seen.of(fitted.spectra, fitted.settings),
            fitted.ids_are_positions,
            Thresholds.of(fitted.thresholds, fitted.spectra, fitted.settings, shift),
            np.sort(molecules[CONFIDENCE].filter(~molecules["top_correct"]).to_numpy()),
            molecules.height,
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
    wrong_above: np.ndarray
    """Each number of wrong calibration hits at or above a spectrum's confidence that occurs."""
    n_spectra: np.ndarray
    """How often it does."""
    sets: TablePart | None
    kept: Kept | None
    """For arrays."""
    n_repeats: int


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
    wrong = cutter.wrong_confidences
    wrong_above = len(wrong) - count_below(wrong, described.confidence)
    tops = lists.identifiers(described.top_cells, np.arange(len(groups)))
    spectra = spectra.hstack(tops.rename({"candidate_id": "top_candidate"})).with_columns(
        flags,
        n_candidates=lists.lengths,
        set_size=sizes,
        group=groups,
        threshold=1 + thresholds,
        wrong_above=wrong_above,
    )
    if lists.has_truth.any() or (lists.table is not None and "is_correct" in lists.table):
        spectra = spectra.with_columns(
            covered=described.true_probability >= cutoffs,
            true_rank=described.rank_truths(),
            molecule=molecule_keys(lists, cutter.ids_are_positions),
        )
    cells = np.flatnonzero(mask)
    kept = Kept(lists, mask, cells, sizes, described.probabilities_at(cells))
    starts = segment_starts(rising := np.sort(wrong_above.astype(np.uint32)))
    return Cut(
        store.put(spectra),
        rising[starts],
        segment_lengths(starts, len(rising)),
        store.emit(kept.table()) if needs_sets else None,
        kept if lists.table is None else None,
        lists.n_repeats,
    )
