"""The stages that train a model for each run."""

from collections.abc import Mapping

import polars as pl

from batchbrew.engine.store import Partition, Store
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.training.folds import have_cuts
from batchbrew.rescoring.training.model import Model
from batchbrew.rescoring.training.sample import Trainer

_SAMPLE_ROWS = 100_000
_MOST_REPEATS = 3


def train_runs(data: Input, trainer: Trainer) -> Mapping[str, Model]:
    shares = data.runs.select("run_key", share=_SAMPLE_ROWS / pl.col("n_matches"))
    drawn = data.matches.map(trainer.draw, shares=shares).by_key("Sampling runs", "run_key")
    trained = drawn.each("Training runs", _train_partition, trainer=trainer)
    models = {key: model for some in trained for key, model in some.items()}
    names = data.runs.select("run_key", "run").iter_rows()
    return {run: models[key] for key, run in names if key in models}


def _train_partition(partition: Partition, store: Store, trainer: Trainer) -> dict[int, Model]:
    models = {}
    for (key,), drawn in partition.read().partition_by("run_key", as_dict=True).items():
        sample, start = trainer.prepare(drawn)
        n_repeats = min(trainer.n_repeats(start, sample.height), _MOST_REPEATS)
        numbers = range(trainer.training.n_folds * n_repeats)
        trained = [trainer.train_fold(sample, start, number) for number in numbers]
        if have_cuts(trained, trainer.training.train_fdr):
            models[key] = trainer.model(start, trained)
    return models
