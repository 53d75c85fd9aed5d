"""How much of a spectrum each candidate explains, by fixed rules. This needs no training.

Every measure is 0 for a candidate that explains no peak, and none looks at the structure alone,
so a structure cannot score by being popular.
"""

from collections.abc import Mapping

import numpy as np

from batchbrew.retrieval.evidence.compiled import compiled, mix
from batchbrew.retrieval.evidence.fragments import COST_STEPS, Fragments, fragment
from batchbrew.retrieval.evidence.graphs import Graphs, graph_at
from batchbrew.retrieval.evidence.peaks import MOST_MOVED, Peaks, Targets, matches

REVISION = 1
"""Raise it when a measure changes, so that older calibrations refuse the new scores."""
_NOISE = 0.004
_UNEXPLAINED = 4


def measures(peaks: Peaks, graphs: Graphs, formula_errors: np.ndarray) -> dict[str, np.ndarray]:
    """Each as spectra × candidates."""
    fewest_bonds, shares = best_fragments(graphs, peaks.targets())
    has_formula, depth = np.isfinite(formula_errors), peaks.depth()
    rarity = -np.log((has_formula.sum(axis=1, keepdims=True) + 0.5) / (has_formula.shape[1] + 0.5))
    return {
        "one_cut": peaks.total(fewest_bonds <= 1),
        "two_cuts": peaks.total(fewest_bonds <= 2),
        "subformula": peaks.total(has_formula),
        "likelihood": peaks.total(np.log1p(shares / _NOISE)) * depth,
        "rare_formulas": peaks.total(has_formula * rarity) * depth,
    }


def combined(found: Mapping[str, np.ndarray]) -> np.ndarray:
    """One score for ranking without a model or a calibration."""
    return found["likelihood"] + 3 * found["subformula"]


@compiled
def best_fragments(graphs: Graphs, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """Per peak and candidate: the fewest bonds to break, and the best fragment's share of all."""
    shape = len(targets.tolerances), len(graphs.starts) - 1
    fewest, shares = np.full(shape, _UNEXPLAINED), np.zeros(shape)
    for candidate in range(shape[1]):
        graph = graph_at(graphs, candidate)
        if not len(graph.elements):
            continue
        masses, costs, n_bonds = cheapest(fragment(graph))
        total = 0.0
        for cost in costs:
            total += np.exp(-cost / COST_STEPS)
        found = matches(masses, targets)
        for match in range(len(found.peaks)):
            number, peak = found.fragments[match], found.peaks[match]
            broken, moved = n_bonds[number], found.shifts[match] - MOST_MOVED
            # A broken bond moves one hydrogen either way. Else it is a radical or a further loss.
            oddity = 1.5 * ((moved - broken) & 1) + 0.5 * max(abs(moved) - broken, 0)
            share = np.exp(-costs[number] / COST_STEPS - oddity) / total
            fewest[peak, candidate] = min(fewest[peak, candidate], broken)
            shares[peak, candidate] = max(shares[peak, candidate], share)
    return fewest, shares


@compiled
def cheapest(fragments: Fragments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each mass once, with the cost and the number of bonds of the cheapest way to it."""
    losses, n_slots = fragments.losses, 4
    while n_slots < 2 * len(fragments.masses):
        n_slots *= 2
    places, kept, n = np.full(n_slots, -1), np.zeros((3, len(fragments.masses)), np.int64), 0
    for number in range(len(fragments.masses)):
        mass, first, second = (
            fragments.masses[number],
            fragments.first[number],
            fragments.second[number],
        )
        cost = losses.costs[first] + losses.costs[second]
        n_bonds = losses.n_bonds[first] + losses.n_bonds[second]
        slot = mix(mass, 0) & (n_slots - 1)
        while places[slot] >= 0 and kept[0, places[slot]] != mass:
            slot = (slot + 1) & (n_slots - 1)
        if places[slot] < 0:
            places[slot], kept[0, n], kept[1, n] = n, mass, cost + 1
            n += 1
        place = places[slot]
        if 4 * cost + n_bonds < 4 * kept[1, place] + kept[2, place]:
            kept[1, place], kept[2, place] = cost, n_bonds
    return kept[0, :n], kept[1, :n], kept[2, :n]
