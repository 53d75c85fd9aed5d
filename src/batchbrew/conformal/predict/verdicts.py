"""How many top annotations pass and, where the truth is given, how many of them are wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.predict.metrics import FDR
from batchbrew.errors import as_percent

_Q_THRESHOLDS = np.arange(1, 51) / 100


def accepted(qvalues: np.ndarray, counts: np.ndarray) -> dict[str, int]:
    """How many pass at each threshold, given rising q-values and their counts."""
    passing = np.append(0, np.cumsum(counts))[np.searchsorted(qvalues, _Q_THRESHOLDS, "right")]
    return {f"{q:g}": n for q, n in zip(_Q_THRESHOLDS, passing.tolist(), strict=True)}


def measured(sums: pl.DataFrame) -> dict[str, Any] | None:
    """The error at q ≤ 0.1. Its 95% interval takes a molecule's spectra as dependent."""
    if "n_known" not in sums or not sums["n_known"].sum():
        return None
    known = {"n_spectra": pl.col("n_known"), "n_absent": pl.col("n_known") - pl.col("n")}
    counts = sums.select("bucket", "n_accepted", "n_wrong", **known).group_by("bucket").sum()
    counts = counts.filter(pl.col("n_spectra") > 0).sort("bucket")
    total = counts.drop("bucket").sum().row(0, named=True)
    fdr = interval = None
    if n := total["n_accepted"]:
        fdr = total["n_wrong"] / n
        variance = ((counts["n_wrong"] - fdr * counts["n_accepted"]).to_numpy() ** 2).sum() / n**2
        effective = fdr * (1 - fdr) / variance if variance else (counts["n_accepted"] > 0).sum()
        interval = _wilson(fdr, float(min(effective, n)))
    share = total["n_absent"] / total["n_spectra"]
    return {**total, "absent_share": share, "fdr": fdr, "fdr_interval": interval}


def _wilson(share: float, n: float, z: float = 1.96) -> list[float]:
    centre, half = share + z**2 / (2 * n), z * np.sqrt(share * (1 - share) / n + (z / n) ** 2 / 4)
    return np.clip((centre + np.array([-half, half])) / (1 + z**2 / n), 0, 1).tolist()


def alarms(summary: Mapping[str, Any]) -> list[str]:
    """A note if the given truth contradicts the FDR, and one if it contradicts the coverage."""
    notes, errors, metrics = [], summary["measured"], summary["metrics"]
    remedy = "Calibrate on standards that are measured and searched like these spectra."
    if errors and errors["fdr_interval"] and errors["fdr_interval"][0] > FDR:
        notes.append(
            f"THE FDR IS OFF: {errors['n_wrong']:,} of the {errors['n_accepted']:,} annotations "
            f"with known truth at q ≤ {FDR} are wrong ({errors['fdr']:.1%}). {remedy}"
        )
    aim = 1 - summary["settings"]["alpha"]
    if metrics and metrics["coverage_interval"][1] < aim:
        notes.append(
            f"THE COVERAGE IS OFF: the sets hold {metrics['coverage']:.1%} of the listed truths, "
            f"where the aim is {as_percent(aim)}. {remedy}"
        )
    return notes
