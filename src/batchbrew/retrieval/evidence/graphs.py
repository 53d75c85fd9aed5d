"""A molecule as atoms and bonds, read from the `graph` of its description."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from batchbrew.retrieval.evidence.compiled import compiled, mix
from batchbrew.retrieval.spectra.adducts import HYDROGEN, element_masses

MASS_STEPS = 10**7
"""Masses are integers, so that pieces of equal formula have equal mass."""
HYDROGEN_STEPS = round(HYDROGEN * MASS_STEPS)
SINGLE, AROMATIC, DOUBLE = 2, 3, 4
NITROGEN, OXYGEN, PHOSPHORUS, SULFUR = 7, 8, 15, 16


class Graphs(NamedTuple):
    """The coded graphs of several molecules, end to end."""

    codes: np.ndarray
    starts: np.ndarray
    element_masses: np.ndarray


class Graph(NamedTuple):
    elements: np.ndarray
    hydrogens: np.ndarray
    masses: np.ndarray
    """Of the atoms without their hydrogens."""
    highest_order: np.ndarray
    is_aromatic: np.ndarray
    first_bond: np.ndarray
    """Each bond is listed from both of its atoms, in the order of the atoms."""
    sources: np.ndarray
    targets: np.ndarray
    orders: np.ndarray
    """Twice the bond order, so that an aromatic bond is 3."""


def graphs_of(column: Sequence[bytes]) -> Graphs:
    starts = np.cumsum([0, *map(len, column)]) // 4
    return Graphs(np.frombuffer(b"".join(column), np.int32), starts, _element_masses())


@cache
def _element_masses() -> np.ndarray:
    masses = np.array([0, *element_masses().values(), *[0] * 20])
    return np.round(masses * MASS_STEPS).astype(np.int64)


@compiled
def graph_at(graphs: Graphs, number: int) -> Graph:
    start = graphs.starts[number]
    n_atoms = graphs.codes[start]
    n_bonds = graphs.starts[number + 1] - start - 1 - n_atoms
    atoms, bonds = np.zeros((6, n_atoms + 1), np.int64), np.zeros((3, n_bonds), np.int64)
    graph = Graph(
        elements=atoms[0, :n_atoms],
        hydrogens=atoms[1, :n_atoms],
        masses=atoms[2, :n_atoms],
        highest_order=atoms[3, :n_atoms],
        is_aromatic=atoms[4, :n_atoms],
        first_bond=atoms[5],
        sources=bonds[0],
        targets=bonds[1],
        orders=bonds[2],
    )
    for bond in range(n_bonds):
        code = graphs.codes[start + 1 + n_atoms + bond]
        source, order = (code >> 3) // n_atoms, code & 7
        graph.sources[bond], graph.targets[bond] = source, (code >> 3) % n_atoms
        graph.orders[bond] = order
        graph.highest_order[source] = max(graph.highest_order[source], order)
        graph.is_aromatic[source] |= order == AROMATIC
        graph.first_bond[source + 1] += 1
    for atom in range(n_atoms):
        code = graphs.codes[start + 1 + atom]
        graph.elements[atom], graph.hydrogens[atom] = code >> 4, code & 15
        graph.masses[atom] = graphs.element_masses[code >> 4]
        graph.first_bond[atom + 1] += graph.first_bond[atom]
    return graph


@compiled
def walk(graph: Graph, root: int) -> tuple[np.ndarray, np.ndarray]:
    """The atoms, nearest to the root first, and for each atom the bond that led to it."""
    n_atoms = len(graph.elements)
    order, arrivals = np.zeros(n_atoms, np.int64), np.full(n_atoms, -1)
    order[0], n_seen = root, 1
    for place in range(n_atoms):
        atom = order[place]
        for bond in range(graph.first_bond[atom], graph.first_bond[atom + 1]):
            target = graph.targets[bond]
            if arrivals[target] < 0 and target != root:
                arrivals[target], order[n_seen] = bond, target
                n_seen += 1
    return order, arrivals


@compiled
def ring_labels(graph: Graph, order: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """For each bond, a hash of the set of rings that it lies in, or 0 outside rings.

    A bond is listed in both directions, and only one gets the label: the direction of the walk or,
    for a bond that closes a ring, that towards the higher atom.
    """
    labels, open_rings = np.zeros(len(graph.orders), np.int64), np.zeros(len(order), np.int64)
    for bond in range(len(labels)):
        source, target = graph.sources[bond], graph.targets[bond]
        is_walked_back = arrivals[source] >= 0 and graph.sources[arrivals[source]] == target
        if source < target and arrivals[target] != bond and not is_walked_back:
            labels[bond] = mix(bond, 1)
            open_rings[source] ^= labels[bond]
            open_rings[target] ^= labels[bond]
    for place in range(len(order) - 1, 0, -1):
        atom = order[place]
        labels[arrivals[atom]] = open_rings[atom]
        open_rings[graph.sources[arrivals[atom]]] ^= open_rings[atom]
    return labels


@compiled
def atom_kinds(graph: Graph) -> np.ndarray:
    """Four hashes of each atom, each finer than the last.

    They hold its element and highest bond order; its hydrogens, bonds and whether it is in a
    ring; its neighbours; and theirs.
    """
    n_atoms = len(graph.elements)
    order, arrivals = walk(graph, 0)
    labels, in_ring = ring_labels(graph, order, arrivals), np.zeros(n_atoms, np.int64)
    for bond in range(len(labels)):
        if labels[bond]:
            in_ring[graph.sources[bond]] = in_ring[graph.targets[bond]] = 1
    kinds = np.zeros((4, n_atoms), np.int64)
    for atom in range(n_atoms):
        degree = graph.first_bond[atom + 1] - graph.first_bond[atom]
        kinds[0, atom] = mix(graph.elements[atom], graph.highest_order[atom])
        kinds[1, atom] = mix(
            kinds[0, atom], graph.hydrogens[atom] * 64 + degree * 2 + in_ring[atom]
        )
    for level, around in ((2, 0), (3, 2)):
        for bond in range(len(labels)):
            neighbour = mix(kinds[around, graph.targets[bond]], graph.orders[bond])
            kinds[level, graph.sources[bond]] += neighbour
        for atom in range(n_atoms):
            kinds[level, atom] = mix(kinds[level, atom], kinds[level - 1, atom])
    return kinds
