"""Counts and razor groups for quantification. None of it changes a q-value."""

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import left_joined
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring.levels.competition import first_of
from batchbrew.stats.hashing import joint_key

_NAME = "Counting peptides"
col = pl.col


def with_accepted_peptides(groups: Dataset, peptides: Dataset, column: str, fdr: float) -> Dataset:
    """Add `n_peptides`: the accepted ones that have this group, and no other, in `column`."""
    accepted = peptides.map(_accepted, column=column, fdr=fdr).select(
        column, "is_decoy", n_peptides=1
    )
    return _with_sums(groups, accepted, column, "n_peptides")


def with_razor_groups(peptides: Dataset, groups: Dataset, fdr: float) -> Dataset:
    """A shared peptide goes to the best supported of the groups that hold one of its proteins."""
    ranked = (
        groups.select(
            "protein", "members", "is_decoy", "score", "n_peptides", passes=col("qvalue") <= fdr
        )
        .collect(_NAME)
        .sort("passes", "n_peptides", "score", "protein", descending=[True, True, True, False])
        .with_row_index("rank")
    )
    holders = ranked.select("rank", "is_decoy", name=col("members").str.split(LIST_SEPARATOR))
    return peptides.map(_with_razor, holders=holders.explode("name"), names=ranked["protein"])


def _with_razor(peptides: pl.LazyFrame, holders: pl.DataFrame, names: pl.Series) -> pl.DataFrame:
    rows = peptides.collect(engine="in-memory")
    places = rows["protein_group"].is_null().arg_true()
    # A list goes by its hash, or its whole text would be compared once for each of its names.
    ungrouped = rows["proteins", "only_decoys"][places].with_columns(
        listed=col("proteins").hash() ^ col("only_decoys").cast(pl.UInt64)
    )
    best = (
        ungrouped.lazy()
        .filter(col("listed").is_first_distinct())
        .select("listed", is_decoy="only_decoys", name=col("proteins").str.split(LIST_SEPARATOR))
        .explode("name")
        .join(holders.lazy(), ["name", "is_decoy"])
        .group_by("listed")
        .agg(col("rank").min())
    )
    razors = names.gather(left_joined(ungrouped, best, ["listed"])["rank"])
    return rows.with_columns(razor_group=rows["protein_group"].scatter(places, razors))


def accepted_matches(psms: pl.DataFrame, columns: list[str], fdr: float) -> pl.DataFrame:
    """A partition's accepted PSMs, counted by run and peptide, with the groups in `columns`."""
    key = ("peptide_key", "run_key", "is_decoy")
    rows = psms[*key, *columns, "qvalue", "peptide_qvalue", "protein_qvalue"]
    return first_of(rows, col("qvalue") <= fdr, joint_key(*key), "n_accepted_psms")


def with_accepted_psms(groups: Dataset, counted: Dataset, column: str) -> Dataset:
    return _with_sums(
        groups, counted.select(column, "is_decoy", "n_accepted_psms"), column, "n_accepted_psms"
    )


def run_proteins(counted: Dataset, fdr: float) -> Dataset:
    """One row per run and accepted target group that has an accepted PSM in it."""
    own = counted.map(_of_accepted_groups, fdr=fdr).by_key(_NAME, "protein_group", "run_key")
    return own.map(_by_run, fdr=fdr)


def _of_accepted_groups(counted: pl.LazyFrame, fdr: float) -> pl.LazyFrame:
    return counted.filter(~col("is_decoy"), col("protein_qvalue") <= fdr)


def _by_run(counted: pl.LazyFrame, fdr: float) -> pl.LazyFrame:
    return counted.group_by("run_key", protein="protein_group").agg(
        n_peptides=col("peptide_key")
        .filter(col("peptide_qvalue") <= fdr)
        .n_unique()
        .cast(pl.Int64),
        n_accepted_psms=col("n_accepted_psms").cast(pl.Int64).sum(),
    )


def _accepted(peptides: pl.LazyFrame, column: str, fdr: float) -> pl.LazyFrame:
    return peptides.filter(col("qvalue") <= fdr, col(column).is_not_null())


def _with_sums(groups: Dataset, rows: Dataset, column: str, total: str) -> Dataset:
    """Without a decoy tag a target and a decoy group can have one name, so the label counts too."""
    summed = rows.select(total, "is_decoy", protein=column).map(_summed)
    sums = summed.by_key(_NAME, "protein").map(_summed)
    joined = groups.join(_NAME, sums, ["protein", "is_decoy"])
    return joined.select(pl.exclude(total), col(total).fill_null(0)).checkpoint(_NAME)


def _summed(rows: pl.LazyFrame) -> pl.LazyFrame:
    return (
        rows.drop_nulls("protein")
        .group_by("protein", "is_decoy")
        .agg(pl.all().cast(pl.Int64).sum())
    )
