"""Coverage, set size and ranking accuracy, with intervals that resample molecules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

_TOP_K = (5, 20)
MOLECULE_BUCKETS = 1024  # whole molecules are pooled by hash, which bounds the driver's table
_RESAMPLES = 400
_FIXED_POINT = 2**30  # integer sums do not depend on their order
_KEYS = ("group", "bucket", "set_size")
_RATIOS = {
    "coverage": ("covered", "n"),
    "mean_set_size": ("size", "n"),
    "relative_set_size": ("relative_size", "scaled_n"),
    **{f"top_{k}": (f"top_{k}", "n") for k in (1, *_TOP_K)},
    "mean_true_rank": ("rank", "n"),
}


def count_outcomes(spectra: pl.DataFrame) -> pl.DataFrame:
    """Sums over the spectra that list their truth, which merge by addition."""
    rank, size = pl.col("true_rank"), pl.col("set_size")
    terms = {
        "n": pl.lit(1),
        "scaled_n": pl.lit(_FIXED_POINT),
        "covered": pl.col("covered"),
        "size": size,
        "relative_size": size * _FIXED_POINT // pl.col("n_candidates"),
        "top_1": pl.col("top_correct"),
        **{f"top_{k}": rank.is_between(1, k) | pl.col("top_correct") for k in _TOP_K},
        "rank": rank,
    }
    known = spectra.lazy().filter(rank > 0)
    rows = known.select("group", "set_size", bucket=pl.col("molecule") % MOLECULE_BUCKETS, **terms)
    return rows.group_by(_KEYS).agg(pl.all().cast(pl.Int64).sum()).collect()


def summarise(
    parts: Sequence[pl.DataFrame | None], alpha: float, seed: int
) -> dict[str, Any] | None:
    tables = [part for part in parts if part is not None and part.height]
    if not tables:
        return None
    counts = pl.concat(tables).group_by(_KEYS).agg(pl.all().sum())
    counts = counts.with_columns(pl.col("bucket").rank("dense") - 1)
    n_buckets = counts["bucket"].n_unique()
    draws = np.random.default_rng(seed % 2**32).multinomial(
        n_buckets, [1 / n_buckets] * n_buckets, _RESAMPLES
    )
    weights = np.vstack([np.ones(n_buckets), draws])  # the first row is the data as it is
    by_group = counts.sort("group").partition_by("group", as_dict=True)
    groups = {group: _estimates(table, weights) for (group,), table in by_group.items()}
    gaps = np.ma.masked_invalid(
        [np.abs(each["coverage"] - (1 - alpha)) for each in groups.values()]
    )
    overall = _estimates(counts, weights) | {"macg": gaps.mean(axis=0).filled(np.nan)}
    return {
        "n_spectra": int(counts["n"].sum()),
        **_with_intervals(overall),
        "groups": [
            {"group": group, "n_spectra": int(by_group[group,]["n"].sum()), **_with_intervals(each)}
            for group, each in groups.items()
        ],
    }


def _estimates(counts: pl.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
    buckets = counts["bucket"].to_numpy()
    sums = {
        name: weights @ np.bincount(buckets, counts[name].to_numpy(), weights.shape[1])
        for name in counts.drop(_KEYS).columns
    }
    sizes, places = np.unique(counts["set_size"].to_numpy(), return_inverse=True)
    histogram = np.zeros((weights.shape[1], len(sizes)))
    np.add.at(histogram, (buckets, places), counts["n"].to_numpy())
    running, half = np.cumsum(weights @ histogram, axis=1), sums["n"][:, None] / 2
    median = (sizes[(running >= half).argmax(axis=1)] + sizes[(running > half).argmax(axis=1)]) / 2
    with np.errstate(invalid="ignore"):
        ratios = {name: sums[top] / sums[bottom] for name, (top, bottom) in _RATIOS.items()}
    return ratios | {"median_set_size": np.where(sums["n"] > 0, median, np.nan)}


def _with_intervals(estimates: dict[str, np.ndarray]) -> dict[str, Any]:
    """Each value, and its 95% interval as NAME_interval."""
    result: dict[str, Any] = {}
    for name, values in estimates.items():
        is_defined = not np.isnan(values[0])
        result[name] = float(values[0]) if is_defined else None
        defined = values[~np.isnan(values)]
        result[f"{name}_interval"] = (
            np.quantile(defined, [0.025, 0.975]).tolist() if is_defined else None
        )
    return result
