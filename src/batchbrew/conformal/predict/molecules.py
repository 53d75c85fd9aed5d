"""The cohort by molecule: each top candidate's q-value, best annotation, runs and spectra."""

import numpy as np
import polars as pl

from batchbrew.conformal.annotations.hits import STRUCTURE
from batchbrew.conformal.annotations.qvalues import Placing
from batchbrew.conformal.lists.form import SHOWN
from batchbrew.conformal.predict.cutting import TOP_FORMULA, place_column
from batchbrew.engine.dataset import Dataset
from batchbrew.stats.molecule_fdr import molecule_qvalues, simes

MOLECULE = "molecule"
_NAME = "Counting molecules"
_BEST = ("run", "spectrum_id", "confidence", "qvalue")


def molecule_table(
    spectra: Dataset, structures: Placing | None
) -> tuple[Dataset, tuple[np.ndarray, np.ndarray] | None]:
    """One row per top candidate; and the distinct q-values, rising, with their counts."""
    if_wrong = structures.annotator.pvalues_if_wrong(structures.share) if structures else None
    hits = spectra.map(_top_hits, pvalues=if_wrong).by_key(_NAME, "candidate_key")
    molecules = hits.map(roll_up).checkpoint(_NAME)
    if structures is None:
        return molecules.select(pl.exclude("pvalue"), qvalue="pvalue"), None
    found = molecules.select("pvalue", "n_spectra", "best_qvalue").collect(_NAME)
    qvalues = molecule_qvalues(found["pvalue"], found["n_spectra"], structures.wrong_share)
    rising, firsts = np.unique(found["pvalue"], return_index=True)
    place = pl.lit(pl.Series(rising)).search_sorted(pl.col("pvalue"), "left")
    # A molecule passes only if one of its spectra does.
    qvalue = pl.max_horizontal(pl.lit(pl.Series(qvalues[firsts])).gather(place), "best_qvalue")
    counted = np.unique(np.maximum(qvalues, found["best_qvalue"].to_numpy()), return_counts=True)
    return molecules.select(pl.exclude("pvalue"), qvalue=qvalue), counted


def _top_hits(spectra: pl.LazyFrame, pvalues: np.ndarray | None) -> pl.LazyFrame:
    spectra = spectra.drop("formula", strict=False).rename({TOP_FORMULA: "formula"}, strict=False)
    merit, pvalue = pl.col("confidence"), pl.lit(None, pl.Float64)
    if pvalues is not None:
        # The best hit has the lowest place. Confidence is at most 1, so it only breaks ties.
        place = pl.col(place_column(STRUCTURE))
        merit, pvalue = merit - 2 * place, pl.lit(pl.Series(pvalues)).gather(place)
    carried = pl.selectors.by_name(*_BEST, *SHOWN, require_all=False)
    return spectra.select(
        "key", "candidate_key", "top_candidate", carried, merit=merit, pvalue=pvalue
    )


def roll_up(hits: pl.LazyFrame) -> pl.LazyFrame:
    return (
        hits.sort("merit", "key")
        .group_by("candidate_key")
        .agg(
            pl.col("top_candidate").last().alias("candidate_id"),
            pl.selectors.by_name(_BEST, require_all=False).last().name.prefix("best_"),
            pl.len().cast(pl.Int64).alias("n_spectra"),
            pl.col("^run$").cast(pl.String).unique().sort().name.suffix("s"),
            pl.selectors.by_name(SHOWN, require_all=False).last(),
            simes(pl.col("pvalue")),
        )
        .sort("candidate_key")
        .drop("candidate_key")
    )
