"""The stages that train a model for each run."""

from collections.abc import Mapping

import polars as pl

from batchbrew.engine.store import Partition, Store
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.levels.competition import spectrum_keys
from batchbrew.rescoring.settings import Training
from batchbrew.rescoring.training.folds import have_cuts
from batchbrew.rescoring.training.model import Model
from batchbrew.rescoring.training.sample import Trainer

_SAMPLE_ROWS = 100_000
_MOST_REPEATS = 3


def train_runs(data: Input, trainer: Trainer) -> Mapping[str, Model]:
    shares = data.runs.select("run_key", share=_SAMPLE_ROWS / pl.col("n_matches"))
    drawn = data.matches.map(trainer.draw, shares=shares, derive=data.derive).by_key(
        "Sampling runs", "run_key"
    )
    trained = drawn.each("Training runs", _train_partition, trainer=trainer)
    models = {key: model for some in trained for key, model in some.items()}
    names = data.runs.select("run_key", "run").iter_rows()
    return {run: models[key] for key, run in names if key in models}


def _train_partition(partition: Partition, store: Store, trainer: Trainer) -> dict[int, Model]:
    models = {}
    rows = _trainable(partition.read(), trainer.training)
    for (key,), drawn in rows.partition_by("run_key", as_dict=True).items():
        sample, start = trainer.prepare(drawn)
        n_repeats = min(trainer.n_repeats(start, sample.height), _MOST_REPEATS)
        n_folds, fdr, trained = trainer.training.n_folds * n_repeats, trainer.training.train_fdr, []
        for number in range(n_folds):
            trained.append(trainer.train_fold(sample, start, number))
            if 2 * sum(not have_cuts([fold], fdr) for fold in trained) >= n_folds:
                break  # half of the folds have no FDR cut, so the run uses the joint model
        else:
            models[key] = trainer.model(start, trained)
    return models


def _trainable(rows: pl.DataFrame, training: Training) -> pl.DataFrame:
    """Drop the runs that are too small: an FDR cut takes 1 / FDR targets in each training set."""
    spectra = rows.select("run_key", "is_decoy", spectrum=spectrum_keys(rows))
    n_targets = pl.col("spectrum").filter(~pl.col("is_decoy")).n_unique().over("run_key")
    in_fold = n_targets * (training.n_folds - 1) / training.n_folds
    return rows.filter(spectra.select(in_fold >= 1 / training.train_fdr).to_series())
