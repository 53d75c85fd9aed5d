"""The stages that train a model for each run."""

from collections.abc import Mapping, Sequence

import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, by_bucket, read_all
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.training.folds import have_cuts
from batchbrew.rescoring.training.model import Model
from batchbrew.rescoring.training.sample import Trainer

_SAMPLE_ROWS = 100_000
_MOST_REPEATS = 3


def train_runs(engine: Engine, data: Input, trainer: Trainer) -> Mapping[str, Model]:
    pieces = data.partitions.pieces
    size = sum(piece.size for part in pieces for piece in part)
    n_buckets = min(max(engine.buckets_for(size), engine.workers), data.runs.height)
    runs = data.runs.select(
        "run_key",
        "run",
        share=_SAMPLE_ROWS / pl.col("n_matches"),
        bucket=pl.int_range(pl.len()) % n_buckets,
    )
    sent = engine.map(
        "Sampling runs", _draw_runs, pieces, runs=runs, n_buckets=n_buckets, trainer=trainer
    )
    models = engine.map("Training runs", _train_bucket, by_bucket(sent), trainer=trainer)
    engine.store.release(part.whole for part in sent)
    by_key = {key: model for some in models for key, model in some.items()}
    return {
        run: by_key[key] for key, run in runs.select("run_key", "run").iter_rows() if key in by_key
    }


def _draw_runs(
    pieces: Sequence[Piece], store: Store, runs: pl.DataFrame, n_buckets: int, trainer: Trainer
) -> Scattered:
    drawn = trainer.draw(pieces, runs)
    buckets = drawn["run_key"].replace_strict(runs["run_key"], runs["bucket"])
    return store.scatter(drawn, buckets.to_numpy(), n_buckets)


def _train_bucket(pieces: Sequence[Piece], store: Store, trainer: Trainer) -> dict[int, Model]:
    models = {}
    for (key,), drawn in read_all(pieces).partition_by("run_key", as_dict=True).items():
        sample, start = trainer.prepare(drawn)
        n_repeats = min(trainer.n_repeats(start, sample.height), _MOST_REPEATS)
        numbers = range(trainer.training.n_folds * n_repeats)
        trained = [trainer.train_fold(sample, start, number) for number in numbers]
        if have_cuts(trained, trainer.training.train_fdr):
            models[key] = trainer.model(start, trained)
    return models
