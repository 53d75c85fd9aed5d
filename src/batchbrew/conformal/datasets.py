"""Calibration and prediction as steps of another job, on rows like `retrieve`'s candidates."""

from dataclasses import dataclass
from typing import Any

from batchbrew.conformal.calibrate.job import learn_rule
from batchbrew.conformal.lists.tables import CandidateRows
from batchbrew.conformal.predict.job import apply_rule, shown
from batchbrew.conformal.predict.levels import with_levels
from batchbrew.conformal.rule import Rule
from batchbrew.conformal.settings import Settings
from batchbrew.engine.dataset import Dataset


@dataclass(frozen=True)
class Shortlists:
    spectra: Dataset
    """As `predict`'s, with `level`: "structure", "formula" or "unknown".

    A structure has `qvalue`, `top_candidate` and its details. A formula has `formula_qvalue`, which
    holds among the spectra that are no structure, `formula_adduct` and `formula_mass_error_ppm`.
    """
    sets: Dataset
    molecules: Dataset
    summary: dict[str, Any]
    """As `predict`'s, so its `formulas_accepted` counts the structures' formulas too."""


def calibrated(
    standards: Dataset, alpha: float = 0.1, seed: int = 42, features: tuple[str, ...] = ()
) -> tuple[Rule, dict[str, Any]]:
    """The rule and summary of `calibrate` with its defaults. The rows need `is_correct`."""
    settings = Settings(
        alpha,
        nonconformity="lac",
        method="cluster",
        condition_on=("confidence",),
        allow_empty=False,
        randomized=False,
        lower_is_better=False,
        temperature=None,
        coverage_probability=None,
        seed=seed,
    )
    return learn_rule(standards.engine, CandidateRows(standards), settings, features, {})


def shortlisted(unknowns: Dataset, rule: Rule, fdr: float) -> Shortlists:
    """Apply the rule to at least one row, and give each spectrum a level. Nothing is written."""
    applied = apply_rule(unknowns.engine, rule, CandidateRows(unknowns), False, {})
    assert applied.molecules is not None
    spectra = with_levels(applied.spectra, applied.placings, fdr)
    return Shortlists(
        spectra.map(shown, also=("level", "formula_adduct", "formula_mass_error_ppm")),
        Dataset.of(unknowns.engine, [part.piece for part in applied.sets]),
        applied.molecules,
        applied.summary,
    )
