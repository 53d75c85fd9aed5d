"""Which proteins each protein list names, and which of them the peptides cannot tell apart."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring.levels.decoy_tags import untagged
from batchbrew.stats.grouping import Grouping, sorting_order
from batchbrew.stats.hashing import hash_text, mix
from batchbrew.stats.segments import segment_starts, spans

_LOW = 0xFFFFFFFF
_BLOCK_LINKS = 200_000  # one graph can hold most of a cohort, so temporaries come in blocks


def accessions_of(lists: pl.Series) -> tuple[pl.Series, np.ndarray, np.ndarray]:
    """The distinct names, each list's length, and all lists end to end as places in the names."""
    members = lists.str.split(LIST_SEPARATOR)
    accessions = members.explode(empty_as_null=False)
    named = Grouping.of(accessions.hash().to_numpy())
    return accessions.gather(named.firsts), members.list.len().to_numpy().astype(int), named.numbers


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
    def of(cls, tables: Iterable[pl.DataFrame], decoy_pattern: str | None) -> "Graph":
        """From one row per list, with its `number`, `proteins` and `only_decoys`."""
        blocks, named, keys = [], [], np.zeros(0, np.uint64)
        for table in tables:
            lists, numbers, own = _links(table, decoy_pattern)
            blocks.append((lists, numbers, own_keys := own["key"].to_numpy()))
            is_new = np.append(keys, np.uint64(0))[np.searchsorted(keys, own_keys)] != own_keys
            # Text is copied, since a view of it would keep the whole table.
            named.append(pl.read_ipc(own.filter(is_new).write_ipc(None).getvalue()))
            keys = np.sort(np.append(keys, own_keys[is_new]), kind="stable")
        proteins = pl.concat(named).sort("key")
        links = np.empty(sum(len(b[0]) for b in blocks), int)
        end = len(links)
        while blocks:
            lists, numbers, own_keys = blocks.pop()
            end -= len(lists)
            links[end : end + len(lists)] = _packed(lists, np.searchsorted(keys, own_keys)[numbers])
        links.sort()
        names, is_decoy = proteins["name"], proteins["is_decoy"].to_numpy()
        twins = _twins(untagged(names, decoy_pattern).hash().to_numpy(), is_decoy)
        return cls(*_halves(links), names, is_decoy, twins)

    def merged(self, n_lists: int) -> tuple[np.ndarray, np.ndarray]:
        """Merge each protein into the largest that has all its peptides, by the first `n_lists`.

        Gives each protein's group (-1 if it is in none of them), and whether it is a leading
        protein: one that has all the lists of its group.
        """
        end = np.searchsorted(self.lists, np.int32(n_lists))
        lists, proteins = self.lists[:end], self.proteins[:end]
        degree = _counts(proteins, len(self.names))
        # Of proteins with the same lists, the first stands for all.
        digests = np.zeros(len(degree), np.uint64)
        for block in _blocks(len(lists)):
            np.add.at(digests, proteins[block], mix(lists[block].astype(np.uint64) + 1))
        alike = Grouping.of(digests)
        distinct = np.sort(alike.firsts[degree[alike.firsts] > 0])
        largest_first = distinct[np.argsort(-degree[distinct], kind="stable")]
        ranks = np.full(len(degree), -1)
        ranks[largest_first] = np.arange(len(distinct))
        links = np.empty(len(lists), int)
        for block in _blocks(len(lists)):
            links[block] = _packed(lists[block], ranks[proteins[block]])  # -1 stays -1
        links.sort()
        supersets = _first_supersets(links[np.searchsorted(links, 0) :], degree[largest_first])
        groups = np.append(largest_first[supersets], -1)[ranks[alike.firsts[alike.numbers]]]
        return groups, degree == degree[groups]

    def best_linked(self, groups: np.ndarray) -> np.ndarray:
        """Whether each protein has as many lists as any other in its group."""
        degree, most = _counts(self.proteins, len(groups)), np.zeros(groups.max() + 1, int)
        np.maximum.at(most, groups, degree)
        return degree == most[groups]


