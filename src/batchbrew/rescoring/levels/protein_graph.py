"""Which proteins each protein list names, and which of them the peptides cannot tell apart."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.errors import require
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring.levels.decoy_tags import untagged
from batchbrew.stats.grouping import Grouping, sorting_order
from batchbrew.stats.hashing import hash_text, mix
from batchbrew.stats.segments import segment_starts, spans

_LOW = 0xFFFFFFFF


@dataclass
class Graph:
    """Links between numbered lists and numbered proteins, ordered by list."""

    lists: np.ndarray
    proteins: np.ndarray
    names: pl.Series
    is_decoy: np.ndarray
    twins: np.ndarray
    """Each protein's target or decoy counterpart, or -1."""

    @classmethod
    def of(cls, table: pl.DataFrame, decoy_pattern: str | None) -> "Graph":
        """From one row per list, with `proteins` and `only_decoys`."""
        members = table["proteins"].str.split(LIST_SEPARATOR)
        sizes, accessions = members.list.len().to_numpy(), members.explode()
        lists = np.repeat(np.arange(table.height), sizes)
        named = Grouping.of(accessions.hash().to_numpy())
        names = accessions.gather(named.firsts)
        bases = untagged(names, decoy_pattern)
        is_tagged = (bases != names).to_numpy()[named.numbers]
        n_tagged = np.bincount(lists[is_tagged], minlength=table.height)
        only_decoys = table["only_decoys"].to_numpy()
        require(
            2 * np.count_nonzero((n_tagged == sizes) & ~only_decoys) < max((~only_decoys).sum(), 1),
            f"decoy_pattern {decoy_pattern!r} matches most target proteins. Give the decoy tag.",
        )
        # A peptide that is in both a target and a decoy protein is a target.
        is_mixed = (n_tagged > 0) & (n_tagged < sizes)
        is_link = ~(is_mixed[lists] & is_tagged)
        # Without a tag, one name can stand for a target and for a decoy.
        kinds = (2 * named.numbers + (only_decoys & ~is_mixed)[lists])[is_link]
        used = np.flatnonzero(np.bincount(kinds))
        used = used[sorting_order(hash_text(names)[used // 2] ^ (used % 2 == 1))]
        number_of = np.empty(2 * len(names), np.int64)
        number_of[used] = np.arange(len(used))
        links = _packed(lists[is_link], number_of[kinds])
        links = links[segment_starts(links)]
        is_decoy = used % 2 == 1
        twins = _twins(bases.hash().to_numpy()[used // 2], is_decoy)
        return cls(links >> 32, links & _LOW, names.gather(used // 2), is_decoy, twins)

    def merged(self, n_lists: int) -> tuple[np.ndarray, np.ndarray]:
        """Merge each protein into the largest one that has all its peptides, in the first lists.

        Gives each protein's group (-1 without a link), and whether it has all that group's lists.
        """
        end = np.searchsorted(self.lists, n_lists)
        lists, proteins = self.lists[:end], self.proteins[:end]
        degree = np.bincount(proteins, minlength=len(self.names))
        # Of proteins with the same lists, the first stands for all.
        digests = np.zeros(len(degree), np.uint64)
        np.add.at(digests, proteins, mix(np.arange(1, n_lists + 1, dtype=np.uint64))[lists])
        alike = Grouping.of(digests)
        distinct = np.sort(alike.firsts[degree[alike.firsts] > 0])
        largest_first = distinct[np.argsort(-degree[distinct], kind="stable")]
        ranks = np.full(len(degree), -1)
        ranks[largest_first] = np.arange(len(distinct))
        is_link = ranks[proteins] >= 0
        supersets = _first_supersets(lists[is_link], ranks[proteins[is_link]])
        groups = np.append(largest_first[supersets], -1)[ranks[alike.firsts[alike.numbers]]]
        return groups, degree == degree[groups]


def _packed(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    return np.sort(major << 32 | minor)


def _twins(bases: np.ndarray, is_decoy: np.ndarray) -> np.ndarray:
    pairs, side = Grouping.of(bases), is_decoy.astype(int)
    first = np.full(2 * len(pairs), len(bases))
    np.minimum.at(first, 2 * pairs.numbers + side, np.arange(len(bases)))
    twins = first[2 * pairs.numbers + 1 - side]
    return np.where(twins < len(bases), twins, -1)


def _first_supersets(lists: np.ndarray, proteins: np.ndarray) -> np.ndarray:
    """For each protein, the lowest-numbered one that is in all of its lists.

    That one is in its shortest list too. All proteins walk down theirs in step, at the furthest to
    themselves.
    """
    sizes, degree = np.bincount(lists), np.bincount(proteins)
    members, by_protein = _packed(lists, proteins) & _LOW, _packed(proteins, lists)
    firsts, own_lists = np.cumsum(degree) - degree, by_protein & _LOW
    # One bit per list, modulo 64, rules out most candidates without a search.
    bits = np.bitwise_or.reduceat(np.left_shift(1, own_lists % 64), firsts)
    shortest = np.minimum.reduceat(sizes[own_lists] << 32 | own_lists, firsts) & _LOW
    supersets = np.arange(len(degree))
    walkers = sorting_order(shortest.view(np.uint64))  # neighbours then search the same memory
    steps = (np.cumsum(sizes) - sizes)[shortest[walkers]]
    while len(walkers):
        candidates = members[steps]
        is_open = candidates != walkers
        tried = np.flatnonzero(is_open & (bits[walkers] & ~bits[candidates] == 0))
        counts = degree[walkers[tried]]
        wanted = np.repeat(candidates[tried] << 32, counts)
        wanted |= own_lists[spans(firsts[walkers[tried]], counts)]
        is_there = by_protein[np.searchsorted(by_protein, wanted)] == wanted
        found = tried[np.logical_and.reduceat(is_there, np.cumsum(counts) - counts)]
        supersets[walkers[found]], is_open[found] = candidates[found], False
        walkers, steps = walkers[is_open], steps[is_open] + 1
    return supersets
