"""Columns that number the rows or the scans, under whatever name.

They are no evidence, and in a file that is sorted by label or by q-value they give the label away.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from batchbrew.formats.psms.canonical import feature_values

_FEWEST_SPECTRA = 100
_WIDEST_STEP = 20  # random numbers this dense would repeat
_EVEN_QUANTILES = np.linspace(0, 1, 11)


def counters(matches: pl.DataFrame, features: Sequence[str], n_rows: int) -> list[int]:
    """The places of features whose values are whole, evenly spread and distinct within a run.

    `matches` is a sample of the input's `n_rows`. If all features look so, none is taken for one.
    """
    run = matches.filter(run_key=matches["run_key"].mode().min())
    if (n_spectra := run["scan_key"].n_unique()) < _FEWEST_SPECTRA:
        return []
    places = [
        place
        for place, name in enumerate(features)
        if _is_counter(feature_values(run, name), n_spectra, _WIDEST_STEP * n_rows)
    ]
    return places if len(places) < len(features) else []


def _is_counter(values: pl.Series | None, n_spectra: int, widest: int) -> bool:
    if values is None or not values.is_finite().all(ignore_nulls=False):
        return False
    if (values != values.floor()).any() or values.n_unique() < 0.98 * n_spectra:
        return False
    quantiles = np.quantile(values.to_numpy(), _EVEN_QUANTILES)
    spread = (quantiles - quantiles[0]) / (quantiles[-1] - quantiles[0])
    return bool(
        quantiles[-1] - quantiles[0] < widest and np.abs(spread - _EVEN_QUANTILES).max() < 0.2
    )
