"""The fragment peaks of spectra, and the fragments that match them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from batchbrew.retrieval.evidence.compiled import compiled
from batchbrew.retrieval.evidence.graphs import MASS_STEPS
from batchbrew.retrieval.spectra.adducts import (
    ELECTRON,
    HYDROGEN,
    TOLERANCE_FLOOR_MZ,
    Adduct,
    parse_adduct,
)

MOST_MOVED = 3
"""How many hydrogens a fragment may gain or lose."""
N_SHIFTS = 2 * MOST_MOVED + 1
_MOST_PEAKS = 100
_PRECURSOR_WINDOW = 2.5


class Spectrum(NamedTuple):
    mzs: np.ndarray
    intensities: np.ndarray
    precursor_mz: float
    adduct: Adduct

    def fragment_peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """The strongest besides the precursor, strongest first: m/z and the root of intensity."""
        is_fragment = (
            (self.intensities > 0)
            & (np.abs(self.mzs - self.precursor_mz) > _PRECURSOR_WINDOW)
            & (self.mzs < self.precursor_mz * abs(self.adduct.charge))
        )
        mzs, roots = self.mzs[is_fragment], np.sqrt(self.intensities[is_fragment])
        strongest = np.lexsort((mzs, -roots))[:_MOST_PEAKS]
        return mzs[strongest], roots[strongest]


def spectra_of(ions: pl.DataFrame) -> list[Spectrum]:
    rows = ions.select("mzs", "intensities", "precursor_mz", "adduct", "is_negative")
    return [
        Spectrum(np.array(mzs), np.array(intensities), precursor_mz, adduct)
        for mzs, intensities, precursor_mz, name, is_negative in rows.iter_rows()
        if (adduct := parse_adduct(name, is_negative))
    ]


class Targets(NamedTuple):
    """The rising masses that a fragment must have, before hydrogens move, to explain a peak."""

    masses: np.ndarray
    peaks: np.ndarray
    shifts: np.ndarray
    """The hydrogens that it must gain, plus `MOST_MOVED`."""
    tolerances: np.ndarray
    """By peak."""
    widest: float


class Matches(NamedTuple):
    fragments: np.ndarray
    shifts: np.ndarray
    peaks: np.ndarray
    errors: np.ndarray
    """In tolerances."""


@dataclass(frozen=True)
class Peaks:
    """The fragment peaks of several spectra, end to end."""

    mzs: np.ndarray
    masses: np.ndarray
    """Neutral, taking each peak as a fragment that gained or lost one proton."""
    tolerances: np.ndarray
    weights: np.ndarray
    """Shares of their spectrum's square-root intensity."""
    spectra: np.ndarray
    carriers: np.ndarray
    n_spectra: int

    @classmethod
    def of(cls, spectra: Sequence[Spectrum], ppm: float) -> "Peaks":
        parts = []
        for number, spectrum in enumerate(spectra):
            adduct = spectrum.adduct
            mzs, roots = spectrum.fragment_peaks()
            masses = mzs - np.sign(adduct.charge) * (HYDROGEN - ELECTRON)
            tolerances = np.maximum(mzs, TOLERANCE_FLOOR_MZ) * ppm / 1e6
            parts.append(
                (
                    mzs,
                    masses,
                    tolerances,
                    roots / roots.sum(),
                    np.full(len(mzs), number),
                    np.full(len(mzs), adduct.carrier),
                )
            )
        mzs, masses, tolerances, weights, owners, carriers = map(
            np.concatenate, zip(*parts, strict=True)
        )
        return cls(mzs, masses, tolerances, weights, owners, carriers, len(spectra))

    def readings(self) -> tuple[np.ndarray, np.ndarray]:
        """Peak numbers and neutral masses.

        With an adduct such as Na, each comes again without it.
        """
        peaks = np.append(np.arange(len(self.masses)), np.flatnonzero(self.carriers))
        return peaks, np.append(self.masses, (self.masses - self.carriers)[self.carriers > 0])

    def targets(self) -> Targets:
        rows, readings = self.readings()
        shifts = np.tile(np.arange(N_SHIFTS), len(rows))
        wanted = np.repeat(readings, N_SHIFTS) - (shifts - MOST_MOVED) * HYDROGEN
        order = np.argsort(wanted)
        peaks, widest = np.repeat(rows, N_SHIFTS)[order], self.tolerances.max(initial=0.0)
        return Targets(wanted[order], peaks, shifts[order], self.tolerances, widest)

    def total(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The weighted mean of peaks × candidates over each spectrum."""
        if weights is not None:
            weights = weights / np.bincount(self.spectra, weights)[self.spectra]
        weights = self.weights if weights is None else weights
        totals = np.zeros((self.n_spectra, values.shape[1]))
        present, starts = np.unique(self.spectra, return_index=True)
        totals[present] = np.add.reduceat(values * weights[:, None], starts)
        return totals

    def depth(self) -> np.ndarray:
        """More peaks are more evidence: the root of each spectrum's effective number of them."""
        concentration = np.bincount(self.spectra, self.weights**2, self.n_spectra)
        return np.maximum(concentration, 1e-9)[:, None] ** -0.5


@compiled
def matches(masses: np.ndarray, targets: Targets) -> Matches:
    """Every pair of a fragment of these masses and a peak within its tolerance."""
    near, n_near = np.zeros((2, len(masses)), np.int64), 0
    for fragment in range(len(masses)):
        mass = masses[fragment] / MASS_STEPS
        first = end = _first_from(targets.masses, mass - targets.widest)
        while end < len(targets.masses) and targets.masses[end] < mass + targets.widest:
            end += 1
        near[0, fragment], near[1, fragment] = first, end
        n_near += end - first
    found, errors, n = np.zeros((3, n_near), np.int64), np.zeros(n_near), 0
    for fragment in range(len(masses)):
        for place in range(near[0, fragment], near[1, fragment]):
            peak, distance = (
                targets.peaks[place],
                targets.masses[place] - masses[fragment] / MASS_STEPS,
            )
            found[0, n], found[1, n], found[2, n] = fragment, targets.shifts[place], peak
            errors[n] = abs(distance) / targets.tolerances[peak]
            n += errors[n] < 1
    return Matches(found[0, :n], found[1, :n], found[2, :n], errors[:n])


@compiled
def _first_from(rising: np.ndarray, least: float) -> int:
    """As `np.searchsorted`, but without branches, which makes it several times quicker."""
    first, size = 0, len(rising)
    while size > 1:
        half = size // 2
        first += half * (rising[first + half - 1] < least)
        size -= half
    return first + (size == 1 and rising[first] < least)
