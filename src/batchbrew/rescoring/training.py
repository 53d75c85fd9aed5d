"""The stages that train one model per fold, for the cohort and, on request, for each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Store, read_all
from batchbrew.errors import listing, require
from batchbrew.rescoring.boosting import Boosted
from batchbrew.rescoring.examination import Findings, examine
from batchbrew.rescoring.ingest import Input
from batchbrew.rescoring.learning import TrainedFold, have_cuts, on_one_scale
from batchbrew.rescoring.model import Fold, Model
from batchbrew.rescoring.per_run import train_runs
from batchbrew.rescoring.sample import Start, Trainer
from batchbrew.rescoring.settings import Settings, Training

_FIRST_SAMPLE_ROWS = 100_000
_MOST_SAMPLE_CELLS = 25_000_000
_POSITIVES_PER_FEATURE = 100
_FEWEST_POSITIVES = 8_000
_BOOST_REPEATS = 3
_BOLD_COSTS = ((3.0, 10.0),)


@dataclass
class Trained:
    model: Model
    notes: list[str]
    leaks: list[str]
    findings: Findings


def train(engine: Engine, data: Input, settings: Settings, estimator: Any = None) -> Trained:
    """Fit linear folds, drop what leaks the label and fit again, then add what was asked for."""
    training = settings.training
    assert training is not None
    directions = training.initial_weights or data.layout.directions
    default = np.array([directions.get(name, 0.0) for name in data.features])
    is_usable = default.any() and np.isfinite(default).all()
    trainer = Trainer(
        data.features, default if is_usable else None, training, settings.seed, estimator
    )
    counted_rows = data.totals["n_rows"] * data.guessed_features
    sample, start = _draw_sample(engine, data, replace(trainer, counted_rows=counted_rows))
    leaks, notes = list[str](), []
    if start.counters:
        names = listing(trainer.features[place] for place in start.counters)
        notes.append(f"No features, as they number the rows or the scans: {names}.")
        trainer = trainer.without(start.counters)
        sample, start = _draw_sample(engine, data, trainer)
    while True:
        shared = {"sample": sample, "trainer": trainer}
        trained = engine.map("Training", _train_fold, range(training.n_folds), **shared)
        model = trainer.model(start, trained)
        findings = examine(engine, data, model, start, sample, trainer)
        leaks += [trainer.features[place] for place in findings.leaking]
        if not findings.leaking or settings.keep_leaks:
            break
        trainer = trainer.without(findings.leaking)
        sample, start = _draw_sample(engine, data, trainer)
    notes += findings.notes + _leak_notes(leaks, settings.keep_leaks) + _notes(trained, trainer)
    numbers: Sequence[int | None] = range(training.n_folds)
    if settings.peptide_fdr == "reset":
        numbers = [None]
        model = replace(
            trainer.model(start, engine.map("Training", _train_fold, numbers, **shared)), reset=True
        )
    if training.model == "boost":
        model = _boosted(engine, model, numbers, shared, notes)
    if training.per_run:
        # Scores of different models can be pooled only if each has an FDR cut to scale by.
        own = train_runs(engine, data, trainer) if have_cuts(trained, training.train_fdr) else {}
        model = replace(model, runs=own)
        if n_joint := data.runs.height - len(own):
            notes.append(
                f"{n_joint} of {data.runs.height} runs are too weak for a model of their own, "
                "and use the joint one."
            )
    return Trained(model, notes, leaks, findings)


def check_saved(engine: Engine, data: Input, model: Model, keep_leaks: bool) -> Trained:
    """A saved model cannot drop a feature, but new runs may leak through one."""
    trainer = Trainer(model.features, None, Training(), model.seed)
    sample, start = _draw_sample(engine, data, trainer, grows=False)
    findings = examine(engine, data, replace(model, runs={}), start, sample, trainer)
    leaks = [model.features[place] for place in findings.leaking]
    require(
        keep_leaks or not leaks,
        f"In these runs {listing(leaks)} tells wrong targets from decoys, so this model's q-values "
        "would be too low. Train a new model, or set keep_leaks.",
    )
    return Trained(model, findings.notes + _leak_notes(leaks, kept=True), leaks, findings)


def _leak_notes(leaks: Sequence[str], kept: bool) -> list[str]:
    outcome = "It is kept, so q-values may be too low" if kept else "Left out; keep_leaks keeps it"
    return [f"Label leak: {name!r} tells wrong targets from decoys. {outcome}." for name in leaks]


def _boosted(
    engine: Engine,
    linear: Model,
    numbers: Sequence[int | None],
    shared: Mapping[str, Any],
    notes: list[str],
) -> Model:
    def boost(numbers: Sequence[int | None], folds: Sequence[Fold], checks: bool) -> list[Boosted]:
        items = list(zip(numbers, folds, strict=True))
        return engine.map("Boosting", _boost_fold, items, checks=checks, **shared)

    trainer, boosted = shared["trainer"], boost(numbers, linear.folds, checks=True)
    is_learnable = all(b.passed for b in boosted)
    model = replace(linear, folds=tuple(b.fold for b in boosted))
    if not is_learnable or sum(b.passed - b.passed_linear for b in boosted) <= 0:
        notes.append(
            "Boosting did no better than the SVM on the training rows, so the SVM is kept."
        )
        model = replace(linear, kind="svm")
    if trainer.estimator is not None or linear.reset or not is_learnable:
        return model
    # Averaging over assignments of peptides to folds takes out much of the luck of one.
    # An average can afford less regularisation than a single model.
    size, train_fdr = len(numbers), trainer.training.train_fdr
    further = range(size, _BOOST_REPEATS * size)
    bolder = replace(trainer, training=replace(trainer.training, class_costs=_BOLD_COSTS))
    trained = engine.map("Training", _train_fold, further, sample=shared["sample"], trainer=bolder)
    repeats = (trained[first : first + size] for first in range(0, len(trained), size))
    folds = [fold for repeat in repeats for fold in on_one_scale(repeat, train_fdr)]
    if model.is_flexible:
        folds = [b.fold for b in boost(further, folds, checks=False)]
    return replace(model, folds=(*model.folds, *folds), n_repeats=_BOOST_REPEATS)


def _boost_fold(
    item: tuple[int | None, Fold], store: Store, sample: Piece, trainer: Trainer, checks: bool
) -> Boosted:
    return trainer.boost_fold(trainer.training_rows(sample.read(), item[0]), item[1], checks)


def _draw_sample(
    engine: Engine, data: Input, trainer: Trainer, grows: bool = True
) -> tuple[Piece, Start]:
    """Grow the sample until it has enough positives. Its size depends on the data alone."""
    wanted = max(_FEWEST_POSITIVES, _POSITIVES_PER_FEATURE * len(data.features))
    most = min(data.n_rows, _MOST_SAMPLE_CELLS // (len(data.features) + 10))
    rows = float(_FIRST_SAMPLE_ROWS)
    pieces = data.partitions.pieces
    while True:
        rows = most if 1.5 * rows > most else rows
        drawn = engine.map("Sampling", _draw, pieces, share=rows / data.n_rows, trainer=trainer)
        ((sample, start),) = engine.map("Sampling", _prepare, [drawn], trainer=trainer)
        engine.store.release(drawn)
        if not grows or rows == most or start.n_positives >= wanted:
            return sample, start
        rows *= 1.3 * wanted / max(start.n_positives, 1)


def _draw(pieces: Sequence[Piece], store: Store, share: float, trainer: Trainer) -> Piece:
    return store.put(trainer.draw(pieces, share))


def _prepare(pieces: Sequence[Piece], store: Store, trainer: Trainer) -> tuple[Piece, Start]:
    sample, start = trainer.prepare(read_all(pieces))
    return store.put(sample), start


def _train_fold(number: int | None, store: Store, sample: Piece, trainer: Trainer) -> TrainedFold:
    return trainer.train_fold(trainer.training_rows(sample.read(), number))


def _notes(trained: Sequence[TrainedFold], trainer: Trainer) -> list[str]:
    notes, train_fdr = [], trainer.training.train_fdr
    loosest = max(fold.loosest_fdr for fold in trained)
    if train_fdr < loosest < 1:
        notes.append(
            f"Nothing passed the training FDR of {train_fdr:g}, so training loosened it "
            f"to {loosest:g}. The reported q-values are not loosened."
        )
    singles = [
        trainer.features[np.abs(t.fold.weights).argmax()] for t in trained if t.is_single_feature
    ]
    if singles:
        notes.append(
            f"In {len(singles)} of {len(trained)} folds no model beat the best single feature, "
            f"which was used instead ({', '.join(dict.fromkeys(singles))})."
        )
    return notes
