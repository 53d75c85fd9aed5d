"""The stages that train one model per fold, for the cohort and, on request, for each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.partitions import by_bucket
from batchbrew.engine.store import Piece, Scattered, Store, read_all
from batchbrew.rescoring.ingest import Input
from batchbrew.rescoring.learning import TrainedFold, have_cuts
from batchbrew.rescoring.model import Model
from batchbrew.rescoring.sample import Start, Trainer
from batchbrew.rescoring.settings import Training

_FIRST_SAMPLE_ROWS = 100_000
_MOST_SAMPLE_CELLS = 25_000_000
_POSITIVES_PER_FEATURE = 100
_FEWEST_POSITIVES = 8_000


@dataclass
class Trained:
    model: Model
    notes: list[str]


def train(engine: Engine, data: Input, training: Training, seed: int) -> Trained:
    default = np.array([data.layout.directions.get(name, 0.0) for name in data.features])
    is_usable = default.any() and np.isfinite(default).all()
    trainer = Trainer(data.features, default if is_usable else None, training, seed)
    sample, start = _draw_sample(engine, data, trainer)
    trained = engine.map(
        "Training", _train_fold, range(training.n_folds), sample=sample, trainer=trainer
    )
    model, notes = trainer.model(start, trained), _notes(trained, trainer)
    if training.per_run:
        # Scores of different models can be pooled only if each has an FDR cut to scale by.
        own = _train_runs(engine, data, trainer) if have_cuts(trained, training.train_fdr) else {}
        model = replace(model, runs=own)
        if n_joint := data.runs.height - len(own):
            notes.append(
                f"{n_joint} of {data.runs.height} runs are too weak for a model of their own, and use the joint one."
            )
    return Trained(model, notes)


def _draw_sample(engine: Engine, data: Input, trainer: Trainer) -> tuple[Piece, Start]:
    """Grow the sample until it has enough positives. Its size depends on the data alone."""
    wanted = max(_FEWEST_POSITIVES, _POSITIVES_PER_FEATURE * len(data.features))
    most = min(data.n_rows, _MOST_SAMPLE_CELLS // (len(data.features) + 10))
    rows = float(_FIRST_SAMPLE_ROWS)
    pieces = [chunk.piece for chunk in data.chunks]
    while True:
        rows = most if 1.5 * rows > most else rows
        drawn = engine.map("Sampling", _draw, pieces, share=rows / data.n_rows, trainer=trainer)
        ((sample, start),) = engine.map("Sampling", _prepare, [drawn], trainer=trainer)
        engine.store.release(drawn)
        if rows == most or start.n_positives >= wanted:
            return sample, start
        rows *= 1.3 * wanted / max(start.n_positives, 1)


def _draw(piece: Piece, store: Store, share: float, trainer: Trainer) -> Piece:
    return store.put(trainer.draw(piece, share))


def _prepare(pieces: Sequence[Piece], store: Store, trainer: Trainer) -> tuple[Piece, Start]:
    sample, start = trainer.prepare(read_all(pieces))
    return store.put(sample), start


def _train_fold(number: int, store: Store, sample: Piece, trainer: Trainer) -> TrainedFold:
    return trainer.train_fold(sample.read(), number)


def _train_runs(engine: Engine, data: Input, trainer: Trainer) -> Mapping[str, Model]:
    pieces = [chunk.piece for chunk in data.chunks]
    n_buckets = min(
        max(engine.buckets_for(sum(p.size for p in pieces)), engine.workers), data.runs.height
    )
    runs = data.runs.select(
        "run_key",
        "run",
        share=_FIRST_SAMPLE_ROWS / pl.col("n_matches"),
        bucket=pl.int_range(pl.len()) % n_buckets,
    )
    sent = engine.map(
        "Sampling runs", _draw_runs, pieces, runs=runs, n_buckets=n_buckets, trainer=trainer
    )
    models = engine.map("Training runs", _train_bucket, by_bucket(sent, n_buckets), trainer=trainer)
    engine.store.release(part.whole for part in sent)
    by_key = {key: model for some in models for key, model in some.items()}
    return {
        run: by_key[key] for key, run in runs.select("run_key", "run").iter_rows() if key in by_key
    }


def _draw_runs(
    piece: Piece, store: Store, runs: pl.DataFrame, n_buckets: int, trainer: Trainer
) -> Scattered:
    def look_up(keys: pl.Series, column: str) -> np.ndarray:
        return keys.replace_strict(runs["run_key"], runs[column]).to_numpy()

    drawn = trainer.draw(piece, look_up(piece.read(["run_key"])["run_key"], "share"))
    return store.scatter(drawn, look_up(drawn["run_key"], "bucket"), n_buckets)


def _train_bucket(pieces: Sequence[Piece], store: Store, trainer: Trainer) -> dict[int, Model]:
    models = {}
    for (key,), drawn in read_all(pieces).partition_by("run_key", as_dict=True).items():
        sample, start = trainer.prepare(drawn)
        trained = [trainer.train_fold(sample, number) for number in range(trainer.training.n_folds)]
        if have_cuts(trained, trainer.training.train_fdr):
            models[key] = trainer.model(start, trained)
    return models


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
