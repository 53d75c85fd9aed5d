"""A rescoring job from end to end: read, train, score, compete, roll up, write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from batchbrew.engine.job import Job
from batchbrew.errors import require
from batchbrew.formats.io.sources import Span
from batchbrew.formats.psms.carried import PREFIX
from batchbrew.formats.tables.reader import FrameSpan
from batchbrew.rescoring.cohorts.stored import StoredCohort
from batchbrew.rescoring.input.ingest import Input, ingest
from batchbrew.rescoring.levels import LEVEL_NAMES
from batchbrew.rescoring.levels.database import Database
from batchbrew.rescoring.levels.keys import with_level_keys
from batchbrew.rescoring.levels.tables import rank_levels
from batchbrew.rescoring.request import Request
from batchbrew.rescoring.scoring import best_matches, with_model, with_protein_context
from batchbrew.rescoring.summary.document import summarise
from batchbrew.rescoring.summary.runs import run_table
from batchbrew.rescoring.training.model import FILE_NAME, Model
from batchbrew.rescoring.training.with_context import ContextUse
from batchbrew.rescoring.writing import write_tables

OUTPUTS = (*LEVEL_NAMES, "run_peptides", "run_proteins", "runs", "feature_weights", FILE_NAME)
_OF_MATCHES_ONLY = ("spectrum_id", "psm_id", "precursor_mz", "retention_time", f"^{PREFIX}.*$")
"""No rollup shows these, so the copy of the matches that is stored for rollups does without."""


@dataclass
class Outcome:
    tables: dict[str, pl.LazyFrame]
    summary: dict[str, Any]
    model: Model | None


def run(job: Job, tasks: Sequence[Sequence[Span | FrameSpan]], request: Request) -> Outcome:
    engine = job.engine
    database = Database.read(request.fasta) if request.fasta else None
    data = ingest(engine, tasks, request.columns)
    request = _suited(request, data)
    settings, use = request.settings, ContextUse()
    # RESET trains on half of the decoy peptides, and the rest cannot estimate a protein FDR.
    has_lists = "proteins" in data.roles and not settings.protein_keys
    infers_proteins = has_lists and settings.peptide_fdr != "reset"
    require(
        infers_proteins or not database,
        "`fasta` needs protein groups, which take a column of protein lists and a `peptide_fdr` "
        'other than "reset". Give those, or leave `fasta` out.',
    )
    data, trained = with_model(data, request, use)
    if request.cohort is not None:
        data = request.cohort.with_its_columns(data)
    winners = (
        best_matches(data, trained.model if trained else None, settings)
        .map(with_level_keys, settings=settings)
        .checkpoint("Scoring", last_use=True)
    )
    if request.cohort is not None:
        data = _joined(data, request.cohort)
        use.add_stored(request.cohort.summary.get("context", {}))
        winners = request.cohort.with_new(winners, data, settings)
    reranked = winners
    if trained:
        narrow = winners.select(pl.exclude(_OF_MATCHES_ONLY))
        reranked, trained = with_protein_context(narrow, data, trained, request, use)
    tables = rank_levels(
        winners, reranked, data.runs.height, infers_proteins, settings, request.pairs, database
    )
    del reranked  # which frees its storage
    written = write_tables(tables.by_name, data.runs, settings)

    runs = run_table(data.runs, written.checks.runs, settings)
    model = trained.model if trained else None
    parts = written.parts | {"runs": [engine.store.emit(runs)]}
    if model:
        parts["feature_weights"] = [engine.store.emit(model.weight_table())]
    summary = summarise(request, data, trained, tables, written, runs, use)
    files = {FILE_NAME: model.encode()} if model and model.is_data else {}
    return Outcome(job.finish(parts, summary, files), summary, model)


def _suited(request: Request, data: Input) -> Request:
    """The request, checked against what the input turned out to hold."""
    settings = request.settings
    require(
        not settings.entrapment or "proteins" in data.roles,
        "`entrapment` needs a protein column. Name it with `protein_col`.",
    )
    if data.totals["n_rows"] > data.n_rows:  # merged rows can give a match several proteins
        return replace(request, settings=replace(settings, protein_keys=False))
    return request


def _joined(data: Input, cohort: StoredCohort) -> Input:
    require(
        cohort.model.reset
        or ("proteins" in data.roles) == ("proteins" in cohort.summary["discoveries"]),
        "Either the cohort or the new runs have no protein column. Give both one, or neither.",
    )
    stored = cohort.summary
    return replace(
        data,
        runs=cohort.joined_runs(data.runs),
        totals={name: count + stored[name] for name, count in data.totals.items()},
        inputs=stored["inputs"] | data.inputs,
    )
