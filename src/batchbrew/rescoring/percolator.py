"""The job behind `batchbrew-percolator`: only the two levels that Percolator's files have."""

from dataclasses import dataclass

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.job import Job
from batchbrew.engine.store import Partition, Store
from batchbrew.engine.tasks import reading_tasks
from batchbrew.formats.results.percolator import MATCH_COLUMNS, STATISTICS
from batchbrew.rescoring.input.ingest import ingest
from batchbrew.rescoring.levels.confidence import with_psm_qvalues, with_qvalues
from batchbrew.rescoring.levels.level import Level, roll_up
from batchbrew.rescoring.request import Request
from batchbrew.rescoring.scoring import best_matches, with_model, with_protein_context
from batchbrew.rescoring.summary.classes import class_errors
from batchbrew.rescoring.summary.notes import why_nothing_passed
from batchbrew.rescoring.summary.psm_checks import PsmChecks, psm_notes
from batchbrew.rescoring.summary.runs import run_table
from batchbrew.rescoring.summary.tally import Tally
from batchbrew.rescoring.training.model import Model
from batchbrew.rescoring.training.with_context import ContextUse

_NAME = "Collecting"
_SHOWN = (*MATCH_COLUMNS, "run_key")
_PEPTIDES = Level("peptidoforms", "peptidoforms", ("peptidoform_key",), _SHOWN, totals={})
"""Percolator calls them peptides, and shows each one's best match."""


@dataclass
class Results:
    levels: dict[str, pl.DataFrame]
    """The PSMs, and the peptides if they were asked for."""
    model: Model | None


def run(job: Job, request: Request, with_peptides: bool) -> Results:
    settings, use = request.settings, ContextUse()
    data = ingest(job.engine, reading_tasks(job.engine, job.inputs), request.columns)
    data, trained = with_model(data, request, use)
    assert trained
    winners = best_matches(data, trained.model, settings).checkpoint("Scoring", last_use=True)
    psms = with_psm_qvalues(winners, data.runs.height, settings, winners)
    parts = psms.each(_NAME, _checked, n_in_job=winners.rows, fdr=settings.fdr)
    levels = {"psms": pl.concat(rows for rows, _ in parts)}
    checks = PsmChecks.merged([own for _, own in parts])
    tallies = {"psms": checks.tally}
    if with_peptides:
        reranked, trained = with_protein_context(winners, data, trained, request, use)
        levels["peptides"] = _peptides(reranked)
        tallies[_PEPTIDES.name] = Tally.of(levels["peptides"], settings.fdr)

    runs, errors = (
        run_table(data.runs, checks.runs, settings),
        class_errors(checks.classes, settings),
    )
    notes = psm_notes(data, trained, checks, runs, errors, settings)
    job.finish({}, {"notes": notes + why_nothing_passed(tallies, settings)}, {})
    if "run" in data.layout.roles:
        run = pl.col("run_key").replace_strict(*data.runs["run_key", "run"])
        levels = {name: rows.with_columns(run=run) for name, rows in levels.items()}
    return Results(levels, trained.model)


def _checked(
    partition: Partition, store: Store, n_in_job: int, fdr: float
) -> tuple[pl.DataFrame, PsmChecks]:
    psms = partition.read()
    return psms.select(*_SHOWN, *STATISTICS, "tie"), PsmChecks.of(psms, n_in_job, fdr)


def _peptides(matches: Dataset) -> pl.DataFrame:
    return with_qvalues(roll_up(matches, _PEPTIDES)).collect(_NAME)
