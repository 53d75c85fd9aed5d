"""Entropy similarity of many spectra to those of a library that share their precursor.

Li et al. 2021, Nature Methods 18, 1524; the index is that of Li and Fiehn 2023, 20, 1475.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.retrieval.spectra.adducts import TOLERANCE_FLOOR_MZ
from batchbrew.stats.segments import spans

_PRECURSOR_GAP = 1.6  # what is left of the precursor matches every isomer
PEAK_GAP = 0.05
_NOISE = 0.01
_MOST_PEAKS = 200
_INDEXED_AT_ONCE = 128
_ASKED_AT_ONCE = 512


@dataclass(frozen=True)
class Tolerance:
    ppm: float
    fragment_ppm: float

    def window(self, signed_mzs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = np.abs(signed_mzs) * self.ppm / 1e6
        return signed_mzs - width, signed_mzs + width

    def of_fragments(self, mzs: np.ndarray) -> np.ndarray:
        return np.maximum(mzs, TOLERANCE_FLOOR_MZ) * self.fragment_ppm / 1e6


@dataclass(frozen=True)
class Spectra:
    """Cleaned peaks, in rising order of the precursor's m/z, which is negative for anions."""

    signed_mzs: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    peaks: np.ndarray
    """m/z and intensity. A spectrum's intensities sum to 1."""

    @classmethod
    def of(cls, rows: pl.DataFrame, tolerance: Tolerance) -> "Spectra":
        from ms_entropy import clean_spectrum

        signed_mzs, ends = rows["signed_mz"].to_numpy(), rows["mzs"].list.len().cum_sum().to_list()
        raw = np.column_stack([_flat(rows["mzs"]), _flat(rows["intensities"])])
        raw[~np.isfinite(raw).all(axis=1)] = 0
        # Peaks this far apart cannot both match one peak of another spectrum.
        gaps = np.maximum(2.1 * tolerance.of_fragments(np.abs(signed_mzs)), PEAK_GAP).tolist()
        limits = (np.abs(signed_mzs) - _PRECURSOR_GAP).tolist()
        cleaned = [
            clean_spectrum(
                raw[start:end],
                max_mz=limit,
                noise_threshold=_NOISE,
                min_ms2_difference_in_da=gap,
                max_peak_num=_MOST_PEAKS,
            )
            for start, end, limit, gap in zip([0, *ends], ends, limits, gaps, strict=False)
        ]
        lengths = np.array(list(map(len, cleaned)), np.int64)
        peaks = np.concatenate([raw[:0], *filter(len, cleaned)])
        return cls(signed_mzs, np.cumsum(lengths) - lengths, lengths, _weighted(peaks, lengths))

    def peaks_of(self, number: int) -> np.ndarray:
        return self.peaks[self.starts[number] : self.starts[number] + self.lengths[number]]


def _flat(lists: pl.Series) -> np.ndarray:
    return lists.explode(empty_as_null=False, keep_nulls=False).cast(pl.Float32).to_numpy()


