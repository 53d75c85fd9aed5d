"""Which of a molecule's fragments are seen, as learned from a library.

A fragment's weight is a product of factors: for each broken bond, for its formula and that of its
loss, and for where its charge can sit. Its share of the molecule's weights is the probability of
its peak. Training needs no wrong candidates, so it cannot learn which structures are popular.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchbrew.retrieval.evidence.compiled import compiled, mix
from batchbrew.retrieval.evidence.fragment_traits import NOWHERE, Traits, traits
from batchbrew.retrieval.evidence.fragments import COST_STEPS, Fragments, fragment
from batchbrew.retrieval.evidence.graphs import Graph, Graphs, graph_at
from batchbrew.retrieval.evidence.peaks import N_SHIFTS, Peaks, Targets, matches
from batchbrew.retrieval.spectra.adducts import Adduct

N_MEMBERS = 4
N_MODES = 4
LOG_STEPS = 16
"""Factors are stored as a byte each, which is their logarithm in these steps."""
FACTORS = np.exp(np.arange(256).astype(np.int8) / LOG_STEPS).astype(np.float32)
N_LOSS_SHIFTS = 5
# The prior weight of a loss that moves -2 to 2 hydrogens, with a row for 0, 1 and 2 broken bonds.
# Each bond usually moves one hydrogen, either way.
_USUAL_SHIFTS = np.array(
    [[0.05, 0.1, 1, 0.1, 0.05], [0.135, 1, 0.223, 1, 0.135], [1, 0.223, 1, 0.223, 1]], np.float32
)
_NOISE = 0.002
_TYPICAL_ERROR = 0.25  # in tolerances
_MOLECULES_FOR_HALF_TRUST = 50


class Weights(NamedTuple):
    of_losses: np.ndarray
    """Losses × the hydrogens that they move."""
    of_fragments: np.ndarray
    """Fragments × shifts. They sum to 1."""


@dataclass(frozen=True)
class FragmentModel:
    factors: np.ndarray
    """Members × table entries. A molecule is scored by the member that never saw its skeleton."""
    n_molecules: np.ndarray
    """How many molecules training had of each mode."""

    def likelihood(
        self, peaks: Peaks, graphs: Graphs, adduct: Adduct, by_rules: np.ndarray
    ) -> np.ndarray:
        """Spectra × candidates. For ions that training saw few of, it stays near `by_rules`."""
        mode = mode_of(adduct)
        shares = _peak_shares(graphs, peaks.targets(), mode, self.factors)
        # Heavy and weak peaks tell isomers apart more often than their intensity suggests.
        weights = np.sqrt(peaks.weights) * peaks.mzs
        learned = peaks.total(np.log1p(shares / _NOISE), weights) * peaks.depth()
        trust = self.n_molecules[mode] / (self.n_molecules[mode] + _MOLECULES_FOR_HALF_TRUST)
        return trust * learned + (1 - trust) * by_rules


def mode_of(adduct: Adduct | None) -> int:
    """Ions are learned in four modes: positive or negative, and with or without a `carrier`."""
    return (adduct.charge < 0) + 2 * bool(adduct.carrier) if adduct else 0


@compiled
def member_of(graph: Graph) -> int:
    """The member that scores it. Hydrogens do not count, so isomers and charged forms share one."""
    skeleton = 0
    for mass in graph.masses:
        skeleton += mass
    return mix(skeleton, 0) % N_MEMBERS


@compiled
def weigh(fragments: Fragments, places: Traits, factors: np.ndarray) -> Weights:
    losses = fragments.losses
    of_losses = np.zeros((len(losses.costs), N_LOSS_SHIFTS), np.float32)
    for loss in range(len(of_losses)):
        ease = np.exp(-losses.costs[loss] / COST_STEPS)
        for shift in range(N_LOSS_SHIFTS):
            of_losses[loss, shift] = ease * _USUAL_SHIFTS[losses.n_bonds[loss], shift]
        for column in range(places.of_losses.shape[1]):
            place = places.of_losses[loss, column]
            if place != NOWHERE:
                for shift in range(N_LOSS_SHIFTS):
                    of_losses[loss, shift] *= FACTORS[factors[place + shift]]
    of_fragments, total = np.zeros((len(fragments.masses), N_SHIFTS)), 0.0
    for number in range(len(of_fragments)):
        first, second = fragments.first[number], fragments.second[number]
        for shift in range(N_SHIFTS):
            weight = 0.0
            for own in shared_shifts(shift):
                weight += of_losses[first, own] * of_losses[second, shift + 1 - own]
            for column in range(places.of_fragments.shape[1]):
                weight *= FACTORS[factors[places.of_fragments[number, column] + shift]]
            of_fragments[number, shift] = weight
            total += weight
    for number in range(len(of_fragments)):
        for shift in range(N_SHIFTS):
            of_fragments[number, shift] /= total
    return Weights(of_losses, of_fragments)


@compiled
def shared_shifts(shift: int) -> range:
    """The ways to divide a fragment's hydrogen shift between its two losses.

    For each shift `own` of the first loss, the second's is `shift + 1 - own`.
    """
    return range(max(shift + 2 - N_LOSS_SHIFTS, 0), min(shift + 2, N_LOSS_SHIFTS))


@compiled
def _peak_shares(graphs: Graphs, targets: Targets, mode: int, factors: np.ndarray) -> np.ndarray:
    shares = np.zeros((len(targets.tolerances), len(graphs.starts) - 1))
    for candidate in range(shares.shape[1]):
        graph = graph_at(graphs, candidate)
        if not len(graph.elements):
            continue
        fragments = fragment(graph)
        found = matches(fragments.masses, targets)
        if not len(found.peaks):
            continue
        weights = weigh(fragments, traits(graph, fragments, mode), factors[member_of(graph)])
        for match in range(len(found.peaks)):
            share = weights.of_fragments[found.fragments[match], found.shifts[match]]
            closeness = 1 / (1 + (found.errors[match] / _TYPICAL_ERROR) ** 2)
            shares[found.peaks[match], candidate] += share * closeness
    return shares
