"""The stages that train one model per fold, for the cohort and, on request, for each run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Partition, Piece, Store
from batchbrew.errors import as_percent, counted, listing, require
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.settings import Settings, Training
from batchbrew.rescoring.training.boosting import Boosted
from batchbrew.rescoring.training.examination import (
    AT_ONE_PERCENT,
    NEAR_ONE_PERCENT,
    Findings,
    examine,
)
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
    """The notes on features that leak or were left out."""


@dataclass(frozen=True)
class TrainingSet:
    """A prepared sample, with all else that a task needs to train a fold on it."""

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
    training_set = _draw_sample(data, replace(trainer, counted_rows=counted_rows))
    leaks, notes = list[str](), []
    if counters := training_set.start.counters:
        names = listing(trainer.features[place] for place in counters)
        notes.append(
            f"Not used as features, because they only number the rows or the scans: {names}. "
            "To use one, name it in `feature_cols` with the other features."
        )
        training_set = _draw_sample(data, trainer := trainer.without(counters))
    while True:
        fit = _fit(data, training_set, settings)
        leaks += [trainer.features[place] for place in fit.findings.leaking]
        if not fit.findings.leaking or settings.keep_leaks:
            notes += fit.findings.notes + _leak_notes(leaks, settings.keep_leaks)
            return replace(fit, feature_notes=notes, leaks=leaks)
        training_set = _draw_sample(data, trainer := trainer.without(fit.findings.leaking))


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
        "would be too low. Train a new model, or go on regardless with `keep_leaks=True`.",
    )
    return Trained(model, findings.notes + _leak_notes(leaks, kept=True), leaks, findings)


def _fit(data: Input, training_set: TrainingSet, settings: Settings) -> Trained:
    """The linear model comes first: if it shows a leak, the costlier steps are skipped."""
    trainer, training = training_set.trainer, training_set.trainer.training
    engine = _with_room(data.matches.engine, trainer, training_set.sample.rows)

    def examined(model: Model) -> Findings:
        return examine(engine, data, model, training_set.sample, trainer)

    n_repeats = trainer.n_repeats(training_set.start, training_set.sample.rows)
    if training.model == "boost":
        n_repeats = 1 if trainer.estimator is not None else max(n_repeats, _BOOST_REPEATS)
    numbers: Sequence[int | None] = range(training.n_folds * n_repeats)
    trained = engine.actors.map("Training", _train_fold, numbers, training_set=training_set)
    model = linear = trainer.model(training_set.start, trained)
    findings, notes = examined(linear), _loosening_notes(trained, training.train_fdr)
    if findings.leaking and not settings.keep_leaks:
        return Trained(model, notes, [], findings)
    if is_reset := settings.peptide_fdr == "reset":
        own = engine.actors.map(
            "Training", _train_fold, numbers := [None], training_set=training_set
        )
        model = replace(trainer.model(training_set.start, own), reset=True)
    if training.model == "boost":
        model = _boosted(engine, model, numbers, training_set, notes)
    if training.per_run:
        # Scores of different models can be pooled only if each has an FDR cut to scale by.
        sharing = replace(trainer, preparation=model.preparation, counted_rows=0)
        runs = train_runs(data, sharing) if have_cuts(trained, training.train_fdr) else {}
        model = replace(model, runs=runs)
        if n_joint := data.runs.height - len(runs):
            notes.append(
                f"Too few targets pass in {n_joint:,} of {counted(data.runs.height, 'run')} to "
                "train a model for each. The model of all runs scores those."
            )
    if model is not linear and not findings.leaking:
        final = examined(model)
        findings = replace(final, gain=findings.gain) if is_reset else final
    if not _beats_its_start(findings.gain):
        (single,) = engine.map("Training", _start_as_fold, [training_set])
        folds = [single] * (1 if is_reset else training.n_folds)
        model = replace(trainer.model(training_set.start, folds), kind="svm", reset=is_reset)
        findings.gain["after"] = findings.gain["before"]
        notes.append(
            f"The learned score passed fewer held-out matches than {findings.gain['start']} "
            "alone, so that gives the score instead. The q-values hold, but rescoring gained "
            "nothing. More runs or more features may help."
        )
    return Trained(model, notes, [], findings)


def _beats_its_start(gain: dict[str, Any]) -> bool:
    """A clear difference at 1% FDR decides. Otherwise a range of FDRs does, as it is less noisy."""
    before, after = (
        np.array([gain[side][level] for level in ("psms", "peptidoforms")])
        for side in ("before", "after")
    )
    at_one, near_one = np.s_[:, AT_ONE_PERCENT], np.s_[:, NEAR_ONE_PERCENT]
    is_clearly_worse = (after[at_one] < _CLEARLY_FEWER * before[at_one]).any()
    is_clearly_better = (_CLEARLY_FEWER * after[at_one] > before[at_one]).any()
    if is_clearly_worse != is_clearly_better:
        return bool(is_clearly_better)
    return bool(after[near_one].sum() >= before[near_one].sum())


def _leak_notes(leaks: Sequence[str], kept: bool) -> list[str]:
    outcome = (
        "It is kept, so the q-values may be too low. Train without `keep_leaks` to leave it out"
        if kept
        else "It would make q-values too low, so it was left out. `keep_leaks=True` keeps it"
    )
    return [f"Label leak: {name!r} tells wrong targets from decoys. {outcome}." for name in leaks]


def _loosening_notes(trained: Sequence[TrainedFold], train_fdr: float) -> list[str]:
    loosest = np.quantile([fold.loosest_fdr for fold in trained], 0.5, method="higher")
    if not train_fdr < loosest < 1:
        return []
    return [
        f"No target passed the `train_fdr` of {as_percent(train_fdr)}, so training took its "
        f"examples at up to {as_percent(loosest)} FDR. The reported q-values hold all the same."
    ]


def _boosted(
    engine: Engine,
    linear: Model,
    numbers: Sequence[int | None],
    training_set: TrainingSet,
    notes: list[str],
) -> Model:
    """The boosted model, or the linear one if boosting gains nothing in the first repeat."""
    size = len(linear.first_folds)
    items = list(zip(numbers, linear.folds, strict=True))[: _BOOST_REPEATS * size]
    boosted = engine.actors.map(
        "Boosting", _boost_fold, items[:size], training_set=training_set, checks=True
    )
    if not all(b.passed for b in boosted) or sum(b.passed - b.passed_linear for b in boosted) <= 0:
        notes.append(
            '`model="boost"` passed no more held-out matches than `model="svm"`, so the SVM gives '
            "the score."
        )
        return replace(linear, kind="svm")
    boosted += engine.actors.map(
        "Boosting", _boost_fold, items[size:], training_set=training_set, checks=False
    )
    return replace(linear, folds=tuple(b.fold for b in boosted), n_repeats=len(boosted) // size)


def _draw_sample(data: Input, trainer: Trainer, grows: bool = True) -> TrainingSet:
    """Grow the sample until it has enough positives. Its size depends on the data alone."""
    wanted = max(_FEWEST_POSITIVES, _POSITIVES_PER_FEATURE * len(trainer.features))
    most = min(data.n_rows, _MOST_SAMPLE_CELLS // (len(data.features) + 10))
    rows = float(_FIRST_SAMPLE_ROWS)
    while True:
        rows = most if 1.5 * rows > most else rows
        # Refuse a sample that does not fit in memory, since a smaller one would change the result.
        _with_room(data.matches.engine, trainer, rows)
        drawn = data.matches.map(
            trainer.draw, shares=rows / data.n_rows, derive=data.derive
        ).gathered("Sampling")
        ((sample, start),) = drawn.each("Sampling", _prepare, trainer=trainer)
        if not grows or rows == most or start.n_positives >= wanted:
            return TrainingSet(trainer, sample, start)
        rows *= 1.3 * wanted / max(start.n_positives, 1)


def _with_room(engine: Engine, trainer: Trainer, n_rows: float) -> Engine:
    what = f"training on {n_rows:,.0f} matches with {len(trainer.features):,} features"
    return engine.with_room(trainer.task_bytes(n_rows), what)


def _prepare(drawn: Partition, store: Store, trainer: Trainer) -> tuple[Piece, Start]:
    sample, start = trainer.prepare(drawn.read())
    return store.put(sample), start


def _train_fold(number: int | None, store: Store, training_set: TrainingSet) -> TrainedFold:
    return training_set.trainer.train_fold(training_set.sample.read(), training_set.start, number)


def _start_as_fold(training_set: TrainingSet, store: Store) -> TrainedFold:
    return training_set.trainer.start_as_fold(training_set.sample.read(), training_set.start)


def _boost_fold(
    item: tuple[int | None, Fold], store: Store, training_set: TrainingSet, checks: bool
) -> Boosted:
    return training_set.trainer.boost_fold(
        training_set.sample.read(), training_set.start, *item, checks
    )
