"""A rescoring job from end to end: read, train, score, count, write."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.job import Job
from batchbrew.engine.tasks import busy_buckets
from batchbrew.errors import listing, require
from batchbrew.formats.reader import FrameSpan
from batchbrew.formats.sources import Span
from batchbrew.rescoring.cohorts.repeats import refuse_repeats
from batchbrew.rescoring.cohorts.stored import StoredCohort
from batchbrew.rescoring.input.ingest import Input, ingest
from batchbrew.rescoring.levels import level as rollup
from batchbrew.rescoring.levels.pairing import read_pairs
from batchbrew.rescoring.request import Request
from batchbrew.rescoring.scoring import score_partition
from batchbrew.rescoring.settings import REPORTED_FDR, Settings
from batchbrew.rescoring.summary.charts import chart_data
from batchbrew.rescoring.summary.entrapment import entrapment_summary
from batchbrew.rescoring.summary.runs import RunCounts, run_notes, run_table
from batchbrew.rescoring.summary.tally import Tally
from batchbrew.rescoring.summary.words import LEVEL_NAMES, in_words
from batchbrew.rescoring.tables import Tables
from batchbrew.rescoring.training.leaks import surplus_notes
from batchbrew.rescoring.training.model import FILE_NAME, Model
from batchbrew.rescoring.training.stages import Trained, check_saved, train

LEVELS = tuple(LEVEL_NAMES)
OUTPUTS = (*LEVELS, "run_peptides", "runs", "feature_weights", FILE_NAME)


@dataclass
class Outcome:
    tables: dict[str, pl.LazyFrame]
    summary: dict[str, Any]
    model: Model | None


def run(job: Job, tasks: Sequence[Sequence[Span | FrameSpan]], request: Request) -> Outcome:
    engine, settings = job.engine, request.settings
    data = ingest(engine, tasks, request.columns)
    if data.totals["n_rows"] > data.n_rows:  # rows were merged, so proteins are lists after all
        request = replace(request, settings=(settings := replace(settings, protein_keys=False)))
    notes, trained = _input_notes(data, settings), _trained(engine, data, request)
    model = trained.model if trained else None
    if request.cohort is not None:
        data = _joined(data, request.cohort)
    tables, counts = _score_and_count(engine, data, replace(request, model=model))

    runs = run_table(data.runs, counts, settings.decoy_weight)
    tables.parts["runs"] = [engine.store.emit(runs)]
    if trained:
        tables.parts["feature_weights"] = [engine.store.emit(trained.model.weight_table())]
        notes += trained.notes
    notes += surplus_notes(tables.psm_sample, settings.lower_is_better)
    notes += run_notes(runs, counts) + _why_nothing_passed(tables.tallies, settings)
    summary = _summary(data, request, tables, runs, trained, notes)
    files = {FILE_NAME: model.encode()} if model and model.is_data else {}
    return Outcome(job.finish(tables.parts, summary, files), summary, model)


def _trained(engine: Engine, data: Input, request: Request) -> Trained | None:
    if request.model is not None:
        return check_saved(engine, data, request.model, request.settings.keep_leaks)
    if request.settings.training is not None:
        return train(engine, data, request.settings, request.estimator)
    return None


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


def _score_and_count(engine: Engine, data: Input, request: Request) -> tuple[Tables, RunCounts]:
    partitions = data.partitions
    levels = _levels(data, request.settings)
    if request.settings.peptide_fdr == "paired":
        pairs = engine.store.put(read_pairs(request.pairs)) if request.pairs else None
        levels[1] = replace(levels[1], is_paired=True, pairs=pairs)
    key_bytes = int(data.runs["n_matches"].sum()) * rollup.BYTES_PER_KEY
    n_buckets = busy_buckets(engine, key_bytes, len(partitions.pieces) + bool(request.cohort))
    shared = {"settings": request.settings, "levels": levels, "n_buckets": n_buckets}
    scored = engine.map(
        "Scoring", score_partition, partitions.pieces, iter, model=request.model, **shared
    )
    engine.store.release(piece for pieces in partitions.pieces for piece in pieces)
    whole_runs = partitions.whole_runs
    if request.cohort is not None:
        stored, are_whole = request.cohort.winners(engine, **shared)
        refuse_repeats(engine, stored, scored, data.runs, bool(request.cohort.model.runs))
        scored, whole_runs = stored + scored, whole_runs and are_whole

    tables = Tables(engine, request.settings, data.runs, has_groups="group" in data.roles)
    for place, level in enumerate(levels):
        tables.add_rollup(level, [part.sent[place] for part in scored])
    return tables, tables.add_psms([part.winners for part in scored], whole_runs, n_buckets)


def _levels(data: Input, settings: Settings) -> list[rollup.Level]:
    require(
        not settings.entrapment or "proteins" in data.roles, "entrapment needs a protein column."
    )
    # Half of a protein's decoy peptides do not make half a decoy protein, so RESET has none.
    if "proteins" not in data.roles or settings.peptide_fdr == "reset":
        return [rollup.PEPTIDOFORMS, rollup.PEPTIDES]
    if settings.protein_keys:
        return [rollup.PEPTIDOFORMS, rollup.PEPTIDES, rollup.PROTEIN_KEYS]
    return [rollup.PEPTIDOFORMS, rollup.PEPTIDES_WITH_PROTEINS]


def _input_notes(data: Input, settings: Settings) -> list[str]:
    notes = list(data.notes)
    if data.empty_sources:
        notes.append(f"Skipped, because they hold no matches: {listing(data.empty_sources)}.")
    if data.filled_cells:
        notes.append(
            f"{sum(data.filled_cells.values()):,} empty or infinite feature cells were filled, "
            f"without regard to the label, in {listing(data.filled_cells)}."
        )
    if data.looks_filtered:
        notes.append(
            f"Only {data.decoy_share:.1%} of the matches are decoys, so the input looks filtered "
            "to a low FDR already. Subtle leaks cannot be seen; give the unfiltered search if you "
            "can."
        )
    if settings.decoy_pattern and "proteins" not in data.roles:
        notes.append("decoy_pattern has no effect, since there is no protein column.")
    return notes


def _why_nothing_passed(tallies: Mapping[str, Tally], settings: Settings) -> list[str]:
    """Empty levels that have the same reason share a note."""
    fewest = round(settings.decoy_weight / REPORTED_FDR)
    by_reason: dict[bool, dict[str, Tally]] = {}
    for level, name in LEVEL_NAMES.items():
        if (tally := tallies.get(level)) and not tally.at():
            by_reason.setdefault(tally.n_targets < fewest, {})[name] = tally
    notes = []
    for are_few, empty in by_reason.items():
        if are_few:
            counts = in_words(str(tally.n_targets) for tally in empty.values())
            reason = f"that takes at least {fewest} targets, and there are {counts}"
        else:
            reason = f"the score does not put {fewest} targets above each decoy at any cut"
        failed = (
            f"Nothing passed {REPORTED_FDR:.0%} FDR among {in_words(empty)}"
            if LEVEL_NAMES["psms"] in empty
            else f"No {in_words(empty, 'or')} passed {REPORTED_FDR:.0%} FDR"
        )
        least = min(tally.least_qvalue for tally in empty.values())
        notes.append(f"{failed}: {reason}. The best q-value is {least:.3g}.")
    return notes


def _summary(
    data: Input,
    request: Request,
    tables: Tables,
    runs: pl.DataFrame,
    trained: Trained | None,
    notes: list[str],
) -> dict[str, Any]:
    settings, model = request.settings, trained.model if trained else None
    tallies = {level: tables.tallies[level] for level in LEVELS if level in tables.tallies}
    psms = tallies["psms"]
    charts = chart_data(tallies, tables.psm_sample, runs, model, settings)
    return {
        "job": "rescore" if model else "evaluate",
        "n_runs": data.runs.height,
        **data.totals,
        "n_matches": int(data.runs["n_matches"].sum()),
        "n_decoys": int(data.runs["n_decoys"].sum()),
        "fdr": REPORTED_FDR,
        "discoveries": {level: tally.at() for level, tally in tallies.items()},
        "notes": notes,
        "pi0": settings.decoy_weight * psms.n_decoys / max(psms.n_targets, 1),
        "n_iterations": [fold.n_iterations for fold in model.first_folds] if model else [],
        "features": list(model.features) if model else [],
        "transforms": model.preparation.described() if model else {},
        "model": model and model.kind,
        "entrapment": settings.entrapment
        and entrapment_summary(tables.tallies, settings.entrapment_ratio),
        "paired_share": tables.paired_share,
        "pairs": [str(source.path) for source in request.pairs],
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
