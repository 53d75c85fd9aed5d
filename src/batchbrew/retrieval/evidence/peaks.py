"""How much of a spectrum each candidate explains. This needs no training.

Every measure is 0 for a candidate that explains no peak, and none looks at the structure alone,
so a structure cannot score by being popular.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from batchbrew.retrieval.evidence.fragments import COST_STEPS
from batchbrew.retrieval.spectra.adducts import (
    ELECTRON,
    HYDROGEN,
    Adduct,
    element_masses,
    parse_formula,
)
from batchbrew.retrieval.structures.description import unpacked
from batchbrew.stats.segments import spans

REVISION = 1
"""Raise it when a measure changes, so that older calibrations refuse the new scores."""
NAMES = ("one_cut", "two_cuts", "subformula", "likelihood", "rare_formulas")
_MOVED_HYDROGENS = np.arange(-3, 4)
_MOST_SUBFORMULAS = 50_000
_MOST_PEAKS = 100
_PRECURSOR_WINDOW = 2.5
_TOLERANCE_FLOOR_MZ = 200
_NOISE = 0.004
_HYDROGENS_PER_ATOM = {"C": 2, "Si": 2, "N": 1, "P": 1, "F": -1, "Cl": -1, "Br": -1, "I": -1}


@dataclass(frozen=True)
class Peaks:
    """The fragment peaks of several spectra, end to end."""

    masses: np.ndarray
    """Of the singly charged fragment with its electrons put back, less the proton."""
    tolerances: np.ndarray
    weights: np.ndarray
    """Shares of their spectrum's square-root intensity."""
    spectra: np.ndarray
    carriers: np.ndarray
    n_spectra: int

    @classmethod
    def of(
        cls, spectra: Sequence[tuple[np.ndarray, np.ndarray, float, Adduct]], ppm: float
    ) -> "Peaks":
        parts = []
        for number, (mzs, intensities, precursor, adduct) in enumerate(spectra):
            is_fragment = (
                (intensities > 0)
                & (np.abs(mzs - precursor) > _PRECURSOR_WINDOW)
                & (mzs < precursor * abs(adduct.charge))
            )
            mzs, roots = mzs[is_fragment], np.sqrt(intensities[is_fragment])
            strongest = np.lexsort((mzs, -roots))[:_MOST_PEAKS]
            mzs, roots = mzs[strongest], roots[strongest]
            masses = mzs - np.sign(adduct.charge) * (HYDROGEN - ELECTRON)
            tolerances = np.maximum(mzs, _TOLERANCE_FLOOR_MZ) * ppm / 1e6
            parts.append(
                (
                    masses,
                    tolerances,
                    roots / roots.sum(),
                    np.full(len(mzs), number),
                    np.full(len(mzs), adduct.carrier),
                )
            )
        masses, tolerances, weights, owners, carriers = map(
            np.concatenate, zip(*parts, strict=True)
        )
        return cls(masses, tolerances, weights, owners, carriers, len(spectra))

    def readings(self) -> tuple[np.ndarray, np.ndarray]:
        """Each peak's mass, and again without the adduct's metal if it has one."""
        peaks = np.append(np.arange(len(self.masses)), np.flatnonzero(self.carriers))
        return peaks, np.append(self.masses, (self.masses - self.carriers)[self.carriers > 0])

    def total(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum of peaks × candidates over each spectrum."""
        totals = np.zeros((self.n_spectra, values.shape[1]))
        present, starts = np.unique(self.spectra, return_index=True)
        totals[present] = np.add.reduceat(values * self.weights[:, None], starts)
        return totals


def evidence(peaks: Peaks, candidates: Mapping[str, Sequence]) -> dict[str, np.ndarray]:
    """Each measure as spectra × candidates."""
    fewest_bonds, share = _match_fragments(peaks, candidates)
    formulas, formula_of = np.unique(candidates["formula"], return_inverse=True)
    has_formula = _match_formulas(peaks, formulas.tolist())[:, formula_of]
    likelihood = np.log1p(share / _NOISE)
    # More peaks are more evidence, so these grow with the spectrum's effective number of them.
    concentration = np.bincount(peaks.spectra, peaks.weights**2, peaks.n_spectra)
    depth = np.maximum(concentration, 1e-9)[:, None] ** -0.5

    rarity = -np.log((has_formula.sum(axis=1, keepdims=True) + 0.5) / (len(formula_of) + 0.5))
    measures = (
        peaks.total(fewest_bonds <= 1),
        peaks.total(fewest_bonds <= 2),
        peaks.total(has_formula),
        peaks.total(likelihood) * depth,
        peaks.total(has_formula * rarity) * depth,
    )
    return dict(zip(NAMES, measures, strict=True))


def _within(
    values: np.ndarray, centres: np.ndarray, tolerances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All pairs of a centre and a value within its tolerance, as their positions."""
    order = np.argsort(values)
    rising = values[order]
    first = np.searchsorted(rising, centres - tolerances)
    counts = np.searchsorted(rising, centres + tolerances) - first
    which = np.repeat(np.arange(len(centres)), counts)
    return which, order[spans(first, counts)]


def _match_fragments(
    peaks: Peaks, candidates: Mapping[str, Sequence]
) -> tuple[np.ndarray, np.ndarray]:
    """Per peak and candidate: the fewest bonds to break, and the best fragment's share of all."""
    masses, owners = unpacked(candidates["masses"], np.float32)
    n_bonds = unpacked(candidates["n_bonds"], np.uint8)[0]
    ease = np.exp(unpacked(candidates["costs"], np.uint8)[0] / -COST_STEPS)
    shape = len(peaks.masses), len(candidates["masses"])
    ease /= np.bincount(owners, ease, shape[1])[owners]
    rows, readings = peaks.readings()
    rows, moved = np.repeat(rows, len(_MOVED_HYDROGENS)), np.tile(_MOVED_HYDROGENS, len(rows))
    wanted = np.repeat(readings, len(_MOVED_HYDROGENS)) - moved * HYDROGEN
    which, found = _within(masses.astype(float), wanted, peaks.tolerances[rows])
    # Each broken bond moves one hydrogen either way. Anything else is a radical or a further loss.
    broken, moved = n_bonds[found].astype(int), moved[which]
    oddity = 1.5 * ((moved - broken) & 1) + 0.5 * np.maximum(np.abs(moved) - broken, 0)
    cells = rows[which] * shape[1] + owners[found]
    fewest, share = np.full(shape, 4), np.zeros(shape)
    np.minimum.at(fewest.reshape(-1), cells, broken)
    np.maximum.at(share.reshape(-1), cells, ease[found] * np.exp(-oddity))
    return fewest, share


@lru_cache(maxsize=2048)
def _skeletons(formula: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sub-formulas without hydrogen: mass, mass modulo hydrogen's, and room for hydrogens."""
    counts = parse_formula(formula)
    hydrogens = counts.pop("H", 0)
    masses, room = np.zeros(1), np.full(1, 2)
    if np.prod([n + 1.0 for n in counts.values()]) <= _MOST_SUBFORMULAS:
        for element, n in counts.items():
            masses = (masses[:, None] + np.arange(n + 1) * element_masses().get(element, 0)).ravel()
            room = (room[:, None] + np.arange(n + 1) * _HYDROGENS_PER_ATOM.get(element, 0)).ravel()
    return masses, masses % HYDROGEN, np.minimum(room, hydrogens + 2)


def _match_formulas(peaks: Peaks, formulas: Sequence[str]) -> np.ndarray:
    """Per peak and formula. Modulo hydrogen's mass, the number of hydrogens drops out."""
    tables = [_skeletons(formula) for formula in formulas]
    masses, residues, room = map(np.concatenate, zip(*tables, strict=True))
    owners = np.repeat(np.arange(len(tables)), [len(table[0]) for table in tables])
    rows, readings = peaks.readings()
    centres = (readings % HYDROGEN + HYDROGEN * np.array([[-1], [0], [1]])).ravel()
    which, found = _within(residues, centres, np.tile(peaks.tolerances[rows], 3))
    which %= max(len(rows), 1)
    hydrogens = np.round((readings[which] - masses[found]) / HYDROGEN)
    fits = (hydrogens >= -1) & (hydrogens <= room[found])
    explains = np.zeros((len(peaks.masses), len(formulas)), bool)
    explains[rows[which[fits]], owners[found[fits]]] = True
    return explains


def combined(measures: Mapping[str, np.ndarray]) -> np.ndarray:
    """One score for ranking without a model or a calibration."""
    return measures["likelihood"] + 3 * measures["subformula"]
