"""The summary and notes of a prediction."""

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
from batchbrew.errors import in_words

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
    n_flagged, notes = summary["n_flagged"], []
    if needed := rule.too_few:
        notes.append(
            f"Every set keeps all candidates, since the calibration needs at least {needed} "
            "molecules. Calibrate on more, or with a higher `alpha`."
        )
    elif n_flagged:
        notes.append(
            f"{n_flagged:,} sets keep all candidates, since too few calibration spectra are like "
            "theirs (see the column 'flag'). Calibrate with such spectra to shorten them."
        )
    if summary["shift"]["detected"]:
        notes.append(_shift_note(rule, summary["shift"], summary["absent_share"]))
    notes += verdicts.alarms(summary)
    if not rule.annotators:
        notes.append(
            "The q-values are empty: this calibration is of format version 1, which cannot allow "
            "for truths that are absent from the lists. Calibrate again. The sets are unchanged."
        )
    elif has_formulas and summary["formulas_accepted"] is None:
        notes.append(
            "The column 'formula_qvalue' is empty, since the calibration had no formulas. "
            "Calibrate on candidates with a column 'formula', or with 'smiles' and RDKit installed."
        )
    return notes


def _shift_note(rule: Rule, shift: Mapping[str, Any], absent_share: float | None) -> str:
    note = (
        f"These spectra differ from the calibration set in {in_words(shift['variables'])} "
        f"(AUC {shift['auc']:.2f}, where 0.5 is no difference). "
    )
    if shift["reweighted"]:
        note += (
            f"The sets are corrected for that, and rest on the equivalent of "
            f"{shift['effective_n']:,.0f} calibration spectra. The q-values are not corrected."
        )
    else:
        note += "Sets and annotations may be wrong more often than stated."
    note += " Calibrate on standards that resemble these spectra"
    if (absent_share or 0) >= _NOTABLE_ABSENT_SHARE:
        return f"{note}. Absent truths, which the q-values allow for, may explain part of it."
    can_correct = rule.settings.can_reweight and not shift["reweighted"]
    return f"{note}, or correct the sets with `reweight=True`." if can_correct else f"{note}."
