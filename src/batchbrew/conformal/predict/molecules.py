"""The cohort by molecule: each top candidate's best annotation, its runs and its spectra."""

import polars as pl

from batchbrew.conformal.annotations.hits import STRUCTURE
from batchbrew.conformal.predict.cutting import place_column
from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition, Store, TablePart

_NAME = "Writing molecules"
_BEST = ("run", "spectrum_id", "confidence", "qvalue")


def molecule_table(spectra: Dataset) -> list[TablePart]:
    return spectra.map(_top_hits).by_key(_NAME, "candidate_key").map(roll_up).each(_NAME, _write)


def _top_hits(spectra: pl.LazyFrame) -> pl.LazyFrame:
    names = spectra.collect_schema().names()
    # Confidence, which is at most 1, decides only among hits of one place.
    place = pl.col(place_column(STRUCTURE)) if place_column(STRUCTURE) in names else 0
    best = (name for name in _BEST if name in names)
    merit = pl.col("confidence") - 2 * place
    return spectra.select("key", "candidate_key", "top_candidate", *best, merit=merit)


def roll_up(hits: pl.LazyFrame) -> pl.LazyFrame:
    return (
        hits.sort("merit", "key")
        .group_by("candidate_key")
        .agg(
            pl.col("top_candidate").last().alias("candidate_id"),
            pl.selectors.by_name(_BEST, require_all=False).last().name.prefix("best_"),
            pl.len().cast(pl.Int64).alias("n_spectra"),
            pl.col("^run$").cast(pl.String).unique().sort().name.suffix("s"),
        )
        .sort("candidate_key")
        .drop("candidate_key")
    )


def _write(molecules: Partition, store: Store) -> TablePart:
    return store.emit(molecules.read())
