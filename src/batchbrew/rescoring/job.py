"""A rescoring job from end to end: read, train, score, compete, roll up, write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from batchbrew.engine.job import Job
from batchbrew.errors import require
from batchbrew.formats.io.sources import Span
from batchbrew.formats.psms.carried import with_carried
from batchbrew.formats.tables.reader import FrameSpan
from batchbrew.rescoring.cohorts.stored import StoredCohort
from batchbrew.rescoring.input.ingest import Input, ingest
from batchbrew.rescoring.levels import LEVEL_NAMES
from batchbrew.rescoring.levels.database import Database
from batchbrew.rescoring.levels.tables import rank_levels
from batchbrew.rescoring.request import Request
from batchbrew.rescoring.scoring import compete, score, with_level_keys
from batchbrew.rescoring.summary.document import summarise
from batchbrew.rescoring.summary.runs import run_table
from batchbrew.rescoring.training.model import FILE_NAME, Model
from batchbrew.rescoring.training.stages import Trained, train
from batchbrew.rescoring.training.with_context import (
    ContextUse,
    apply_with_context,
    rerank,
    train_with_context,
)
from batchbrew.rescoring.writing import write_tables

OUTPUTS = (*LEVEL_NAMES, "run_peptides", "run_proteins", "runs", "feature_weights", FILE_NAME)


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
    # Half of a protein's decoy peptides do not make half a decoy protein, so RESET has none.
    has_lists = "proteins" in data.roles and not settings.protein_keys
    infers_proteins = has_lists and settings.peptide_fdr != "reset"
    require(
        infers_proteins or not database,
        "fasta needs protein groups. They take a column of protein lists, and a peptide_fdr other "
        "than reset. Give those, or leave fasta out.",
    )
    data, trained = _trained(data, request, use)
    model = trained.model if trained else None
    if request.cohort is not None:
        data = request.cohort.with_its_columns(data)
    winners = (
        (data.matches.map(data.derive) if data.derive else data.matches)
        .map(score, model=model, settings=settings)
        .map(compete, settings=settings)
        .map(with_carried, types=data.carried)
        .map(with_level_keys, settings=settings)
        .checkpoint("Scoring", last_use=True)
    )
    if request.cohort is not None:
        data = _joined(data, request.cohort)
        use.add_stored(request.cohort.summary.get("context", {}))
        winners = request.cohort.with_new(winners, data, settings)
    reranked = winners
    if trained and _reranks(request):
        reranked, model = rerank(winners, data, trained.model, settings, use)
        trained = replace(trained, model=model)
    tables = rank_levels(
        winners, reranked, data.runs.height, infers_proteins, settings, request.pairs, database
    )
    written = write_tables(tables.by_name, data.runs, settings)

    runs = run_table(data.runs, written.counts, settings)
    parts = written.parts | {"runs": [engine.store.emit(runs)]}
    if model:
        parts["feature_weights"] = [engine.store.emit(model.weight_table())]
    summary = summarise(request, data, trained, tables, written, runs, use)
    files = {FILE_NAME: model.encode()} if model and model.is_data else {}
    return Outcome(job.finish(parts, summary, files), summary, model)


def _suited(request: Request, data: Input) -> Request:
    settings = request.settings
    require(
        not settings.entrapment or "proteins" in data.roles, "entrapment needs a protein column."
    )
    if data.totals["n_rows"] > data.n_rows:  # rows were merged, so proteins are lists after all
        return replace(request, settings=replace(settings, protein_keys=False))
    return request


def _trained(data: Input, request: Request, use: ContextUse) -> tuple[Input, Trained | None]:
    settings = request.settings
    if request.model is not None:
        return apply_with_context(data, request.model, settings.keep_leaks, use)
    if settings.training is None:
        return data, None
    plain = train(data, settings, request.estimator)
    if not settings.training.context:
        return data, plain
    return train_with_context(data, plain, settings, request.estimator, use)


def _reranks(request: Request) -> bool:
    training = request.settings.training
    if training is None:
        return request.model is not None and request.model.reranker is not None
    return training.context and training.reranks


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
