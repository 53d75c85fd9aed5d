"""The summary of a rescoring job."""

from dataclasses import asdict
from typing import Any

import polars as pl

from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.levels import LEVEL_NAMES
from batchbrew.rescoring.levels.tables import Tables
from batchbrew.rescoring.request import Request
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.charts import chart_data
from batchbrew.rescoring.summary.classes import class_errors
from batchbrew.rescoring.summary.entrapment import entrapment_summary
from batchbrew.rescoring.summary.fasta_notes import fasta_notes
from batchbrew.rescoring.summary.notes import why_nothing_passed
from batchbrew.rescoring.summary.psm_checks import psm_notes
from batchbrew.rescoring.summary.tally import Tally
from batchbrew.rescoring.training.stages import Trained
from batchbrew.rescoring.training.with_context import ContextUse
from batchbrew.rescoring.writing import Written, as_given


def summarise(
    request: Request,
    data: Input,
    trained: Trained | None,
    tables: Tables,
    written: Written,
    runs: pl.DataFrame,
    context: ContextUse,
) -> dict[str, Any]:
    settings, model = request.settings, trained.model if trained else None
    tallies, psms = written.tallies, written.tallies["psms"]
    errors = class_errors(written.checks.classes, settings)
    in_groups = {level: tally.in_groups or tally for level, tally in tallies.items()}
    notes = [
        *psm_notes(data, trained, written.checks, runs, errors, settings),
        *fasta_notes(tables.fasta_counts),
        *why_nothing_passed(in_groups, settings),
    ]
    charts = chart_data(tallies, as_given(written.checks.sample, settings), runs, model, settings)
    return {
        "job": "rescore" if model else "evaluate",
        "n_runs": data.runs.height,
        **data.totals,
        "n_matches": int(data.runs["n_matches"].sum()),
        "n_decoys": int(data.runs["n_decoys"].sum()),
        "fdr": settings.fdr,
        **_counts(tallies, settings),
        "within_groups": psms.in_groups and _counts(in_groups, settings),
        "error_by_class": errors,
        "completeness": written.completeness,
        "level_names": {level: LEVEL_NAMES[level] for level in tallies},
        "notes": notes,
        "pi0": settings.decoy_weight * psms.n_decoys / max(psms.n_targets, 1),
        "n_iterations": [fold.n_iterations for fold in model.first_folds] if model else [],
        "features": list(model.features) if model else [],
        "transforms": model.preparation.described() if model else {},
        "context": context.kinds,
        "context_gain": context.gain if request.model is None else None,
        "model": model and model.kind,
        "paired_share": tables.paired_share,
        "pairs": [str(source.path) for source in request.pairs],
        "fasta": tables.fasta_counts
        and {"files": [str(source.path) for source in request.fasta], **tables.fasta_counts},
        "used_columns": dict(data.layout.roles),
        "unused_columns": data.layout.unused_beside(model.features if model else ()),
        "filled_cells": data.filled_cells,
        "empty_runs": data.empty_sources,
        "decoy_pattern": tables.decoy_pattern or settings.decoy_pattern,
        "settings": asdict(settings),
        "columns": asdict(request.columns),
        "inputs": data.inputs,
        "leaks": trained.leaks if trained else [],
        "leaks_checked": bool(trained and trained.findings.is_complete),
        "charts": charts | {"gain": trained and trained.findings.gain},
    }


def _counts(tallies: dict[str, Tally], settings: Settings) -> dict[str, Any]:
    entrapment = settings.entrapment and entrapment_summary(tallies, settings.entrapment_ratio)
    discoveries = {level: tally.at() for level, tally in tallies.items()}
    return {"discoveries": discoveries, "entrapment": entrapment}
