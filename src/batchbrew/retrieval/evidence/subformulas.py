"""Which peaks are a part of each formula."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from batchbrew.retrieval.evidence.peaks import Peaks
from batchbrew.retrieval.spectra.adducts import HYDROGEN, element_masses, parse_formula
from batchbrew.stats.segments import spans

_MOST_SUBFORMULAS = 50_000
_HYDROGENS_PER_ATOM = {"C": 2, "Si": 2, "N": 1, "P": 1, "F": -1, "Cl": -1, "Br": -1, "I": -1}


def subformula_errors(peaks: Peaks, formulas: Sequence[str]) -> np.ndarray:
    """Peaks × formulas: the least mass error, in tolerances. Infinite where none is within one."""
    distinct, places = np.unique(formulas, return_inverse=True)
    tables = [_skeletons(formula) for formula in distinct.tolist()]
    masses, residues, room = map(np.concatenate, zip(*tables, strict=True))
    owners = np.repeat(np.arange(len(tables)), [len(table[0]) for table in tables])
    rows, readings = peaks.readings()
    # Modulo hydrogen's mass, the number of hydrogens drops out.
    centres = (readings % HYDROGEN + HYDROGEN * np.array([[-1], [0], [1]])).ravel()
    which, found = _within(residues, centres, np.tile(peaks.tolerances[rows], 3))
    distances = np.abs(residues[found] - centres[which])
    which %= max(len(rows), 1)
    hydrogens = np.round((readings[which] - masses[found]) / HYDROGEN)
    fits = (hydrogens >= -1) & (hydrogens <= room[found])
    errors, matched = np.full((len(peaks.masses), len(tables)), np.inf), rows[which[fits]]
    cells = matched * len(tables) + owners[found[fits]]
    np.minimum.at(errors.reshape(-1), cells, distances[fits] / peaks.tolerances[matched])
    return errors[:, places]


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
