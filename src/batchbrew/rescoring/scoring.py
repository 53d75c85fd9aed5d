"""From matches to a model, and to the best match of each spectrum: its winner."""

from dataclasses import replace

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.formats.psms.canonical import split_features
from batchbrew.formats.psms.carried import with_carried
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.levels import competition
from batchbrew.rescoring.request import Request
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.training.model import Model, is_training_decoy
from batchbrew.rescoring.training.stages import Trained, train
from batchbrew.rescoring.training.with_context import (
    ContextUse,
    apply_with_context,
    rerank,
    train_with_context,
)

_ONLY_FOR_COMPETITION = ("scan_key", "exp_mass", "spectrum_key", "spectrum", "ppm", "isotope")


def with_model(data: Input, request: Request, use: ContextUse) -> tuple[Input, Trained | None]:
    """The input with any context that the model needs. There is no model if a score is given."""
    settings = request.settings
    if request.model is not None:
        return apply_with_context(data, request.model, settings.keep_leaks, use)
    if settings.training is None:
        return data, None
    plain = train(data, settings, request.estimator)
    if not settings.training.context:
        return data, plain
    return train_with_context(data, plain, settings, request.estimator, use)


def best_matches(data: Input, model: Model | None, settings: Settings) -> Dataset:
    return (
        (data.matches.map(data.derive) if data.derive else data.matches)
        .map(_scored, model=model, settings=settings)
        .map(_competed, settings=settings)
        .map(with_carried, types=data.carried)
    )


def with_protein_context(
    winners: Dataset, data: Input, trained: Trained, request: Request, use: ContextUse
) -> tuple[Dataset, Trained]:
    """The winners with the score that ranks the peptide levels, and the model that gives it."""
    training = request.settings.training
    if not (training.context if training else trained.model.reranker):
        return winners, trained
    reranked, model = rerank(winners, data, trained.model, request.settings, use)
    return reranked, replace(trained, model=model)


def _scored(rows: pl.LazyFrame, model: Model | None, settings: Settings) -> pl.DataFrame:
    """Without a model, the score is the input's own. Higher is better from here on."""
    matches, features = split_features(rows.collect(engine="in-memory"))
    matches = competition.with_spectra(matches, settings.seed)
    if model is not None:
        return matches.with_columns(score=model.score(matches, features))
    sign = -1 if settings.lower_is_better else 1
    return matches.with_columns(pl.col("score") * sign + 0.0)  # + 0.0 turns -0.0 into 0.0


def _competed(rows: pl.LazyFrame, settings: Settings) -> pl.DataFrame:
    matches = rows.collect(engine="in-memory")
    if not settings.multi_rank:
        matches = competition.compete(matches)
    if settings.peptide_fdr == "reset":
        matches = matches.filter(~is_training_decoy(matches, settings.seed))
    return competition.with_distinct_ids(matches).drop(_ONLY_FOR_COMPETITION, strict=False)
