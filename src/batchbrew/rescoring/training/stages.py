"""The stages that train one model per fold, for the cohort and, on request, for each run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Partition, Piece, Store
from batchbrew.errors import listing, require
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.settings import Settings, Training
from batchbrew.rescoring.training.boosting import Boosted
from batchbrew.rescoring.training.examination import Findings, examine
from batchbrew.rescoring.training.folds import TrainedFold, have_cuts
from batchbrew.rescoring.training.model import Fold, Model
from batchbrew.rescoring.training.per_run import train_runs
from batchbrew.rescoring.training.sample import Start, Trainer

_FIRST_SAMPLE_ROWS = 100_000
_MOST_SAMPLE_CELLS = 25_000_000
_POSITIVES_PER_FEATURE = 100
_FEWEST_POSITIVES = 8_000
_BOOST_REPEATS = 3
_CLEARLY_FEWER = 0.98


@dataclass
class Trained:
    model: Model
    notes: list[str]
    leaks: list[str]
    findings: Findings
    feature_notes: list[str] = field(default_factory=list)
    """On features that were left out, or should have been."""


@dataclass(frozen=True)
class Lesson:
    """All that the training of a fold needs."""

    trainer: Trainer
    sample: Piece
    start: Start


def train(data: Input, settings: Settings, estimator: Any = None) -> Trained:
    """Fit a model, and for as long as it uses a leak, drop that feature and fit again."""
    assert settings.training is not None
    directions = settings.training.initial_weights or data.layout.directions
    default = np.array([directions.get(name, 0.0) for name in data.features])
    is_usable = default.any() and np.isfinite(default).all()
    trainer = Trainer(
        data.features, default if is_usable else None, settings.training, settings.seed, estimator
    )
    counted_rows = data.totals["n_rows"] * data.guessed_features
    lesson = _draw_sample(data, replace(trainer, counted_rows=counted_rows))
    leaks, notes = list[str](), []
    if counters := lesson.start.counters:
        names = listing(trainer.features[place] for place in counters)
        notes.append(f"No features, as they number the rows or the scans: {names}.")
        lesson = _draw_sample(data, trainer := trainer.without(counters))
    while True:
        fit = _fit(data, lesson, settings)
        leaks += [trainer.features[place] for place in fit.findings.leaking]
        if not fit.findings.leaking or settings.keep_leaks:
            notes += fit.findings.notes + _leak_notes(leaks, settings.keep_leaks)
            return replace(fit, feature_notes=notes, leaks=leaks)
        lesson = _draw_sample(data, trainer := trainer.without(fit.findings.leaking))


def check_saved(data: Input, model: Model, keep_leaks: bool) -> Trained:
    """A saved model cannot drop a feature, but new runs may leak through one."""
    trainer = Trainer(model.features, None, Training(), model.seed, preparation=model.preparation)
    sample = _draw_sample(data, trainer, grows=False).sample
    findings = examine(
        _with_room(data.matches.engine, trainer, sample.rows), data, model, sample, trainer
    )
    leaks = [model.features[place] for place in findings.leaking]
    require(
        keep_leaks or not leaks,
        f"In these runs {listing(leaks)} tells wrong targets from decoys, so this model's q-values "
        "would be too low. Train a new model, or set keep_leaks.",
    )
    return Trained(model, findings.notes + _leak_notes(leaks, kept=True), leaks, findings)


def _fit(data: Input, lesson: Lesson, settings: Settings) -> Trained:
    """Linear folds first, since a leak that they find spares the rest."""
    trainer, training = lesson.trainer, lesson.trainer.training
    engine = _with_room(data.matches.engine, trainer, lesson.sample.rows)

    def examined(model: Model) -> Findings:
        return examine(engine, data, model, lesson.sample, trainer)

    n_repeats = trainer.n_repeats(lesson.start, lesson.sample.rows)
    if training.model == "boost":
        n_repeats = 1 if trainer.estimator is not None else max(n_repeats, _BOOST_REPEATS)
    numbers: Sequence[int | None] = range(training.n_folds * n_repeats)
    trained = engine.actors.map("Training", _train_fold, numbers, lesson=lesson)
    model = linear = trainer.model(lesson.start, trained)
    findings, notes = examined(linear), _loosening_notes(trained, training.train_fdr)
    if findings.leaking and not settings.keep_leaks:
        return Trained(model, notes, [], findings)
    if is_reset := settings.peptide_fdr == "reset":
        own = engine.actors.map("Training", _train_fold, numbers := [None], lesson=lesson)
        model = replace(trainer.model(lesson.start, own), reset=True)
    if training.model == "boost":
        model = _boosted(engine, model, numbers, lesson, notes)
    if training.per_run:
        # Scores of different models can be pooled only if each has an FDR cut to scale by.
        sharing = replace(trainer, preparation=model.preparation, counted_rows=0)
        runs = train_runs(data, sharing) if have_cuts(trained, training.train_fdr) else {}
        model = replace(model, runs=runs)
        if n_joint := data.runs.height - len(runs):
            notes.append(
                f"{n_joint} of {data.runs.height} runs are too weak for a model of their own, "
                "and use the joint one."
            )
    if model is not linear and not findings.leaking:
        final = examined(model)
        findings = replace(final, gain=findings.gain) if is_reset else final
    if not _beats_its_start(findings.gain):
        (single,) = engine.map("Training", _start_as_fold, [lesson])
        folds = [single] * (1 if is_reset else training.n_folds)
        model = replace(trainer.model(lesson.start, folds), kind="svm", reset=is_reset)
        findings.gain["after"] = findings.gain["before"]
        notes.append(
            "On held-out matches no model beat the best single feature, which was used instead "
            f"({findings.gain['start']})."
        )
    return Trained(model, notes, [], findings)


def _beats_its_start(gain: dict[str, Any]) -> bool:
    """Over a range of cuts, since the count at one is too noisy to choose by."""
    before, after = (
        np.array([gain[side][level] for level in ("psms", "peptidoforms")])
        for side in ("before", "after")
    )
    at_one, near_one = np.s_[:, 9], np.s_[:, 4:30]
    is_clearly_worse = (after[at_one] < _CLEARLY_FEWER * before[at_one]).any()
    is_clearly_better = (_CLEARLY_FEWER * after[at_one] > before[at_one]).any()
    if is_clearly_worse != is_clearly_better:
        return bool(is_clearly_better)
    return bool(after[near_one].sum() >= before[near_one].sum())


def _leak_notes(leaks: Sequence[str], kept: bool) -> list[str]:
    outcome = "It is kept, so q-values may be too low" if kept else "Left out; keep_leaks keeps it"
    return [f"Label leak: {name!r} tells wrong targets from decoys. {outcome}." for name in leaks]


def _loosening_notes(trained: Sequence[TrainedFold], train_fdr: float) -> list[str]:
    loosest = np.quantile([fold.loosest_fdr for fold in trained], 0.5, method="higher")
    if not train_fdr < loosest < 1:
        return []
    return [
        f"Nothing passed the training FDR of {train_fdr:g}, so training loosened it "
        f"to {loosest:g}. The reported q-values are not loosened."
    ]


def _boosted(
    engine: Engine, linear: Model, numbers: Sequence[int | None], lesson: Lesson, notes: list[str]
) -> Model:
    """The first repeat shows whether boosting gains anything."""
    size = len(linear.first_folds)
    items = list(zip(numbers, linear.folds, strict=True))[: _BOOST_REPEATS * size]
    boosted = engine.actors.map("Boosting", _boost_fold, items[:size], lesson=lesson, checks=True)
    if not all(b.passed for b in boosted) or sum(b.passed - b.passed_linear for b in boosted) <= 0:
        notes.append(
            "Boosting did no better than the SVM on the training rows, so the SVM is kept."
        )
        return replace(linear, kind="svm")
    boosted += engine.actors.map("Boosting", _boost_fold, items[size:], lesson=lesson, checks=False)
    return replace(linear, folds=tuple(b.fold for b in boosted), n_repeats=len(boosted) // size)


def _draw_sample(data: Input, trainer: Trainer, grows: bool = True) -> Lesson:
    """Grow the sample until it has enough positives. Its size depends on the data alone."""
    wanted = max(_FEWEST_POSITIVES, _POSITIVES_PER_FEATURE * len(trainer.features))
    most = min(data.n_rows, _MOST_SAMPLE_CELLS // (len(data.features) + 10))
    rows = float(_FIRST_SAMPLE_ROWS)
    while True:
        rows = most if 1.5 * rows > most else rows
        _with_room(data.matches.engine, trainer, rows)  # a smaller sample would change the result
        drawn = data.matches.map(
            trainer.draw, shares=rows / data.n_rows, derive=data.derive
        ).gathered("Sampling")
        ((sample, start),) = drawn.each("Sampling", _prepare, trainer=trainer)
        if not grows or rows == most or start.n_positives >= wanted:
            return Lesson(trainer, sample, start)
        rows *= 1.3 * wanted / max(start.n_positives, 1)


def _with_room(engine: Engine, trainer: Trainer, n_rows: float) -> Engine:
    what = f"training on {n_rows:,.0f} matches with {len(trainer.features):,} features"
    return engine.with_room(trainer.task_bytes(n_rows), what)


def _prepare(drawn: Partition, store: Store, trainer: Trainer) -> tuple[Piece, Start]:
    sample, start = trainer.prepare(drawn.read())
    return store.put(sample), start


def _train_fold(number: int | None, store: Store, lesson: Lesson) -> TrainedFold:
    return lesson.trainer.train_fold(lesson.sample.read(), lesson.start, number)


def _start_as_fold(lesson: Lesson, store: Store) -> TrainedFold:
    return lesson.trainer.start_as_fold(lesson.sample.read(), lesson.start)


def _boost_fold(
    item: tuple[int | None, Fold], store: Store, lesson: Lesson, checks: bool
) -> Boosted:
    return lesson.trainer.boost_fold(lesson.sample.read(), lesson.start, *item, checks)