def _links(table: pl.DataFrame, pattern: str | None) -> tuple[np.ndarray, np.ndarray, pl.DataFrame]:
    """Each link's list, and its row in a table of these lists' proteins."""
    names, sizes, numbers = accessions_of(table["proteins"])
    lists = np.repeat(np.arange(table.height), sizes)
    is_tagged = (untagged(names, pattern) != names).to_numpy()[numbers]
    n_tagged = np.bincount(lists[is_tagged], minlength=table.height)
    # A peptide that is in both a target and a decoy protein is a target.
    is_mixed = (n_tagged > 0) & (n_tagged < sizes)
    is_link = ~(is_mixed[lists] & is_tagged)
    # Without a tag, one name can stand for a target and for a decoy.
    kinds = (2 * numbers + (table["only_decoys"].to_numpy() & ~is_mixed)[lists])[is_link]
    is_used = np.bincount(kinds) > 0
    used, rows = np.flatnonzero(is_used), np.cumsum(is_used) - 1
    links = np.sort(_packed(table["number"].to_numpy()[lists[is_link]], rows[kinds]))
    names, is_decoy = names.gather(used // 2), used % 2 == 1
    proteins = {"name": names, "is_decoy": is_decoy, "key": hash_text(names) ^ is_decoy}
    return *_halves(links[segment_starts(links)]), pl.DataFrame(proteins)


def _blocks(length: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_LINKS) for start in range(0, length, _BLOCK_LINKS))


def _counts(numbers: np.ndarray, length: int) -> np.ndarray:
    """As `np.bincount`, which would first copy the numbers to 64 bits."""
    counts = np.zeros(length, int)
    np.add.at(counts, numbers, 1)
    return counts


def _packed(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Two 32-bit numbers in one integer, so that one sort orders by both."""
    return major.astype(int) << 32 | minor


def _halves(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `_packed`, without a copy."""
    minor, major = packed.astype("<i8", copy=False).view("<i4").reshape(-1, 2).T
    return major, minor


def _twins(bases: np.ndarray, is_decoy: np.ndarray) -> np.ndarray:
    pairs, side = Grouping.of(bases), is_decoy.astype(int)
    first = np.full(2 * len(pairs), len(bases))
    np.minimum.at(first, 2 * pairs.numbers + side, np.arange(len(bases)))
    twins = first[2 * pairs.numbers + 1 - side]
    return np.where(twins < len(bases), twins, -1)


def _first_supersets(links: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """For each protein, the lowest-numbered one that is in all of its lists. Reorders `links`.

    That one must be in the protein's shortest list. So all proteins walk down their shortest
    lists in step, and each stops at the first superset, or at itself.
    """
    lists, proteins = _halves(links)
    sizes, members = _counts(lists, lists.max(initial=0) + 1), proteins.copy()
    # One bit per list, modulo 64, rules out most candidates without a search.
    bits, shortest = np.zeros(len(degree), int), np.full(len(degree), np.iinfo(int).max)
    for block in _blocks(len(links)):
        np.bitwise_or.at(bits, members[block], np.left_shift(1, lists[block] % 64, dtype=int))
        np.minimum.at(shortest, members[block], _packed(sizes[lists[block]], lists[block]))
        links[block] = _packed(members[block], lists[block])
    links.sort()
    firsts, own_lists = np.cumsum(degree) - degree, _halves(links)[1]
    starts, supersets = (np.cumsum(sizes) - sizes)[shortest & _LOW], np.arange(len(degree))
    order = sorting_order(starts.view(np.uint64))  # neighbours then search the same memory
    for walkers in np.split(order, segment_starts(np.cumsum(degree[order]) // _BLOCK_LINKS)):
        steps = starts[walkers]
        while len(walkers):
            candidates = members[steps]
            is_open = candidates != walkers
            tried = np.flatnonzero(is_open & (bits[walkers] & ~bits[candidates] == 0))
            counts = degree[walkers[tried]]
            own = own_lists[spans(firsts[walkers[tried]], counts)]
            wanted = _packed(np.repeat(candidates[tried], counts), own)
            is_there = links[np.searchsorted(links, wanted)] == wanted
            found = tried[np.logical_and.reduceat(is_there, np.cumsum(counts) - counts)]
            supersets[walkers[found]], is_open[found] = candidates[found], False
            walkers, steps = walkers[is_open], steps[is_open] + 1
    return supersets
