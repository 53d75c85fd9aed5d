"""Sage's results, as TSV or Parquet."""

import polars as pl

from batchbrew.formats.psms.engines.features import charges
from batchbrew.formats.psms.precursors import mz_of, number
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import Export

col = pl.col


def recognise(header: Header) -> Export | None:
    if not {"hyperscore", "delta_next", "scannr", "poisson"} <= set(header.columns):
        return None
    plain = ["rank", "peptide_len", "missed_cleavages", "isotope_error", "fragment_ppm"]
    plain += ["delta_mobility", "matched_peaks", "longest_b", "longest_y", "longest_y_pct"]
    skewed = ["hyperscore", "delta_next", "delta_best", "precursor_ppm", "poisson"]
    skewed += ["matched_intensity_pct", "scored_candidates"]
    numbers = {name: col(name) for name in plain}
    numbers |= {f"log({name})": col(name).abs().log1p() for name in skewed}
    numbers["sqrt(delta_rt_model)"] = col("delta_rt_model").abs().sqrt()
    precursor = {"precursor_mz": mz_of(number(col("expmass"))), "retention_time": number(col("rt"))}
    return Export({}, numbers | charges(col("charge")), precursor=precursor)
