"""What a prediction says of itself."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from batchbrew.conformal.annotations.hits import FORMULA, STRUCTURE
from batchbrew.conformal.annotations.qvalues import AbsentShare
from batchbrew.conformal.predict import metrics, verdicts
from batchbrew.conformal.rule import Rule
from batchbrew.conformal.thresholds.shift import Shift
from batchbrew.engine.store import collect

_NOTABLE_ABSENT_SHARE = 0.2


@dataclass
class Tally:
    """Sums over a partition's spectra. The last two need the truth."""

    totals: pl.DataFrame
    outcomes: pl.DataFrame | None = None
    errors: pl.DataFrame | None = None

    @classmethod
    def of(cls, spectra: pl.DataFrame) -> "Tally":
        by_group = spectra.lazy().group_by("group")
        totals = by_group.agg(
            n_spectra=pl.len(),
            n_candidates=pl.col("n_candidates").sum(),
            n_kept=pl.col("set_size").sum(),
            n_empty=(pl.col("set_size") == 0).sum(),
            n_flagged=pl.col("flag").count(),
        )
        tally = cls(collect(totals.cast(pl.Int64), spectra.height))
        if "covered" in spectra:
            tally.outcomes = metrics.count_outcomes(spectra)
            tally.errors = verdicts.count_errors(spectra)
        return tally


def summarise(
    rule: Rule,
    tallies: Sequence[Tally],
    accepted: Mapping[str, Mapping[str, int]],
    absent: AbsentShare | None,
    shift: Shift,
    reweight: bool,
) -> dict[str, Any]:
    settings = rule.settings
    by_group = pl.concat(part.totals for part in tallies).group_by("group").sum().sort("group")
    total = by_group.drop("group").sum().row(0, named=True)
    outcomes = [part.outcomes for part in tallies]
    return {
        "job": "predict",
        **total,
        "mean_set_size": total["n_kept"] / total["n_spectra"],
        "group_sizes": by_group["group", "n_spectra", "n_kept"].rows(),
        "accepted": accepted.get(STRUCTURE),
        "formulas_accepted": accepted.get(FORMULA),
        "absent_share": absent and absent.estimate,
        "assumed_absent_share": absent and absent.assumed,
        "measured": verdicts.measured([p.errors for p in tallies if p.errors is not None]),
        "shift": {
            "auc": shift.auc,
            "detected": shift.detected,
            "reweighted": reweight,
            "effective_n": shift.effective_size(rule.spectra) if reweight else None,
        },
        "metrics": metrics.summarise(outcomes, settings.alpha, settings.seed),
        "settings": asdict(settings),
    }


def notes(rule: Rule, summary: Mapping[str, Any], has_formulas: bool) -> list[str]:
    n_flagged, shift = summary["n_flagged"], summary["shift"]
    notes = []
    if needed := rule.too_few:
        notes.append(
            f"All lists are whole: the calibration needs spectra of at least {needed} molecules."
        )
    elif n_flagged:
        notes.append(f"{n_flagged:,} lists are returned whole. The column flag says why.")
    if shift["detected"]:
        remedy = "Coverage and q-values may not hold. Calibrate on like spectra, or reweight."
        if shift["reweighted"]:
            size = f"an effective n of {shift['effective_n']:,.0f}"
            remedy = f"Sets are reweighted, to {size}; q-values are not."
        if (summary["absent_share"] or 0) >= _NOTABLE_ABSENT_SHARE:
            remedy += " Absent truths, which the q-values allow for, may explain part of it."
        notes.append(
            f"These spectra differ from the calibration set (AUC {shift['auc']:.2f}). {remedy}"
        )
    notes += verdicts.alarms(summary)
    if not rule.annotators:
        notes.append(
            "The q-values are empty: this calibration is of format version 1, which cannot allow "
            "for truths that are absent from the lists. Calibrate again. The sets are unchanged."
        )
    elif has_formulas and summary["formulas_accepted"] is None:
        notes.append(
            "formula_qvalue is empty: the calibration had no formulas. Calibrate again, on "
            "candidates with a formula column, or with smiles and the extra `molecules`."
        )
    return notes
