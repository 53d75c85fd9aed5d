"""Protein groups with picked-group FDR (The et al. 2022, PMC9718969).

Peptides with the same protein list are interchangeable here, so the input is one row per list,
however large the cohort.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import polars as pl

from batchbrew.engine.store import Partition, Piece
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.formats.tables.reader import bundles
from batchbrew.rescoring.levels.confidence import qvalues_of
from batchbrew.rescoring.levels.protein_graph import Graph
from batchbrew.rescoring.settings import REPORTED_FDR
from batchbrew.stats.segments import segment_starts

_PART_BYTES = 4 << 20
_ORDER = ("score", "tie", "list_key")


def lowest_passing() -> pl.Expr:
    """The score down to which groups pass, or infinity."""
    return pl.col("score").filter(pl.col("qvalue") <= REPORTED_FDR).min().fill_null(np.inf)


@dataclass
class Inference:
    """Grouping within whole components of the graph. Only the cut for regrouping is global."""

    lists: pl.DataFrame
    """Best first."""
    graph: Graph
    groups: np.ndarray
    """Each protein's group before regrouping."""
    leading: np.ndarray
    """Whether each protein has all the lists of that group."""

    @classmethod
    def of(cls, pieces: Sequence[Piece], decoy_pattern: str | None) -> "Inference":
        """The text of the lists is read a part at a time, and only numbers are kept of it."""
        parts = [Partition(part) for part in bundles(pieces, attrgetter("size"), _PART_BYTES)]
        narrow = [part.read([*_ORDER, "n_psms"]) for part in parts]
        firsts, lists = np.cumsum([0, *map(len, narrow)]).tolist(), pl.concat(narrow)
        del narrow
        order = lists.select(pl.arg_sort_by(_ORDER, descending=True)).to_series()
        lists, numbers = lists.drop("tie")[order], order.arg_sort()
        tables = (
            part.read(["proteins", "only_decoys"]).with_columns(number=numbers[first:end])
            for part, first, end in zip(parts, firsts, firsts[1:], strict=False)
        )
        graph = Graph.of(tables, decoy_pattern)
        return cls(lists, graph, *graph.merged(lists.height))

    def first_groups(self) -> pl.DataFrame:
        """The `is_decoy` and `score` of the groups that win before regrouping."""
        return self._rows(_pick(self.graph, self.groups, self.leading)[1])

    def final_groups(self, cut: float | None) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The winning groups, and which lists belong to them. `best_list` identifies a group.

        `cut` is the `lowest_passing` of all first groups. It can be None if they are all here.
        """
        graph, groups, leading = self.graph, self.groups, self.leading
        if cut is None:
            cut = qvalues_of(self.first_groups()).select(lowest_passing()).item()
        if n_strong := int((self.lists["score"] >= cut).sum()):
            # Weak peptides split isoforms into groups that share, and so lose, their strong ones.
            regrouped, leads = graph.merged(n_strong)
            is_weak = regrouped < 0
            groups = np.where(is_weak, groups + len(groups), regrouped)
            leading = np.where(is_weak, graph.best_linked(groups), leads)
        group_of_list, kept = _pick(graph, groups, leading)

        place_of = np.full(2 * len(groups) + 1, len(kept))  # one past the end, for the losers
        place_of[group_of_list[kept]] = np.arange(len(kept))
        places, keys = place_of[group_of_list], self.lists["list_key"]
        n_psms = np.bincount(places, self.lists["n_psms"].to_numpy())[: len(kept)].astype(int)
        names = _names(graph.names, place_of[groups], len(kept))
        name = names.str.replace_all(LIST_SEPARATOR, ";", literal=True)
        table = self._rows(kept).with_columns(
            names, protein=name, best_list=keys[kept], n_psms=n_psms
        )
        is_owned = places < len(kept)
        owners = {"list_key": keys.filter(is_owned), "best_list": keys[kept[places[is_owned]]]}
        return table.sort("score", "protein", descending=[True, False]), pl.DataFrame(owners)

    def _rows(self, best_lists: np.ndarray) -> pl.DataFrame:
        graph = self.graph
        is_decoy = graph.is_decoy[graph.proteins[segment_starts(graph.lists)[best_lists]]]
        return pl.DataFrame({"is_decoy": is_decoy, "score": self.lists["score"][best_lists]})


def _names(accessions: pl.Series, places: np.ndarray, n_groups: int) -> pl.Series:
    """Each group's sorted accessions, joined."""
    members = pl.DataFrame({"place": places, "protein": accessions}).filter(places < n_groups)
    joined = (
        members.lazy()
        .sort("place", "protein")
        .group_by("place", maintain_order=True)
        .agg(pl.col("protein").implode().list.join(LIST_SEPARATOR))
    )
    return joined.collect(engine="in-memory")["protein"].alias("members")


def _pick(graph: Graph, groups: np.ndarray, leading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From best to worst, drop each group that has a leading protein whose twin was kept.

    Gives each list's group (-1 if it is shared), and the best list of each group that is kept.
    """
    starts, linked = segment_starts(graph.lists), groups.astype(np.int32)[graph.proteins]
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
    return group_of_list, np.flatnonzero(is_kept[:-1])
