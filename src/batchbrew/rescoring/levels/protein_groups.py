"""Protein groups with picked-group FDR (The et al. 2022, PMC9718969).

Peptides with the same protein list are interchangeable here, so the input is one row per list,
however large the cohort.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.rescoring.levels.confidence import qvalues_of
from batchbrew.rescoring.levels.decoy_tags import infer_decoy_pattern
from batchbrew.rescoring.levels.protein_graph import Graph
from batchbrew.rescoring.settings import REPORTED_FDR
from batchbrew.stats.segments import segment_starts

_COUNTS = ("n_psms", "n_peptides")


@dataclass
class Groups:
    table: pl.DataFrame
    list_qvalues: pl.Series
    """For each list, its group's q-value. Null where it is shared, or its group lost."""
    decoy_pattern: str | None


@dataclass
class Picked:
    group_of_list: np.ndarray
    """-1 for a list that is shared between groups."""
    table: pl.DataFrame
    """The groups that won their competition, best first."""


def infer_groups(given: pl.DataFrame, decoy_pattern: str | None) -> Groups:
    lists = (
        given.with_row_index("row")
        .filter(pl.col("proteins") != "")
        .sort("score", "tie", "proteins", "only_decoys", descending=True)
    )
    is_decoy, scores = lists["only_decoys"], lists["score"].to_numpy()
    if decoy_pattern is None:
        decoy_pattern = infer_decoy_pattern(
            lists["proteins"].filter(is_decoy), lists["proteins"].filter(~is_decoy)
        )
    graph = Graph.of(lists, decoy_pattern)
    groups, leading = graph.merged(lists.height)
    picked = _pick(graph, groups, leading, scores)
    if (passing := picked.table.filter(pl.col("qvalue") <= REPORTED_FDR)).height:
        # Weak peptides split isoforms into groups that share, and so lose, their strong peptides.
        regrouped, leads = graph.merged(int(np.count_nonzero(scores >= passing["score"][-1])))
        is_weak = regrouped < 0
        groups = np.where(is_weak, groups + len(groups), regrouped)
        leading = np.where(is_weak, _best_linked(graph, groups), leads)
        picked = _pick(graph, groups, leading, scores)

    table = picked.table
    place_of = np.full(2 * len(groups) + 1, table.height)  # one past the end, for the losers
    place_of[table["group"].to_numpy()] = np.arange(table.height)
    places = place_of[picked.group_of_list]
    counts = {
        name: np.bincount(places, lists[name].to_numpy(), table.height)[: table.height].astype(int)
        for name in _COUNTS
    }
    table = table.select(
        _names(graph.names, place_of[groups], table.height), pl.exclude("group"), **counts
    )
    of_given = np.full(given.height, table.height)
    of_given[lists["row"].to_numpy()] = places
    return Groups(
        table.sort("score", "protein", descending=[True, False]),
        table["qvalue"].extend_constant(None, 1).gather(of_given),
        decoy_pattern,
    )


def _names(accessions: pl.Series, places: np.ndarray, n_groups: int) -> pl.Series:
    """Each group's sorted accessions, joined."""
    members = pl.DataFrame({"place": places, "protein": accessions}).filter(places < n_groups)
    joined = (
        members.lazy()
        .sort("place", "protein")
        .group_by("place", maintain_order=True)
        .agg(pl.col("protein").implode().list.join(";"))
    )
    return joined.collect(engine="in-memory")["protein"]


def _best_linked(graph: Graph, groups: np.ndarray) -> np.ndarray:
    """Whether each protein has as many lists as any other in its group."""
    degree = np.bincount(graph.proteins, minlength=len(groups))
    most = np.zeros(groups.max() + 1, int)
    np.maximum.at(most, groups, degree)
    return degree == most[groups]


def _pick(graph: Graph, groups: np.ndarray, leading: np.ndarray, scores: np.ndarray) -> Picked:
    """From best to worst, drop each group that has a leading protein whose twin was kept."""
    starts, linked = segment_starts(graph.lists), groups[graph.proteins]
    lowest, highest = np.minimum.reduceat(linked, starts), np.maximum.reduceat(linked, starts)
    group_of_list = np.where(lowest == highest, lowest, -1)
    n_lists = len(starts)
    # A group goes by the number of its best list, or by n_lists if it has none of its own.
    best_list = np.full(2 * len(groups) + 1, n_lists)
    np.minimum.at(best_list, group_of_list, np.arange(n_lists))
    best_list[-1] = n_lists
    contenders = np.flatnonzero(leading & (graph.twins >= 0))
    own, rival = best_list[groups[contenders]], best_list[groups[graph.twins[contenders]]]
    losers, winners = own[rival < own], rival[rival < own]
    is_group = np.zeros(n_lists + 1, bool)
    is_group[best_list] = True
    is_kept, earlier = is_group, None
    while earlier is None or (is_kept != earlier).any():  # a dropped group drops no other
        is_kept, earlier = is_group.copy(), is_kept
        is_kept[losers[earlier[winners]]] = False
    kept = np.flatnonzero(is_kept[:-1])
    table = pl.DataFrame(
        {
            "group": group_of_list[kept],
            "is_decoy": graph.is_decoy[graph.proteins[starts[kept]]],
            "score": scores[kept],
        }
    )
    return Picked(group_of_list, qvalues_of(table))
