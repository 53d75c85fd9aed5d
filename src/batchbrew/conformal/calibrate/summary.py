"""The summary and notes of a calibration."""

from dataclasses import asdict
from typing import Any

from batchbrew.conformal.annotations.hits import FORMULA, STRUCTURE
from batchbrew.conformal.calibrate.survey import Survey
from batchbrew.conformal.lists.form import repeat_notes
from batchbrew.conformal.rule import Rule
from batchbrew.conformal.settings import FEWEST_TO_TUNE
from batchbrew.conformal.thresholds.labels import group_labels
from batchbrew.stats.segments import count_distinct

FEWEST_FOR_QVALUES = 100
_MORE_RIVALS = {STRUCTURE: "search a larger database", FORMULA: "search by mass, not by formula"}
_IF_LOWER_IS_BETTER = ", and give `lower_is_better=True` if low scores are the better ones."


def summarise(rule: Rule, survey: Survey, n_tuning: int, is_untuned: bool) -> dict[str, Any]:
    weights, n_molecules = rule.ranker.weights, count_distinct(rule.spectra["molecule"].to_numpy())
    is_by_group = rule.settings.method == "cluster"
    labels = group_labels(rule.groups, rule.spectra) if is_by_group else ["all"]
    return {
        "job": "calibrate",
        "n_spectra": rule.spectra.height,
        "n_molecules": n_molecules,
        "n_tuning_spectra": n_tuning,
        "n_unlisted": survey.n_unlisted,
        "top_1": rule.spectra["top_correct"].mean(),
        "weights": weights and dict(zip(rule.evidence, weights, strict=True)),
        "groups": [
            {
                "label": label,
                "threshold": None if t.score is None else 1 + t.score,
                "flag": t.flag,
                "n_spectra": t.n_spectra,
                "n_molecules": t.n_molecules,
            }
            for label, t in zip(labels, rule.thresholds, strict=False)
        ],
        "settings": asdict(rule.settings),
        "notes": _notes(rule, n_molecules, survey, is_untuned) + rule.provenance.notes(),
        "scored_by": rule.provenance.scored_by,
    }


def _notes(rule: Rule, n_molecules: int, survey: Survey, is_untuned: bool) -> list[str]:
    settings, notes = rule.settings, repeat_notes(survey.n_repeats)
    if survey.n_unknown:
        notes.append(f"{survey.n_unknown:,} spectra are left out, since their truth is not given.")
    if survey.n_unlisted:
        notes.append(
            f"{survey.n_unlisted:,} spectra lack their true molecule among their candidates. They "
            "count towards the q-values only, since a set cannot hold a truth that is not listed."
        )
    if needed := rule.too_few:
        notes.append(
            f"Every set will keep all candidates: `alpha={settings.alpha:g}` needs spectra of at "
            f"least {needed} molecules, and there are {n_molecules}. Add some, or raise `alpha`."
        )
    if is_untuned:
        notes.append(
            f"With under {FEWEST_TO_TUNE} molecules, the scores' weights and direction are not "
            "fitted. Coverage holds, but sets may be larger and fewer annotations pass. Add "
            "standards" + ("." if settings.lower_is_better else _IF_LOWER_IS_BETTER)
        )
    weights = rule.ranker.weights or ()
    if len(weights) == 1 and weights[0] * settings.sign < 0:
        notes.append(
            f"The true candidates have the {'lower' if weights[0] < 0 else 'higher'} scores, so "
            "those are ranked first. If you expected the opposite, check the scores and the truth."
        )
    if n_molecules < FEWEST_FOR_QVALUES:
        notes.append(
            f"The q-values rest on only {n_molecules} molecules, so they are rough and few "
            f"annotations can pass. Calibrate on {FEWEST_FOR_QVALUES} or more."
        )
    else:
        notes += [
            f"Few {level}s can pass an FDR: only {n_wrong} spectra have a wrong "
            f"{level} on their list, to show what a hit looks like when the truth is absent. "
            f"Keep each spectrum's lower-ranked candidates, or {_MORE_RIVALS[level]}."
            for level, n_wrong in scarce_levels(rule).items()
        ]
    return notes


def scarce_levels(rule: Rule) -> dict[str, int]:
    """The levels with too few wrong hits to learn from, and how many each has."""
    counts = {level: len(annotator.hidden) for level, annotator in rule.annotators.items()}
    return {level: n for level, n in counts.items() if n < FEWEST_FOR_QVALUES / 2}
