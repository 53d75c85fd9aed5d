"""Counts over the ranked PSMs that show whether their q-values can be trusted, and the notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.classes import ClassCounts, class_notes
from batchbrew.rescoring.summary.notes import input_notes
from batchbrew.rescoring.summary.runs import RunCounts, run_notes
from batchbrew.rescoring.summary.tally import Tally
from batchbrew.rescoring.training.leaks import surplus_notes
from batchbrew.rescoring.training.stages import Trained

_SAMPLED_PSMS = 30_000
_SAMPLED = ("score", "pep", "is_decoy", "is_entrapment", "peptide_key", "tie")


@dataclass
class PsmChecks:
    tally: Tally
    runs: RunCounts
    classes: ClassCounts
    sample: pl.DataFrame
    """Higher scores are better here, even with `lower_is_better`."""

    @classmethod
    def of(cls, psms: pl.DataFrame, n_in_job: int, fdr: float) -> "PsmChecks":
        is_sampled = psms["tie"].to_numpy() < _SAMPLED_PSMS / max(n_in_job, 1) * 2.0**32
        sample = psms[[name for name in _SAMPLED if name in psms]].filter(is_sampled)
        return cls(Tally.of(psms, fdr), RunCounts.of(psms, fdr), ClassCounts.of(psms, fdr), sample)

    @classmethod
    def merged(
        cls, parts: Sequence["PsmChecks"], per_run: Sequence[pl.DataFrame] = ()
    ) -> "PsmChecks":
        """`per_run` has further counts for the table of runs."""
        return cls(
            Tally.merged([part.tally for part in parts]),
            RunCounts.merged([part.runs for part in parts], per_run),
            ClassCounts.merged([part.classes for part in parts]),
            pl.concat(part.sample for part in parts),
        )


def psm_notes(
    data: Input,
    trained: Trained | None,
    checks: PsmChecks,
    runs: pl.DataFrame,
    errors_by_class: dict[str, list[dict[str, Any]]],
    settings: Settings,
) -> list[str]:
    return [
        *input_notes(data, settings),
        *(trained.feature_notes + trained.notes if trained else ()),
        *surplus_notes(checks.sample),
        *run_notes(runs, checks.runs, settings.fdr),
        *class_notes(errors_by_class, settings.fdr),
    ]
