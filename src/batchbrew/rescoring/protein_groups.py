"""Protein groups with picked-group FDR (The et al. 2022, PMC9718969).

Peptides with the same protein list are interchangeable here, so the input is one row per list,
however large the cohort.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.errors import require
from batchbrew.formats.cells import LIST_SEPARATOR
from batchbrew.rescoring.competition import best_rows, with_merit
from batchbrew.rescoring.confidence import Confidence
from batchbrew.rescoring.decoy_tags import infer_decoy_pattern, untagged
from batchbrew.rescoring.settings import REPORTED_FDR
from batchbrew.stats.hashing import hash_text
from batchbrew.stats.segments import segment_lengths, segment_starts


@dataclass
class Groups:
    table: pl.DataFrame
    list_qvalues: pl.DataFrame
    """`protein_qvalue` for each `list_key` that belongs to one group."""
    decoy_pattern: str | None


@dataclass
class Graph:
    """Links between lists, numbered best first, and proteins. Links are ordered by list."""

    lists: np.ndarray
    proteins: np.ndarray
    twins: np.ndarray
    """Each protein's target or decoy counterpart, or -1."""


@dataclass
class Picked:
    group_of_protein: np.ndarray
    group_of_list: np.ndarray
    """-1 for a list that is shared between groups."""
    kept_lists: np.ndarray
    """The best list of each group that won its competition, best first."""


def list_keys(peptides: pl.DataFrame) -> np.ndarray:
    return hash_text(peptides["proteins"]) ^ peptides["only_decoys"].to_numpy()


def by_list(rows: pl.DataFrame) -> pl.DataFrame:
    """Reduce peptides, or earlier reductions, to one row per `list_key`."""
    totals = {name: pl.col(name).sum() for name in ("n_psms", "n_peptides")}
    best = best_rows(with_merit(rows), "list_key", **totals)
    carried = rows.select("list_key", "proteins", "only_decoys", "score", "tie")[best["best"]]
    return carried.with_columns(best["n_psms"], best["n_peptides"])


def infer_groups(lists: pl.DataFrame, decoy_pattern: str | None) -> Groups:
    lists = lists.filter(pl.col("proteins") != "").sort("score", "tie", "list_key", descending=True)
    is_decoy = lists["only_decoys"]
    if decoy_pattern is None:
        decoy_pattern = infer_decoy_pattern(
            *(lists["proteins"].filter(f) for f in (is_decoy, ~is_decoy))
        )
    graph, proteins = _graph(lists, decoy_pattern)
    scores = lists["score"].to_numpy()

    def ranked(picked: Picked) -> pl.DataFrame:
        groups = picked.group_of_list[picked.kept_lists]
        member = graph.proteins[np.searchsorted(graph.lists, picked.kept_lists)]
        table = pl.DataFrame(
            {
                "group": groups,
                "is_decoy": proteins["is_decoy"].gather(member),
                "score": scores[picked.kept_lists],
            }
        )
        return table.with_columns(**Confidence().columns(table))

    groups, leading = _group(graph, len(graph.lists))
    picked = _pick(graph, groups, leading)
    table = ranked(picked)
    n_passing = int((table["qvalue"] <= REPORTED_FDR).sum())
    if n_passing:
        # Weak peptides split isoforms into groups that share, and so lose, their strong peptides.
        n_strong = np.count_nonzero(scores >= table["score"][n_passing - 1])
        regrouped, leads = _group(graph, int(np.searchsorted(graph.lists, n_strong)))
        is_weak = regrouped < 0
        groups = np.where(is_weak, groups + len(groups), regrouped)
        picked = _pick(graph, groups, np.where(is_weak, _best_linked(graph, groups), leads))
        table = ranked(picked)
    lists = lists.with_columns(group=picked.group_of_list)
    names = (
        proteins.lazy()
        .with_columns(group=picked.group_of_protein)
        .group_by("group")
        .agg("protein")
        .with_columns(pl.col("protein").list.sort().list.join(";"))
    )
    totals = lists.lazy().group_by("group").agg(pl.col("n_psms", "n_peptides").sum())
    table = table.lazy().join(names, on="group").join(totals, on="group").collect()
    return Groups(
        table.select("protein", "is_decoy", "score", "qvalue", "pep", "n_psms", "n_peptides").sort(
            "score", "protein", descending=[True, False]
        ),
        lists.join(table, on="group").select("list_key", protein_qvalue="qvalue"),
        decoy_pattern,
    )