def _weighted(peaks: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The paper's weights, for all spectra at once: low entropy gives weak peaks more say."""
    owners, shares = np.repeat(np.arange(len(lengths)), lengths), peaks[:, 1].astype(np.float64)
    entropies = np.bincount(owners, -_x_log2_x(shares)) * np.log(2)
    shares **= np.minimum(0.25 + 0.25 * entropies, 1)[owners]
    peaks[:, 1] = shares / np.bincount(owners, shares)[owners]
    return peaks


def _x_log2_x(values: np.ndarray) -> np.ndarray:
    return values * np.log2(values)


def similar_pairs(
    spectra: Spectra, queries: np.ndarray, entries: np.ndarray, tolerance: Tolerance
) -> Iterator[tuple[np.ndarray, ...]]:
    """In batches: query, entry, similarity and number of matched peaks, where that is not 0.

    `queries` and `entries` are rising numbers of `spectra`.
    """
    queries, entries = (numbers[spectra.lengths[numbers] > 0] for numbers in (queries, entries))
    lowest, highest = tolerance.window(spectra.signed_mzs[queries])
    firsts = np.searchsorted(spectra.signed_mzs[entries], lowest, "left")
    ends = np.searchsorted(spectra.signed_mzs[entries], highest, "right")
    queries, firsts, ends = (values[firsts < ends] for values in (queries, firsts, ends))
    for first in range(0, len(entries), _INDEXED_AT_ONCE):
        block = entries[first : first + _INDEXED_AT_ONCE]
        asking = np.arange(
            np.searchsorted(ends, first, "right"), np.searchsorted(firsts, first + len(block))
        )
        index = _index(spectra, block) if len(asking) else ()
        for start in range(0, len(asking), _ASKED_AT_ONCE):
            batch = asking[start : start + _ASKED_AT_ONCE]
            windows = firsts[batch] - first, ends[batch] - first
            rows, columns, *scores = _look_up(spectra, queries[batch], windows, index, tolerance)
            yield queries[batch][rows], block[columns], *scores


def _index(spectra: Spectra, block: np.ndarray) -> tuple[np.ndarray, ...]:
    """The peaks of these spectra by m/z: the m/z, half the intensity, and the place in `block`."""
    from ms_entropy import FlashEntropySearchCore

    core = FlashEntropySearchCore(
        max_ms2_tolerance_in_da=0, mz_index_step=100, intensity_weight=None
    )
    listed = [{"precursor_mz": 0.0, "peaks": spectra.peaks_of(number)} for number in block]
    arrays = dict(zip(core.index_names, core.build_index(listed), strict=True))
    return tuple(arrays[f"all_ions_{name}"] for name in ("mz", "intensity", "spec_idx"))


def _look_up(
    spectra: Spectra,
    queries: np.ndarray,
    windows: tuple[np.ndarray, np.ndarray],
    index: tuple[np.ndarray, ...],
    tolerance: Tolerance,
) -> tuple[np.ndarray, ...]:
    """Look up all peaks at once, within ppm. The package's search takes one at a time, in Da."""
    indexed_mzs, indexed_halves, owners = index
    lengths = spectra.lengths[queries]
    mzs, shares = spectra.peaks[spans(spectra.starts[queries], lengths)].astype(np.float64).T
    firsts, counts = _near(indexed_mzs, mzs, tolerance)
    asked, found = np.repeat(np.arange(len(mzs)), counts), spans(firsts, counts)
    rows, columns = np.repeat(np.arange(len(queries)), lengths)[asked], owners[found]
    inside = np.flatnonzero((windows[0][rows] <= columns) & (columns < windows[1][rows]))
    ours, theirs = shares[asked[inside]] / 2, indexed_halves[found[inside]].astype(np.float64)
    gains = _x_log2_x(ours + theirs) - _x_log2_x(ours) - _x_log2_x(theirs)
    cells = rows[inside] * _INDEXED_AT_ONCE + columns[inside]
    n_matched = np.bincount(cells)
    filled = np.flatnonzero(n_matched)
    similarities = np.minimum(np.bincount(cells, gains)[filled], 1)
    return *np.divmod(filled, _INDEXED_AT_ONCE), similarities, n_matched[filled]


def _near(rising: np.ndarray, mzs: np.ndarray, tolerance: Tolerance) -> tuple[np.ndarray, ...]:
    """For each of `mzs`, the first of `rising` that matches it, and how many do."""
    widths = tolerance.of_fragments(mzs)
    firsts = np.searchsorted(rising, mzs - widths, "left")
    return firsts, np.searchsorted(rising, mzs + widths, "right") - firsts


def matched_mzs(
    spectra: Spectra, queries: np.ndarray, entries: np.ndarray, tolerance: Tolerance
) -> pl.Series:
    """For each pair, the query's peaks that the entry has too."""
    sides = []
    for numbers in (queries, entries):
        lengths = spectra.lengths[numbers]
        mzs = spectra.peaks[spans(spectra.starts[numbers], lengths), 0].astype(np.float64)
        sides.append((np.repeat(np.arange(len(numbers)), lengths), mzs))
    (pairs, mzs), (their_pairs, their_mzs) = sides
    # Offsetting each pair's m/z lets one search serve all. A power of two keeps the sums exact.
    stride = 2.0 ** np.ceil(np.log2(2 * spectra.peaks[:, 0].max(initial=1)))
    axis, widths = their_pairs * stride + their_mzs, tolerance.of_fragments(mzs)
    nearest = np.append(axis, np.inf)[np.searchsorted(axis, pairs * stride + mzs - widths)]
    matched = pl.DataFrame({"pair": pairs, "mz": mzs}).filter(
        nearest - pairs * stride <= mzs + widths
    )
    return matched.group_by("pair", maintain_order=True).agg("mz")["mz"]
