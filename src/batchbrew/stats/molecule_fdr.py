"""An FDR among molecules, from the hits that name them. A molecule is false if all its hits are.

    molecules = hits.group_by("molecule").agg(pvalue=simes(pl.col("pvalue")), n_hits=pl.len())
    qvalues = molecule_qvalues(molecules["pvalue"], molecules["n_hits"], wrong_share)

A hit's p-value is the share of *wrong* hits that are rated at least as high.
"""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from batchbrew.stats.quantiles import benjamini_hochberg


def simes(pvalues: pl.Expr) -> pl.Expr:
    """One p-value for a group (Simes 1986). Copies of a hit neither help nor harm it."""
    return (pvalues * pvalues.count() / pvalues.rank("max")).min()


def molecule_qvalues(pvalues: ArrayLike, n_hits: ArrayLike, wrong_share: float) -> np.ndarray:
    """Each molecule's q-value, from its `simes` value and the share of all hits that are wrong."""
    sizes = np.sort(np.asarray(n_hits, np.int64))
    if not len(sizes):
        return np.zeros(0)
    filled = np.append(0, np.cumsum(sizes))
    # Recurring hits make the share less certain: allow for half the standard error they add.
    n_wrong = wrong_share * filled[-1] + np.sqrt(sizes @ (sizes - 1.0)) / 4
    # The wrong hits make the most false molecules if they fill the smallest ones.
    most_false = np.interp(n_wrong, filled, np.arange(len(filled)))
    rising, back, counts = np.unique(pvalues, return_inverse=True, return_counts=True)
    return benjamini_hochberg(rising * most_false / len(sizes), counts)[back]
