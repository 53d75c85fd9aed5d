"""The fragments that a molecule falls into when up to three bonds break, and how readily.

A cut is one bond outside rings, or two bonds of a ring, and either side of it is a loss. A fragment
is what stays after no loss, one, or two of which at least one is outside rings.
"""

from typing import NamedTuple

import numpy as np

from batchbrew.retrieval.evidence.compiled import compiled
from batchbrew.retrieval.evidence.graphs import (
    HYDROGEN_STEPS,
    NITROGEN,
    OXYGEN,
    PHOSPHORUS,
    SINGLE,
    SULFUR,
    Graph,
    ring_labels,
    walk,
)

COST_STEPS = 10
_MOST_CUTS = 120  # the cheapest, which bounds the work on a large structure
_HIGHEST_COST = 56


class Losses(NamedTuple):
    """Row 0 is the loss of nothing. After it come the two sides of each cut, in pairs."""

    has_atom: np.ndarray
    n_bonds: np.ndarray
    costs: np.ndarray
    """The summed strength of the broken bonds, in tenths."""
    bonds: np.ndarray
    """Losses × broken bonds × (the atom that stays, the atom that leaves, the order)."""


class Fragments(NamedTuple):
    """Each is the molecule less its `first` and `second` loss. Row 0 is the whole molecule."""

    losses: Losses
    first: np.ndarray
    second: np.ndarray
    masses: np.ndarray
    """In `MASS_STEPS`, before any hydrogen moves."""


@compiled
def fragment(graph: Graph) -> Fragments:
    losses = _losses(graph)
    n_losses, has_atom, leaving = len(losses.costs), losses.has_atom, losses.bonds[:, 0, 1]
    pairs, n_pairs = np.empty((2, n_losses * (n_losses + 1) // 2), np.int64), n_losses
    for first in range(n_losses):
        pairs[0, first], pairs[1, first] = first, 0
        if losses.n_bonds[first] != 1:
            continue
        for second in range(1, n_losses):
            is_new = second < first or losses.n_bonds[second] == 2
            is_other_cut = (first - 1) // 2 != (second - 1) // 2
            overlaps = has_atom[second, leaving[first]] or has_atom[first, leaving[second]]
            if is_new and is_other_cut and not overlaps:
                pairs[0, n_pairs], pairs[1, n_pairs] = first, second
                n_pairs += 1
    fragments = Fragments(losses, pairs[0, :n_pairs], pairs[1, :n_pairs], pairs[0, :0])
    weights = graph.masses.copy()
    for atom in range(len(weights)):
        weights[atom] += graph.hydrogens[atom] * HYDROGEN_STEPS
    return Fragments(losses, fragments.first, fragments.second, summed(fragments, weights))


@compiled
def summed(fragments: Fragments, values: np.ndarray) -> np.ndarray:
    """For each fragment, the sum of its atoms' values."""
    has_atom = fragments.losses.has_atom
    lost, total = np.zeros(len(has_atom), np.int64), 0
    for atom in range(len(values)):
        total += values[atom]
        for loss in range(len(lost)):
            lost[loss] += has_atom[loss, atom] * values[atom]
    sums = np.zeros(len(fragments.first), np.int64)
    for number in range(len(sums)):
        sums[number] = total - lost[fragments.first[number]] - lost[fragments.second[number]]
    return sums


@compiled
def _losses(graph: Graph) -> Losses:
    n_atoms = len(graph.elements)
    order, arrivals = walk(graph, 0)
    # The atoms that the walk reached through each bond. The last row is for no bond.
    beyond = np.zeros((len(graph.orders) + 1, n_atoms), np.bool_)
    for place in range(1, n_atoms):
        bond = arrivals[order[place]]
        while bond >= 0:
            beyond[bond, order[place]] = True
            bond = arrivals[graph.sources[bond]]
    cuts = _cuts(graph, arrivals, ring_labels(graph, order, arrivals))
    n_losses = 2 * len(cuts) + 1
    has_atom, bonds = np.zeros((n_losses, n_atoms), np.bool_), np.zeros((n_losses, 2, 3), np.int64)
    n_bonds, costs = np.zeros(n_losses, np.int64), np.zeros(n_losses, np.int64)
    for loss in range(1, n_losses):
        cut = cuts[(loss - 1) // 2]
        n_bonds[loss], costs[loss] = 1 + (cut[1] >= 0), cut[2]
        for atom in range(n_atoms):
            has_atom[loss, atom] = beyond[cut[0], atom] ^ beyond[cut[1], atom] ^ (loss % 2 == 0)
        for place in range(n_bonds[loss]):
            source, target = graph.sources[cut[place]], graph.targets[cut[place]]
            source_leaves = int(has_atom[loss, source])
            bonds[loss, place, source_leaves], bonds[loss, place, 1 - source_leaves] = (
                source,
                target,
            )
            bonds[loss, place, 2] = graph.orders[cut[place]]
    return Losses(has_atom, n_bonds, costs, bonds)


@compiled
def _cuts(graph: Graph, arrivals: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Rows of a bond, a second bond or -1, and their cost.

    Two ring bonds cut the molecule in two if they have the same label.
    """
    n_bonds = len(labels)
    cuts, n_cuts = np.empty((n_bonds * n_bonds // 4 + 1, 3), np.int64), 0
    by_cost = np.zeros(_HIGHEST_COST + 1, np.int64)
    for bond in range(n_bonds):
        for other in range(-1, bond if labels[bond] else 0):
            if other < 0:
                is_cut = labels[bond] == 0 and arrivals[graph.targets[bond]] == bond
            else:
                is_cut = labels[other] == labels[bond]
            if is_cut:
                cost = _cost(graph, bond) + (_cost(graph, other) if other >= 0 else 0)
                cuts[n_cuts, 0], cuts[n_cuts, 1], cuts[n_cuts, 2] = bond, other, cost
                by_cost[cost] += 1
                n_cuts += 1
    # Ring cuts are capped by cost and not by count, so that the order of atoms does not matter.
    limit, n_cheaper = 0, 0
    while limit <= _HIGHEST_COST and n_cheaper + by_cost[limit] <= _MOST_CUTS:
        n_cheaper += by_cost[limit]
        limit += 1
    n_kept = 0
    for number in range(n_cuts):
        if cuts[number, 2] < limit or cuts[number, 1] < 0:
            for column in range(3):
                cuts[n_kept, column] = cuts[number, column]
            n_kept += 1
    return cuts[:n_kept]


@compiled
def _cost(graph: Graph, bond: int) -> int:
    """Bonds to N, O, P and S break first. Aromatic atoms and multiple bonds resist."""
    is_hetero, is_aromatic = False, False
    for atom in (graph.sources[bond], graph.targets[bond]):
        element = graph.elements[atom]
        is_hetero |= element in (NITROGEN, OXYGEN, PHOSPHORUS, SULFUR)
        is_aromatic |= graph.is_aromatic[atom] > 0
    return 16 - 8 * is_hetero + 6 * is_aromatic + 6 * (graph.orders[bond] > SINGLE)
