"""Coverage, set size and ranking accuracy, with intervals that resample molecules."""

from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.store import collect

FDR = 0.1
_TOP_K = (5, 20)
_MOLECULE_BUCKETS = 1024  # whole molecules are pooled by hash, which bounds the driver's table
_RESAMPLES = 400
_FIXED_POINT = 2**30  # integer sums do not depend on their order
_RATIOS = {
    "coverage": ("covered", "n"),
    "mean_set_size": ("size", "n"),
    "relative_set_size": ("relative_size", "scaled_n"),
    **{f"top_{k}": (f"top_{k}", "n") for k in (1, *_TOP_K)},
    "mean_true_rank": ("rank", "n"),
}


def tally(spectra: pl.DataFrame) -> pl.DataFrame:
    """All the sums behind a summary. They merge by addition, and most need the truth."""
    rank, size, is_right = pl.col("true_rank"), pl.col("set_size"), pl.col("top_correct")
    keys = [pl.col("group")]
    terms = {
        "n_spectra": size.is_not_null(),
        "n_candidates": pl.col("n_candidates"),
        "n_kept": size,
        "n_empty": size == 0,
        "n_flagged": pl.col("flag").is_not_null(),
    }
    if "covered" in spectra:
        keys += [size, (pl.col("molecule") % _MOLECULE_BUCKETS).alias("bucket")]
        is_listed, is_known = rank > 0, pl.col("has_truth")
        is_accepted = is_known & (pl.col("qvalue") <= FDR)
        terms |= {
            "n": is_listed,
            "scaled_n": is_listed.cast(pl.Int64) * _FIXED_POINT,
            "covered": pl.col("covered"),
            "size": size * is_listed,
            "relative_size": size * is_listed * _FIXED_POINT // pl.col("n_candidates"),
            "top_1": is_right,
            **{f"top_{k}": rank.is_between(1, k) | is_right for k in _TOP_K},
            "rank": rank,
            "n_known": is_known,
            "n_accepted": is_accepted,
            "n_wrong": is_accepted & ~is_right,
        }
    sums = spectra.lazy().select(*keys, **terms).group_by(pl.exclude(terms)).sum()
    return collect(sums.cast(pl.Int64), spectra.height)


def set_metrics(sums: pl.DataFrame, alpha: float, seed: int) -> dict[str, Any] | None:
    """Metrics with bootstrap intervals, overall and by group. None if no list holds its truth."""
    if "n" not in sums or (counts := sums.filter(pl.col("n") > 0)).is_empty():
        return None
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
    # MACG is the mean absolute gap between the groups' coverage and the aim.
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
    """Each metric once for each row of `weights`, which say how often a bucket was drawn."""
    buckets = counts["bucket"].to_numpy()
    sums = {
        name: weights @ np.bincount(buckets, counts[name].to_numpy(), weights.shape[1])
        for name in {name for ratio in _RATIOS.values() for name in ratio}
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
