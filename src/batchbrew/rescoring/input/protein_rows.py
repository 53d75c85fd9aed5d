"""Merges the rows that repeat a match for each of its proteins into one with a list of them."""

import re

import numpy as np
import polars as pl

from batchbrew.formats.psms.canonical import is_feature
from batchbrew.formats.tables.cells import LIST_SEPARATOR

_PLACE_AMONG_RIVALS = re.compile("^score$|^feature:.*(rank|delta?_?l?cn)", re.IGNORECASE)


def one_row_per_match(rows: pl.DataFrame, keys: np.ndarray) -> pl.DataFrame | None:
    """`keys` are equal for one peptidoform in one spectrum. None if no rows are to be merged.

    A match is a decoy only if all its rows are.
    """
    features = list(filter(is_feature, rows.columns))
    # Rows that an engine ranked against each other are two matches.
    match = ["match", *filter(_PLACE_AMONG_RIVALS.search, rows.columns)]
    repeated = (
        rows.lazy()
        .with_columns(match=keys)
        .with_row_index("place")
        .filter(pl.col("match").is_duplicated())
        .collect()
    )
    # Keep a target row if there is one, and then the highest features, such as most tryptic ends.
    order = ["is_decoy", *sorted(features), "psm_id", "proteins"]
    merged = (
        repeated.lazy()
        .sort(order, descending=[name in features for name in order], nulls_last=True)
        .group_by(match)
        .agg(
            pl.col("proteins").unique(),
            places="place",
            is_one_match=_agree(features) & _list_proteins(),
        )
        .filter("is_one_match")
        .select("places", proteins=_united(pl.col("proteins")))
        .sort(pl.col("places").list.first())
        .collect()
    )
    if merged.is_empty():
        return None
    proteins = rows["proteins"].scatter(merged["places"].list.first(), merged["proteins"])
    is_kept = np.ones(rows.height, bool)
    is_kept[merged["places"].list.slice(1).explode().to_numpy()] = False
    return rows.with_columns(proteins).filter(is_kept)


def _list_proteins() -> pl.Expr:
    """Whether the rows name several proteins, or one that has the peptide several times."""
    is_repeated = pl.all_horizontal(pl.col("psm_id", "is_decoy").n_unique() == 1)
    return (pl.col("proteins").n_unique() > 1) | (is_repeated & (pl.col("proteins") != "").all())


def _united(lists: pl.Expr) -> pl.Expr:
    names = lists.list.join(LIST_SEPARATOR).str.split(LIST_SEPARATOR).list.unique().list.sort()
    return names.list.join(LIST_SEPARATOR).str.strip_chars(LIST_SEPARATOR)


def _agree(features: list[str]) -> pl.Expr:
    """Whether the rows have the same scores. Distinct matches with a placeholder peptide do not.

    Whole numbers may differ, as positions in the protein do, and so may a few of the others.
    """
    if not features:
        return pl.len() > 0
    differs = [pl.col(name).min().ne_missing(pl.col(name).max()) for name in features]
    is_score = [(pl.col(name) != pl.col(name).floor()).any() for name in features]
    different = pl.sum_horizontal(d & s for d, s in zip(differs, is_score, strict=True))
    return (2 * different <= pl.sum_horizontal(is_score)) & ~pl.all_horizontal(differs)