def _graph(lists: pl.DataFrame, decoy_pattern: str | None) -> tuple[Graph, pl.DataFrame]:
    links = (
        lists.select("only_decoys", protein=pl.col("proteins").str.split(LIST_SEPARATOR))
        .with_row_index("list")
        .explode("protein")
    )
    links = links.with_columns(base=untagged(links["protein"], decoy_pattern))
    links = links.with_columns(tagged=pl.col("base") != pl.col("protein"))
    tagged, only_decoys = pl.col("tagged"), pl.col("only_decoys")
    links = links.with_columns(
        all_tagged=tagged.all().over("list"), any_tagged=tagged.any().over("list")
    )
    share = links.filter(~only_decoys)["all_tagged"].mean()
    require(
        not isinstance(share, float) or share < 0.5,
        f"decoy_pattern {decoy_pattern!r} matches most target proteins. Give the decoy tag.",
    )
    # A peptide that is in both a target and a decoy protein is a target.
    is_mixed = pl.col("any_tagged") & ~pl.col("all_tagged")
    links = links.filter(~(is_mixed & tagged)).with_columns(is_decoy=only_decoys & ~is_mixed)
    keys = hash_text(links["protein"]) ^ links["is_decoy"].to_numpy()
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    proteins = links.select("protein", "base", "is_decoy")[first].with_row_index("code")
    others = proteins.group_by("base", ~pl.col("is_decoy")).agg(
        twin=pl.col("code").min().cast(pl.Int64)
    )
    twins = proteins.join(others, on=["base", "is_decoy"], how="left", maintain_order="left")[
        "twin"
    ]
    pairs = np.sort(links["list"].to_numpy().astype(np.int64) << 32 | codes)
    pairs = pairs[segment_starts(pairs)]
    return Graph(pairs >> 32, pairs & 0xFFFFFFFF, twins.fill_null(-1).to_numpy()), proteins


def _group(graph: Graph, n_links: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge each protein into the largest one that has all its peptides, within the first links.

    Gives each protein's group (-1 without links), and whether it has all of that group's peptides.
    """
    lists, proteins = graph.lists[:n_links], graph.proteins[:n_links]
    degree = np.bincount(proteins, minlength=len(graph.twins))
    starts = segment_starts(lists)
    sizes = segment_lengths(starts, n_links)
    groups = np.full(len(degree), -1)
    with_own_peptide = proteins[starts[sizes == 1]]
    groups[with_own_peptide] = with_own_peptide
    lists_of: dict[int, list[int]] = {}
    open_links = groups[proteins] < 0
    for protein, number in zip(
        proteins[open_links].tolist(), lists[open_links].tolist(), strict=True
    ):
        lists_of.setdefault(protein, []).append(number)
    members = {
        number: frozenset(proteins[starts[number] : starts[number] + sizes[number]].tolist())
        for number in set(lists[open_links].tolist())
    }
    precedence = (degree * len(degree) - np.arange(len(degree))).tolist()
    leaders: dict[tuple[int, ...], int] = {}
    for protein, numbers in lists_of.items():
        if (own := tuple(numbers)) not in leaders:
            supersets = frozenset.intersection(*sorted((members[n] for n in own), key=len))
            leaders[own] = max(supersets, key=precedence.__getitem__)
        groups[protein] = leaders[own]
    return groups, degree == degree[groups]


def _best_linked(graph: Graph, groups: np.ndarray) -> np.ndarray:
    """Whether each protein has as many lists as any other in its group."""
    degree = np.bincount(graph.proteins, minlength=len(groups))
    most = np.zeros(groups.max() + 1, int)
    np.maximum.at(most, groups, degree)
    return degree == most[groups]


def _pick(graph: Graph, groups: np.ndarray, leading: np.ndarray) -> Picked:
    """From best to worst, drop each group that has a leading protein whose twin was kept."""
    starts, linked = segment_starts(graph.lists), groups[graph.proteins]
    lowest, highest = np.minimum.reduceat(linked, starts), np.maximum.reduceat(linked, starts)
    group_of_list = np.where(lowest == highest, lowest, -1)
    n_lists = len(starts)
    best_list = np.full(2 * len(groups) + 1, n_lists)
    np.minimum.at(best_list, group_of_list, np.arange(n_lists))
    best_list[-1] = n_lists
    contenders = np.flatnonzero(leading & (graph.twins >= 0))
    own, rival = best_list[groups[contenders]], best_list[groups[graph.twins[contenders]]]
    is_kept = np.zeros(n_lists + 1, bool)
    is_kept[best_list] = True
    kept = is_kept.tolist()
    for loser, winner in sorted(
        zip(own[rival < own].tolist(), rival[rival < own].tolist(), strict=True)
    ):
        kept[loser] &= not kept[winner]
    return Picked(groups, group_of_list, np.flatnonzero(kept[:-1]))
