"""A rescoring job from end to end: read, train, score, count, write."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from batchbrew.engine.job import Job
from batchbrew.engine.partitions import partition
from batchbrew.errors import listing
from batchbrew.formats.psms import PsmColumns
from batchbrew.formats.reader import FrameSpan
from batchbrew.formats.sources import Span
from batchbrew.rescoring import model as models
from batchbrew.rescoring import rollup
from batchbrew.rescoring.ingest import Input, ingest
from batchbrew.rescoring.runs import run_notes, run_table
from batchbrew.rescoring.scoring import score_partition
from batchbrew.rescoring.settings import REPORTED_FDR, Settings
from batchbrew.rescoring.tables import Tables
from batchbrew.rescoring.tally import Tally
from batchbrew.rescoring.training import train

LEVELS = ("psms", "peptidoforms", "peptides", "proteins")
OUTPUTS = (*LEVELS, "run_peptides", "runs", "feature_weights", models.FILE_NAME)


@dataclass
class Outcome:
    tables: dict[str, pl.LazyFrame]
    summary: dict[str, Any]
    model: models.Model | None


def run(
    job: Job, tasks: Sequence[Sequence[Span | FrameSpan]], columns: PsmColumns, settings: Settings
) -> Outcome:
    engine = job.engine
    data = ingest(engine, tasks, columns)
    notes = _input_notes(data, settings)
    model = None
    if settings.training is not None:
        trained = train(engine, data, settings.training, settings.seed)
        model = trained.model
        notes += trained.notes

    partitions = partition(engine, data.chunks, "scan_key")
    levels = _levels(data, settings)
    n_buckets = engine.buckets_for(data.n_rows * rollup.BYTES_PER_KEY)
    scored = engine.map(
        "Scoring",
        score_partition,
        partitions.pieces,
        model=model,
        settings=settings,
        levels=levels,
        n_buckets=n_buckets,
    )
    engine.store.release(piece for pieces in partitions.pieces for piece in pieces)

    tables = Tables(engine, settings, data.runs, has_groups="group" in data.roles)
    for place, level in enumerate(levels):
        tables.add_rollup(rollup.merge(engine, level, [part.sent[place] for part in scored]))
    counts = tables.add_psms([part.winners for part in scored], partitions.whole_runs, n_buckets)
    runs = run_table(data.runs, counts)
    tables.parts["runs"] = [engine.store.emit(runs)]
    files = {}
    if model is not None:
        weights = pl.DataFrame({"feature": model.features, **model.weights_by_fold()})
        tables.parts["feature_weights"] = [engine.store.emit(weights)]
        files[models.FILE_NAME] = model.encode()

    notes += run_notes(runs, counts) + _why_nothing_passed(tables.tallies["psms"])
    summary = _summary(data, settings, tables, model, notes)
    return Outcome(job.finish(tables.parts, summary, files), summary, model)


def _levels(data: Input, settings: Settings) -> list[rollup.Level]:
    if "proteins" not in data.roles:
        return [rollup.PEPTIDOFORMS, rollup.PEPTIDES]
    if settings.protein_keys:
        return [rollup.PEPTIDOFORMS, rollup.PEPTIDES, rollup.PROTEIN_KEYS]
    return [rollup.PEPTIDOFORMS, rollup.PEPTIDES_WITH_PROTEINS]


def _input_notes(data: Input, settings: Settings) -> list[str]:
    notes = []
    if data.empty_sources:
        notes.append(f"Skipped, because they hold no matches: {listing(data.empty_sources)}.")
    if data.filled_cells:
        notes.append(
            f"{sum(data.filled_cells.values()):,} empty or infinite feature cells were filled, "
            f"without regard to the label, in {listing(data.filled_cells)}."
        )
    if settings.decoy_pattern and "proteins" not in data.roles:
        notes.append("decoy_pattern has no effect, since there is no protein column.")
    return notes


def _why_nothing_passed(psms: Tally) -> list[str]:
    if psms.at():
        return []
    fewest = round(1 / REPORTED_FDR)
    reason = (
        f"that takes at least {fewest} targets, and there are {psms.n_targets}"
        if psms.n_targets < fewest
        else f"the score does not put {fewest} targets above each decoy at any cut"
    )
    return [
        f"Nothing passed {REPORTED_FDR:.0%} FDR: {reason}. "
        f"The best q-value is {psms.least_qvalue:.3g}."
    ]


def _summary(
    data: Input, settings: Settings, tables: Tables, model: models.Model | None, notes: list[str]
) -> dict[str, Any]:
    psms = tables.tallies["psms"]
    return {
        "job": "rescore" if model else "evaluate",
        "n_runs": data.runs.height,
        "n_matches": int(data.runs["n_matches"].sum()),
        "n_decoys": int(data.runs["n_decoys"].sum()),
        "fdr": REPORTED_FDR,
        "discoveries": {
            name: tables.tallies[name].at() for name in LEVELS if name in tables.tallies
        },
        "pi0": psms.n_decoys / max(psms.n_targets, 1),
        "n_iterations": [fold.n_iterations for fold in model.folds] if model else [],
        "features": list(model.features) if model else [],
        "unused_columns": list(data.layout.unused),
        "filled_cells": data.filled_cells,
        "empty_runs": data.empty_sources,
        "decoy_pattern": tables.decoy_pattern or settings.decoy_pattern,
        "settings": asdict(settings),
        "notes": notes,
    }
