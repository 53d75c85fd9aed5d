"""What the fragment model knows of each loss and each fragment, as places in its tables.

A trait is hashed to a *place*, an index into the model's factors. The factors for its hydrogen
shifts follow that index. Stored models rely on all of this, so it must never change.
"""

from typing import NamedTuple

import numpy as np

from batchbrew.retrieval.evidence.compiled import compiled, mix
from batchbrew.retrieval.evidence.fragments import Fragments, summed
from batchbrew.retrieval.evidence.graphs import (
    DOUBLE,
    HYDROGEN_STEPS,
    NITROGEN,
    OXYGEN,
    SULFUR,
    Graph,
    atom_kinds,
)

# The tables for a loss: the kinds of its bonds, and for each bond what lies around either atom.
BOND_ELEMENTS, BOND_ATOMS, STAYING_SIDE, LEAVING_SIDE = range(4)
# The tables for a fragment.
SIZE, CHARGE_SITE, ION_FORMULA, LOSS_FORMULA, BONDS_AND_SITE = range(4, 9)
N_TABLES = 9
TABLE_SIZE = 1 << 18
N_LOSS_COLUMNS = 6
NOWHERE = -1
_N_SITES = 5


class Traits(NamedTuple):
    """Places, which are numbered through all tables, end to end."""

    of_losses: np.ndarray
    of_fragments: np.ndarray


@compiled
def traits(graph: Graph, fragments: Fragments, mode: int) -> Traits:
    """The places of each loss and fragment. Each `mode` of ion has its own."""
    kinds, losses = atom_kinds(graph), fragments.losses
    of_losses = np.full((len(losses.costs), N_LOSS_COLUMNS), NOWHERE, np.int32)
    for loss in range(1, len(of_losses)):
        cut, elements, atoms = 4 * mode + losses.n_bonds[loss], 0, 0
        for place in range(losses.n_bonds[loss]):
            stays, leaves = losses.bonds[loss, place, 0], losses.bonds[loss, place, 1]
            elements += mix(mix(kinds[0, stays], kinds[0, leaves]), losses.bonds[loss, place, 2])
            atoms += mix(kinds[1, stays], kinds[1, leaves])
            staying, leaving = (
                mix(kinds[2, stays], kinds[0, leaves]),
                mix(kinds[0, stays], kinds[2, leaves]),
            )
            of_losses[loss, 2 + place] = _place(STAYING_SIDE, staying, cut, 0)
            of_losses[loss, 4 + place] = _place(LEAVING_SIDE, leaving, cut, 0)
        of_losses[loss, 0] = _place(BOND_ELEMENTS, elements, cut, 0)
        of_losses[loss, 1] = _place(BOND_ATOMS, atoms, cut, 0)

    hydrogens, sites = summed(fragments, graph.hydrogens), summed(fragments, _sites(graph))
    whole = fragments.masses[0]
    of_fragments = np.zeros((len(sites), N_TABLES - SIZE), np.int32)
    for number in range(len(sites)):
        first, second, mass = (
            fragments.first[number],
            fragments.second[number],
            fragments.masses[number],
        )
        cuts = 16 * mode + 4 * losses.n_bonds[first] + losses.n_bonds[second]
        site, lost_site = _best_site(sites[number]), _best_site(sites[0] - sites[number])
        lost_hydrogens = hydrogens[0] - hydrogens[number]
        skeleton = mass - hydrogens[number] * HYDROGEN_STEPS
        lost_skeleton = whole - mass - lost_hydrogens * HYDROGEN_STEPS
        places = of_fragments[number]
        places[0] = _place(SIZE, 8 * mass // max(whole, 1), cuts, 0)
        places[1] = _place(CHARGE_SITE, 8 * site + lost_site, cuts, 0)
        # With the hydrogens as an offset, a formula has one weight however it came about.
        places[2] = _place(ION_FORMULA, skeleton, mode, hydrogens[number])
        places[3] = _place(LOSS_FORMULA, lost_skeleton, mode, -lost_hydrogens)
        places[4] = _place(BONDS_AND_SITE, of_losses[first, 0] + of_losses[second, 0], site, 0)
    return Traits(of_losses, of_fragments)


@compiled
def _place(table: int, trait: int, context: int, offset: int) -> int:
    """The last places of a table are left for the shifts."""
    return table * TABLE_SIZE + ((mix(trait, context) & 0xFFFFFFFF) + 1024 + offset) % (
        TABLE_SIZE - 8
    )


@compiled
def _sites(graph: Graph) -> np.ndarray:
    """For each atom, a 1 in the byte for its kind of charge site, so that sums count the sites.

    From the lowest byte, which is the likeliest site: amines, aromatic nitrogen and anilines, other
    nitrogen, aromatic rings, and O or S.
    """
    n_atoms = len(graph.elements)
    is_acyl, rank = np.zeros(n_atoms, np.int64), graph.is_aromatic.copy()
    for bond in range(len(graph.orders)):
        if graph.orders[bond] == DOUBLE and graph.elements[graph.targets[bond]] in (OXYGEN, SULFUR):
            is_acyl[graph.sources[bond]] = 1
    for bond in range(len(graph.orders)):
        atom, other = graph.sources[bond], graph.targets[bond]
        is_weak = is_acyl[other] or graph.orders[bond] > DOUBLE or graph.elements[other] == OXYGEN
        rank[atom] = max(rank[atom], 2 if is_weak else graph.is_aromatic[other])
    sites = np.zeros(n_atoms, np.int64)
    for atom in range(n_atoms):
        if graph.elements[atom] == NITROGEN:
            sites[atom] = 1 << 8 * rank[atom]
        elif graph.is_aromatic[atom]:
            sites[atom] = 1 << 24
        elif graph.elements[atom] in (OXYGEN, SULFUR):
            sites[atom] = 1 << 32
    return sites


@compiled
def _best_site(counts: int) -> int:
    site = 0
    while site < _N_SITES and not counts >> 8 * site & 255:
        site += 1
    return site
