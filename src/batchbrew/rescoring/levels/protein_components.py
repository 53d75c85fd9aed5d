"""Divides protein lists into partitions that can be grouped independently.

No two partitions share a protein, or hold a target and its decoy twin between them.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition
from batchbrew.engine.tasks import busy_buckets
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring.levels.decoy_tags import untagged
from batchbrew.rescoring.levels.protein_graph import accessions_of
from batchbrew.stats.grouping import Grouping
from batchbrew.stats.hashing import hash_text

_NAME = "Connecting proteins"
_COPIES_OF_LINKS = 7


def by_component(lists: Dataset, decoy_pattern: str | None) -> Dataset:
    """Each partition finds its own components. These tables, a row per protein, merge in pairs."""
    if busy_buckets(lists.engine, lists.size) == 1:
        return lists.gathered(_NAME)
    found = lists.map(_links, pattern=decoy_pattern).map(_components).checkpoint(_NAME)
    while len(pieces := [p.pieces[0] for p in found.partitions]) > 1:
        pairs = [Partition(pieces[start : start + 2]) for start in range(0, len(pieces), 2)]
        need = _COPIES_OF_LINKS * 2 * max(piece.size for piece in pieces)
        roomy = lists.engine.with_room(need, "so many proteins")
        found = replace(found, engine=roomy, partitions=pairs).map(_components).checkpoint(_NAME)
    found = replace(found, engine=lists.engine)
    lists = lists.map(_with_first_node, pattern=decoy_pattern).join(_NAME, found, ["node"])
    return lists.select(pl.exclude("node")).by_key(_NAME, "component")


def _nodes(accessions: pl.Series, pattern: str | None) -> np.ndarray:
    """A protein and its twin are one node."""
    return hash_text(untagged(accessions, pattern))


def _links(lists: pl.LazyFrame, pattern: str | None) -> pl.DataFrame:
    """A link from each protein of a list to the list's first protein."""
    names, sizes, numbers = accessions_of(lists.select("proteins").collect().to_series())
    nodes = _nodes(names, pattern)[numbers]
    firsts = nodes[np.cumsum(sizes) - sizes]
    return pl.DataFrame({"node": nodes, "component": np.repeat(firsts, sizes)})


def _components(links: pl.LazyFrame) -> pl.DataFrame:
    """One link for each node, to the lowest one that it is connected with."""
    from scipy.sparse import coo_array  # slow to import, and small jobs never get here
    from scipy.sparse.csgraph import connected_components

    ends = np.concatenate(links.collect().get_columns())
    nodes = Grouping.of(ends)
    keys, edges = ends[nodes.firsts], np.split(nodes.numbers, 2)
    graph = coo_array((np.ones(len(ends) // 2, bool), edges), shape=(len(nodes),) * 2)
    labels = connected_components(graph, directed=False)[1]
    # The lowest of many hashes is small, but its low bits, which choose the bucket, are uniform.
    lowest = np.unique(labels, return_index=True)[1]
    return pl.DataFrame({"node": keys, "component": keys[lowest][labels]})


def _with_first_node(lists: pl.LazyFrame, pattern: str | None) -> pl.DataFrame:
    table = lists.collect()
    firsts = table["proteins"].str.splitn(LIST_SEPARATOR, 2).struct[0]
    return table.with_columns(node=_nodes(firsts, pattern))
