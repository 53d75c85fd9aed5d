"""Each spectrum at one level: as a structure if that passes, or else as a formula.

The formulas that are left are far more often wrong than all formulas, so they get q-values of their
own. The standards' wrong formulas go through the same selection.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from batchbrew.conformal.annotations.hits import FORMULA, STRUCTURE
from batchbrew.conformal.annotations.qvalues import Placing
from batchbrew.conformal.predict.cutting import place_column
from batchbrew.engine.dataset import Dataset
from batchbrew.stats.quantiles import benjamini_hochberg

UNKNOWN = "unknown"


def with_levels(spectra: Dataset, placings: Mapping[str, Placing], fdr: float) -> Dataset:
    """Add `level`. `formula_qvalue` now holds among the spectra whose structure does not pass."""
    is_structure = (pl.col("qvalue") <= fdr).fill_null(False)
    qvalue = pl.lit(None, pl.Float64)
    if FORMULA in placings:
        place = pl.when(~is_structure).then(place_column(FORMULA)).alias("place")
        found = spectra.select(place).map(_counts_by_place).collect("Counting formulas")
        qvalues = _among_rest(placings[STRUCTURE], placings[FORMULA], found, fdr)
        qvalue = pl.lit(pl.Series(qvalues)).gather(place)
    level = (
        pl.when(is_structure)
        .then(pl.lit(STRUCTURE))
        .when(qvalue <= fdr)
        .then(pl.lit(FORMULA))
        .otherwise(pl.lit(UNKNOWN))
    )
    return spectra.select(pl.exclude("formula_qvalue"), formula_qvalue=qvalue, level=level)


def _counts_by_place(places: pl.LazyFrame) -> pl.LazyFrame:
    return places.drop_nulls().group_by("place").len()


def _among_rest(
    structures: Placing, formulas: Placing, found: pl.DataFrame, fdr: float
) -> np.ndarray:
    counts = np.bincount(found["place"], found["len"], len(formulas.counts))
    n_passing_places = int(np.searchsorted(structures.qvalues, fdr, "right"))
    pvalues = formulas.annotator.pvalues_of_rest(
        formulas.share, structures.annotator, n_passing_places
    )
    # The p-values are shares of all spectra, but the errors that they count all lie in the rest.
    return benjamini_hochberg(pvalues * (formulas.counts.sum() / max(counts.sum(), 1)), counts)
