"""What a prediction says of itself."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import polars as pl

from batchbrew.conformal.annotations.hits import FORMULA, STRUCTURE
from batchbrew.conformal.annotations.qvalues import AbsentShare
from batchbrew.conformal.predict import metrics, verdicts
from batchbrew.conformal.predict.molecules import MOLECULE
from batchbrew.conformal.rule import Rule
from batchbrew.conformal.thresholds.labels import group_labels
from batchbrew.conformal.thresholds.shift import Shift

_NOTABLE_ABSENT_SHARE = 0.2
_TOTALS = ("n_spectra", "n_candidates", "n_kept", "n_empty", "n_flagged")


def summarise(
    rule: Rule,
    sums: pl.DataFrame,
    accepted: Mapping[str, Mapping[str, int]],
    absent: AbsentShare | None,
    shift: Shift,
    reweight: bool,
) -> dict[str, Any]:
    settings = rule.settings
    by_group = sums.group_by("group").agg(pl.col(_TOTALS).sum()).sort("group")
    total = by_group.drop("group").sum().row(0, named=True)
    labels = group_labels(rule.groups, rule.spectra)
    measures = metrics.set_metrics(sums, settings.alpha, settings.seed)
    for group in measures["groups"] if measures else ():
        group["label"] = labels[group["group"]]
    return {
        "job": "predict",
        **total,
        "mean_set_size": total["n_kept"] / total["n_spectra"],
        "group_sizes": by_group["group", "n_spectra", "n_kept"].rows(),
        "group_labels": labels,
        "accepted": accepted.get(STRUCTURE),
        "formulas_accepted": accepted.get(FORMULA),
        "molecules_accepted": accepted.get(MOLECULE),
        "absent_share": absent and absent.estimate,
        "assumed_absent_share": absent and absent.assumed,
        "measured": verdicts.measured(sums),
        "shift": {
            "auc": shift.auc,
            "detected": shift.detected,
            "variables": list(shift.variables),
            "reweighted": reweight,
            "effective_n": shift.effective_size(rule.spectra) if reweight else None,
        },
        "metrics": measures,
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
            f"These spectra differ from the calibration set in {' and '.join(shift['variables'])} "
            f"(AUC {shift['auc']:.2f}). {remedy}"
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
