"""The pieces that a molecule falls into when up to three bonds break, and how readily.

A cut is one bond outside rings, or two bonds of a ring. Each cut is a row of the atoms on one side
of it, so one matrix product gives the masses between any two cuts.
"""

from collections import defaultdict
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from batchbrew.formats.molecules.structures import rdkit
from batchbrew.retrieval.spectra.adducts import HYDROGEN, element_masses

MOST_ATOMS = 200
_MOST_CUTS = 120  # the cheapest, which bounds the work on a large structure
_MASS_STEPS = 10_000
COST_STEPS = 10


class Fragments(NamedTuple):
    masses: np.ndarray
    """Rising, with each atom's own hydrogens."""
    costs: np.ndarray
    """The summed strength of the broken bonds, in tenths."""
    n_bonds: np.ndarray


@cache
def _atomic_masses() -> np.ndarray:
    return np.array([0, *element_masses().values(), *[0] * 20])


def fragment(molecule: Any) -> Fragments:
    atoms = list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
    elements = [atom.GetAtomicNum() for atom in atoms]
    masses = _atomic_masses()[elements] + HYDROGEN * np.array(
        [atom.GetTotalNumHs() for atom in atoms]
    )
    sides, costs, n_bonds = _cuts(rdkit().GetAdjacencyMatrix(molecule, useBO=True), elements)
    total, one = masses.sum(), sides @ masses
    # Pairs of a chain bond and any other cut. What lies between them is on a side of each.
    chain = np.flatnonzero(n_bonds == 1)
    both = (sides[chain] * masses) @ sides.T
    first, second = one[chain, None] - both, one - both
    quarters = np.stack([both, first, second, total - both - first - second])
    # One quarter is empty, and the one opposite to it lies between the cuts.
    between = (quarters[::-1] * (quarters < 0.5)).sum(axis=0)
    is_pair = (quarters < 0.5).sum(axis=0) == 1
    labels = costs * 4 + n_bonds
    packed = np.concatenate([[total], one, total - one, between[is_pair]])
    packed = (packed * _MASS_STEPS + 0.5).astype(np.int64) << 10
    packed |= np.concatenate([[0], labels, labels, (labels[chain, None] + labels)[is_pair]])
    packed.sort()
    packed = packed[np.append(True, np.diff(packed >> 10) > 0)]  # the cheapest way to each mass
    return Fragments(
        ((packed >> 10) / _MASS_STEPS).astype(np.float32),
        (packed >> 2 & 255).astype(np.uint8),
        (packed & 3).astype(np.uint8),
    )


def _bond_costs(orders: np.ndarray, elements: list[int]) -> np.ndarray:
    """Bonds to N, O, P and S break first. Aromatic atoms and multiple bonds resist."""
    is_hetero = np.array([element in (7, 8, 15, 16) for element in elements])
    is_aromatic = (orders == 1.5).any(axis=1)
    costs = 16 - 8 * (is_hetero[:, None] | is_hetero) + 6 * (is_aromatic[:, None] | is_aromatic)
    return costs + 6 * (orders > 1)


def _cuts(orders: np.ndarray, elements: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cut's side, cost and number of bonds.

    In a spanning tree, label each bond by the ring-closing bonds whose rings it lies in. A bond
    with no label is a cut, and so are any two with the same label.
    """
    n_atoms = len(elements)
    neighbours: list[list[int]] = [[] for _ in range(n_atoms)]
    rows, columns = np.nonzero(orders)
    bonds = list(zip(rows.tolist(), columns.tolist(), strict=True))
    for atom, other in bonds:
        neighbours[atom].append(other)
    parents, order = {0: 0}, [0]
    for atom in order:
        for other in neighbours[atom]:
            if other not in parents:
                parents[other] = atom
                order.append(other)
    bond_costs = _bond_costs(orders, elements).tolist()
    labels, below = [0] * n_atoms, [1 << atom for atom in range(n_atoms)]
    alike: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for atom, other in bonds:
        if atom < other and parents.get(atom) != other and parents.get(other) != atom:
            ring = 1 << len(alike)
            alike[ring].append((bond_costs[atom][other], 0))
            labels[atom] ^= ring
            labels[other] ^= ring
    for atom in reversed(order[1:]):
        parent = parents[atom]
        labels[parent] ^= labels[atom]
        below[parent] |= below[atom]
        alike[labels[atom]].append((bond_costs[atom][parent], below[atom]))
    cuts = [(cost, 1, side) for cost, side in alike.pop(0, [])]
    cuts += [
        (a[0] + b[0], 2, a[1] ^ b[1]) for ring in alike.values() for a, b in combinations(ring, 2)
    ]
    if len(cuts) > _MOST_CUTS:  # by cost alone, so that the order of the atoms does not matter
        limit = sorted(cuts)[_MOST_CUTS][0]
        cuts = [cut for cut in cuts if cut[0] < limit or cut[1] == 1]
    width = (n_atoms + 7) // 8
    bits = np.frombuffer(b"".join(side.to_bytes(width, "little") for *_, side in cuts), np.uint8)
    sides = np.unpackbits(bits.reshape(-1, width), axis=1, count=n_atoms, bitorder="little")
    return (
        sides.astype(float),
        np.array([c[0] for c in cuts], np.int64),
        np.array([c[1] for c in cuts], np.int64),
    )
