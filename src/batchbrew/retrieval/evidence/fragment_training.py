"""Fit the fragment model by iterative scaling, one table at a time, from coarse traits to fine.

Each factor is scaled by the intensity that its fragments have in the library, over that which the
model expects of them. A prior count keeps the factors of rare traits near 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchbrew.retrieval.evidence import fragment_traits as table
from batchbrew.retrieval.evidence.compiled import compiled
from batchbrew.retrieval.evidence.fragment_model import (
    FACTORS,
    LOG_STEPS,
    N_LOSS_SHIFTS,
    member_of,
    mode_of,
    shared_shifts,
    weigh,
)
from batchbrew.retrieval.evidence.fragment_traits import N_TABLES, TABLE_SIZE, Traits, traits
from batchbrew.retrieval.evidence.fragments import Fragments, fragment
from batchbrew.retrieval.evidence.graphs import Graphs, graph_at, graphs_of
from batchbrew.retrieval.evidence.peaks import N_SHIFTS, Matches, Peaks, Spectrum, Targets, matches

_COARSE = (
    *(table.BOND_ELEMENTS, table.SIZE, table.CHARGE_SITE),
    *(table.BOND_ATOMS, table.ION_FORMULA, table.LOSS_FORMULA),
)
_STEPS = (*_COARSE, *_COARSE, table.BONDS_AND_SITE, table.STAYING_SIDE, table.LEAVING_SIDE)
_PRIOR_COUNT = 0.1  # in molecules
_NOISE = 0.001
_DAMPING = (0.7, 0.7, 0.5, 0.5, 1, 1, 1, 1, 1)
"""For each table. A fragment has several losses and bonds, whose full steps would overshoot."""


class Examples(NamedTuple):
    """Molecules with one spectrum each."""

    graphs: Graphs
    modes: Sequence[int]
    targets: Sequence[Targets]
    weights: Sequence[np.ndarray]


def examples_of(graphs: Sequence[bytes], spectra: Sequence[Spectrum], ppm: float) -> Examples:
    peaks = [Peaks.of([spectrum], ppm) for spectrum in spectra]
    modes = [mode_of(spectrum.adduct) for spectrum in spectra]
    return Examples(
        graphs_of(graphs), modes, [p.targets() for p in peaks], [p.weights for p in peaks]
    )


def fit_member(examples: Examples, member: int) -> np.ndarray:
    """Fit one member's factors on the molecules that it will not score."""
    graphs, known = examples.graphs, []
    for number, (mode, targets, weights) in enumerate(zip(*examples[1:], strict=True)):
        if member_of(graph := graph_at(graphs, number)) != member:
            fragments = fragment(graph)
            found = matches(fragments.masses, targets)
            known.append((_compact(fragments), traits(graph, fragments, mode), found, weights))
    factors = np.zeros((N_TABLES, TABLE_SIZE), np.uint8)
    for step in _STEPS:
        counts = np.zeros((2, TABLE_SIZE))
        for example in known:
            _count(*example, factors.reshape(-1), step, counts)
        observed, expected = counts
        ratios = (observed + _PRIOR_COUNT) / (expected + _PRIOR_COUNT * FACTORS[factors[step]])
        logs = factors[step].view(np.int8) + np.log(ratios) * _DAMPING[step] * LOG_STEPS
        factors[step] = np.clip(np.round(logs), -127, 127).astype(np.int8).view(np.uint8)
    return factors.reshape(-1)


def _compact(fragments: Fragments) -> Fragments:
    """Copy its pairs, which are views that would keep a far larger array alive."""
    return fragments._replace(first=fragments.first.copy(), second=fragments.second.copy())


@compiled
def _count(
    fragments: Fragments,
    places: Traits,
    found: Matches,
    peak_weights: np.ndarray,
    factors: np.ndarray,
    step: int,
    counts: np.ndarray,
) -> None:
    """Add a molecule's observed and expected intensities to those of the table `step`."""
    of_losses, shares = weigh(fragments, places, factors)
    by_fragment = _intensities(shares, found, peak_weights)
    if step >= table.SIZE:
        _add(by_fragment, places.of_fragments, step, counts)
        return
    # A fragment's intensity goes to the ways in which its two losses can share its shift.
    by_loss = np.zeros((2, len(of_losses), N_LOSS_SHIFTS))
    for number in range(len(shares)):
        first, second = fragments.first[number], fragments.second[number]
        for shift in range(N_SHIFTS):
            total = 0.0
            for own in shared_shifts(shift):
                total += of_losses[first, own] * of_losses[second, shift + 1 - own]
            for own in shared_shifts(shift):
                way = of_losses[first, own] * of_losses[second, shift + 1 - own] / max(total, 1e-30)
                for kind in range(2):
                    by_loss[kind, first, own] += way * by_fragment[kind, number, shift]
                    by_loss[kind, second, shift + 1 - own] += way * by_fragment[kind, number, shift]
    _add(by_loss, places.of_losses, step, counts)


@compiled
def _intensities(shares: np.ndarray, found: Matches, peak_weights: np.ndarray) -> np.ndarray:
    """Observed and expected, by fragment and shift. The fragments that match a peak share it."""
    explained, intensities = np.zeros(len(peak_weights)), np.zeros((2, len(shares), N_SHIFTS))
    for match in range(len(found.peaks)):
        explained[found.peaks[match]] += shares[found.fragments[match], found.shifts[match]]
    total = 0.0
    for match in range(len(found.peaks)):
        number, shift, peak = found.fragments[match], found.shifts[match], found.peaks[match]
        intensity = peak_weights[peak] * shares[number, shift] / (explained[peak] + _NOISE)
        intensities[0, number, shift] += intensity
        total += intensity
    for number in range(len(shares)):
        for shift in range(N_SHIFTS):
            intensities[1, number, shift] = total * shares[number, shift]
    return intensities


@compiled
def _add(intensities: np.ndarray, places: np.ndarray, step: int, counts: np.ndarray) -> None:
    for row in range(len(places)):
        for column in range(places.shape[1]):
            place = places[row, column] - step * TABLE_SIZE
            if 0 <= place < TABLE_SIZE:
                for kind in range(2):
                    for shift in range(intensities.shape[2]):
                        counts[kind, place + shift] += intensities[kind, row, shift]
