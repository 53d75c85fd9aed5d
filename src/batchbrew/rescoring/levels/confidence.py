"""Exact q-values and PEPs for scores that are spread over partitions, with no global sort.

Partitions count targets and decoys per score. The counts meet in ranges of scores, each range
learns what lies above and below it, and the q-values join the rows again by score. With `within`,
each value of that column, such as a run, has an FDR of its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import collect, left_joined
from batchbrew.rescoring.levels.competition import SCORE_ORDER
from batchbrew.rescoring.settings import Settings
from batchbrew.stats.peps import PepCurve, bin_counts, fit_peps

_NAME = "Ranking"
_COUNTS = ("targets", "decoys")
col = pl.col


def with_qvalues(
    rows: Dataset,
    column: str = "qvalue",
    within: str | None = None,
    decoy_weight: int = 1,
    counted: Dataset | None = None,
) -> Dataset:
    """Add the q-value as `column` and, unless it is `within` something, `pep`.

    `counted` is the same rows before any joins, so that counting them need not run those.
    """
    strata = [within] if within else []
    if rows.is_whole(*strata):
        return rows.map(qvalues_of, column=column, within=within, decoy_weight=decoy_weight)
    keys = [*strata, "score"]
    ranges = (counted or rows).map(_counted, keys=keys).by_range(_NAME, _order(within))
    ranges = ranges.map(_ordered, strata=strata)
    if ranges.is_whole():
        ranked = ranges.map(_ranked_alone, strata=strata)
    else:
        ranked = _ranked_together(ranges.checkpoint(_NAME), strata)
    return rows.join(_NAME, ranked.map(_final, keys=keys, column=column, weight=decoy_weight), keys)


def with_all_qvalues(rows: Dataset, settings: Settings, counted: Dataset) -> Dataset:
    """`qvalue` and `pep` over all rows, and `group_qvalue` where the rows have groups."""
    rows = with_qvalues(rows, "qvalue", None, settings.decoy_weight, counted)
    if "group_key" in counted.columns:
        rows = with_qvalues(rows, "group_qvalue", "group_key", settings.decoy_weight, counted)
    return rows


def with_psm_qvalues(psms: Dataset, n_runs: int, settings: Settings, counted: Dataset) -> Dataset:
    """As `with_all_qvalues`, and `run_qvalue`."""
    psms = with_all_qvalues(psms, settings, counted)
    if n_runs == 1:
        return psms.select(pl.all(), run_qvalue="qvalue")
    return with_qvalues(psms, "run_qvalue", "run_key", settings.decoy_weight, counted)


def qvalues_of(
    rows: pl.LazyFrame | pl.DataFrame,
    column: str = "qvalue",
    within: str | None = None,
    decoy_weight: int = 1,
) -> pl.DataFrame:
    """As `with_qvalues`, for rows that are all in one place."""
    table, strata = rows.lazy().collect(engine="in-memory"), [within] if within else []
    keys = [*strata, "score"]
    counts = collect(_ordered(_counted(table.lazy(), keys), strata, are_summed=True), table.height)
    ranked = _final(_ranked_alone(counts.lazy(), strata), keys, column, decoy_weight)
    return left_joined(table, ranked, keys)


def _counted(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    decoys = col("is_decoy").sum().cast(pl.Int64)
    return rows.group_by(keys).agg(targets=pl.len() - decoys, decoys=decoys)


def _order(within: str | None) -> pl.Expr:
    """A sort key that keeps rows with one value of `within` together, best score first."""
    if within is None:
        return -SCORE_ORDER
    return (col(within) // 2**42).cast(pl.Int64) * 2**40 - SCORE_ORDER // 2**24


def _ordered(counts: pl.LazyFrame, strata: list[str], are_summed: bool = False) -> pl.LazyFrame:
    keys = [*strata, "score"]
    return (counts if are_summed else counts.group_by(keys).sum()).sort(keys, descending=True)


def _per_stratum(values: pl.Expr, strata: Sequence[str]) -> pl.Expr:
    return values.over(strata) if strata else values


def _ranked(counts: pl.LazyFrame, strata: Sequence[str]) -> pl.LazyFrame:
    """`counts` is best first, with the `targets_above` and `decoys_above` of earlier ranges.

    The +1 makes the estimate a bound (Barber and Candès 2015).
    """
    targets, decoys = (_per_stratum(col(n).cum_sum(), strata) + col(f"{n}_above") for n in _COUNTS)
    return counts.with_columns(
        qvalue=(decoys + 1) / targets.clip(1),
        rank=targets + decoys - pl.sum_horizontal(_COUNTS) / 2,
    ).with_columns(_per_stratum(col("qvalue").cum_min(reverse=True), strata))


def _ranked_alone(counts: pl.LazyFrame, strata: Sequence[str]) -> pl.LazyFrame:
    ranked = _ranked(counts.with_columns(targets_above=0, decoys_above=0), strata)
    table = ranked.collect(engine="in-memory")
    return table.lazy() if strata else _with_peps(table.lazy(), fit_peps(_bins(table)))


def _ranked_together(ranges: Dataset, strata: list[str]) -> Dataset:
    """Each range gets the counts of the ranges above it, and the least FDR of those below."""
    keys = ["range", *strata]
    numbered = [p.then(partial(_numbered, number=n)) for n, p in enumerate(ranges.partitions)]
    ranges = replace(ranges, partitions=numbered)
    totals = ranges.map(_totals, keys=keys).collect(_NAME).sort("range")
    above = totals.select(
        *keys,
        *(_per_stratum(col(n).cum_sum() - col(n), strata).alias(f"{n}_above") for n in _COUNTS),
    )
    ranked = ranges.map(_beside, table=above, keys=keys).map(_ranked, strata=strata)
    ranked = ranked.checkpoint(_NAME)
    least = ranked.map(_least, keys=keys).collect(_NAME).sort("range")
    below = least.with_columns(_per_stratum(col("least").cum_min(reverse=True).shift(-1), strata))
    capped = ranked.map(_beside, table=below, keys=keys).map(_capped)
    if strata:
        return capped
    bins = ranked.map(_bin_table).collect(_NAME).group_by("bin").sum().sort("bin")
    return capped.map(_with_peps, curve=fit_peps(bins.select(_COUNTS).to_numpy().T))


def _numbered(counts: pl.LazyFrame, number: int) -> pl.LazyFrame:
    return counts.with_columns(range=number)


def _totals(counts: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    return counts.group_by(keys).agg(col(_COUNTS).sum())


def _least(ranked: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    return ranked.group_by(keys).agg(least=col("qvalue").min())


def _beside(counts: pl.LazyFrame, table: pl.DataFrame, keys: Sequence[str]) -> pl.LazyFrame:
    return counts.join(table.lazy(), list(keys), "left", maintain_order="left")


def _capped(ranked: pl.LazyFrame) -> pl.LazyFrame:
    return ranked.with_columns(pl.min_horizontal("qvalue", "least"))


def _bins(ranked: pl.DataFrame) -> np.ndarray:
    return bin_counts(*(ranked[name].to_numpy() for name in ("rank", *_COUNTS)))


def _bin_table(ranked: pl.LazyFrame) -> pl.DataFrame:
    bins = pl.DataFrame(_bins(ranked.collect()), _COUNTS, orient="col").with_row_index("bin")
    return bins.filter(pl.sum_horizontal(_COUNTS) > 0)


def _with_peps(ranked: pl.LazyFrame, curve: PepCurve) -> pl.LazyFrame:
    table = ranked.collect(engine="in-memory")
    return table.with_columns(pep=curve.at(table["rank"].to_numpy())).lazy()


def _final(ranked: pl.LazyFrame, keys: Sequence[str], column: str, weight: int) -> pl.LazyFrame:
    """A decoy stands for `weight` wrong targets."""
    rates = (col("qvalue", "^pep$") * weight).clip(upper_bound=1)
    return ranked.select(*keys, rates).rename({"qvalue": column})
