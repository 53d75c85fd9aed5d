"""Details such as a candidate's name, made the same in every partition."""

from collections.abc import Collection, Sequence

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.formats.molecules.details import DETAILS, detail_column, detail_type

_AMBIGUOUS = ("name", "identifier")


def with_details(rows: Dataset, found: Collection[str], from_retrieve: bool) -> Dataset:
    """Give each partition all the details `found`. `rows` must hold whole lists.

    In another tool's table, "name" or "identifier" may describe the spectrum. It is then dropped.
    """
    if not found:
        return rows
    rows = rows.map(_with_only, names=[name for name in DETAILS if name in found])
    doubtful = [name for name in _AMBIGUOUS if name in found and not from_retrieve]
    if not doubtful:
        return rows
    votes = rows.map(_votes, names=doubtful).collect("Reading").sum().row(0, named=True)
    return rows.select(pl.exclude([detail_column(name) for name in doubtful if votes[name] > 0]))


def _with_only(rows: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
    present, columns = rows.collect_schema(), {detail_column(name): name for name in names}
    details = (
        pl.col(column) if column in present else pl.lit(None, detail_type(name)).alias(column)
        for column, name in columns.items()
    )
    return rows.select(pl.exclude(columns), *details)


def _votes(rows: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
    """Each list votes 1 if a column names its spectrum, and -1 if it tells candidates apart."""

    def varies(values: pl.Expr) -> pl.Expr:
        return values.min() != values.max()

    def vote(values: pl.Expr) -> pl.Expr:
        is_shared = varies(pl.col("candidate_key")) & (values.count() == pl.len())
        is_id = values.min() == pl.col("spectrum_id").first().cast(pl.String)
        return pl.when(varies(values)).then(-1).when(is_shared | is_id).then(1).otherwise(0)

    votes = {name: vote(pl.col(detail_column(name))) for name in names}
    return rows.group_by("spectrum_key").agg(**votes).select(pl.col(names).cast(pl.Int64).sum())
