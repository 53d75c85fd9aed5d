"""Draw a bounded sample of whole spectra, and train one model per fold on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Store, read_all
from batchbrew.formats.psms import feature_column, split_features
from batchbrew.rescoring.competition import leading_peptides, with_spectra
from batchbrew.rescoring.ingest import Input
from batchbrew.rescoring.learning import Labels, TrainedFold, on_one_scale, train_fold
from batchbrew.rescoring.model import Fills, Model, feature_columns, fold_of
from batchbrew.rescoring.settings import Training
from batchbrew.stats.hashing import seeded, uniform
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import all_distinct

_FIRST_SAMPLE_ROWS = 100_000
_MOST_SAMPLE_CELLS = 25_000_000
_POSITIVES_PER_FEATURE = 100
_FEWEST_POSITIVES = 8_000
_IDENTITY = (
    "scan_key",
    "exp_mass",
    "peptidoform_key",
    "peptide_key",
    "psm_id",
    "proteins",
    "is_decoy",
)


@dataclass
class Sample:
    """Filled training rows, targets first and otherwise in hash order."""

    piece: Piece
    fills: Fills
    start: np.ndarray
    n_positives: int


@dataclass
class Trained:
    model: Model
    notes: list[str]
    n_rows: int


def train(engine: Engine, data: Input, training: Training, seed: int) -> Trained:
    features = data.features
    default = _default_direction(data.layout.directions, features)
    sample = _draw_sample(engine, data, default, training, seed)
    trained = engine.map(
        "Training",
        _train_fold,
        range(training.n_folds),
        sample=sample.piece,
        features=features,
        default=default,
        training=training,
        seed=seed,
    )
    folds = on_one_scale(trained, training.train_fdr)
    model = Model(training.model, features, seed, sample.fills, sample.start, folds)
    return Trained(model, _notes(trained, features, training), sample.piece.rows)


def _default_direction(
    directions: Mapping[str, float], features: Sequence[str]
) -> np.ndarray | None:
    weights = np.array([directions.get(name, 0.0) for name in features])
    return weights if weights.any() and np.isfinite(weights).all() else None


def _draw_sample(
    engine: Engine, data: Input, default: np.ndarray | None, training: Training, seed: int
) -> Sample:
    """Grow the sample until it has enough positives. Its size depends on the data alone."""
    features = data.features
    wanted = max(_FEWEST_POSITIVES, _POSITIVES_PER_FEATURE * len(features))
    most = min(data.n_rows, _MOST_SAMPLE_CELLS // (len(features) + 10))
    rows = float(_FIRST_SAMPLE_ROWS)
    pieces = [chunk.piece for chunk in data.chunks]
    while True:
        rows = most if 1.5 * rows > most else rows
        drawn = engine.map("Sampling", _draw, pieces, share=rows / data.n_rows, seed=seed)
        (sample,) = engine.map(
            "Sampling",
            _prepare,
            [drawn],
            features=features,
            default=default,
            training=training,
            seed=seed,
        )
        if rows == most or sample.n_positives >= wanted:
            return sample
        rows *= 1.3 * wanted / max(sample.n_positives, 1)


def _draw(piece: Piece, store: Store, share: float, seed: int) -> Piece:
    columns = [c for c in piece.scan().collect_schema() if c.startswith(feature_column(""))]
    matches = piece.read([*_IDENTITY, *columns])
    return store.put(
        matches.filter(uniform(matches["scan_key"].to_numpy(), seed, "sample") < share)
    )


def _prepare(
    pieces: Sequence[Piece],
    store: Store,
    features: Sequence[str],
    default: np.ndarray | None,
    training: Training,
    seed: int,
) -> Sample:
    matches, values = split_features(read_all(pieces))
    matches, has_rivals = with_spectra(matches, seed)
    order = (matches["spectrum_key"].to_numpy() >> 33 << 32) | matches["tie"].to_numpy()
    order |= matches["is_decoy"].to_numpy().astype(np.uint64) << 63
    columns = feature_columns(values, features)
    rows = np.argsort(order) if all_distinct(order) else np.lexsort((*columns, order))
    columns = columns.take(rows, axis=1)
    matches = matches.select("spectrum_key", "peptide_key", "tie", "is_decoy")[rows]
    fills = Fills.of(columns, features)
    fills.apply(columns, range(len(features)))
    if has_rivals:
        matches = matches.with_columns(spectrum=pl.col("spectrum_key").rank("dense").cast(pl.Int64))
    labels = _labels(matches, training)
    start, passed = labels.best_feature(columns)
    if default is not None:
        suggested = labels.yield_of(weighted_sum(columns, default))
        if suggested[:2] > passed[:2]:
            start, passed = default, suggested
    leaders = matches["peptide_key"].to_numpy()
    if has_rivals:
        leaders = leading_peptides(matches, weighted_sum(columns, start))
    table = matches.with_columns(
        *map(pl.Series, map(feature_column, features), columns), leader=leaders
    )
    n_positives = passed.n_targets if passed.fdr == training.train_fdr else 0
    return Sample(store.put(table), fills, start, n_positives)


def _labels(sample: pl.DataFrame, training: Training) -> Labels:
    spectra = sample["spectrum"].to_numpy() if "spectrum" in sample else None
    return Labels(sample.height - int(sample["is_decoy"].sum()), training.train_fdr, spectra)


def _train_fold(
    number: int,
    store: Store,
    sample: Piece,
    features: Sequence[str],
    default: np.ndarray | None,
    training: Training,
    seed: int,
) -> TrainedFold:
    table = sample.read()
    table = table.filter(fold_of(table["leader"].to_numpy(), seed, training.n_folds) != number)
    inner_half = seeded(table["leader"].to_numpy(), seed, "inner split") % 2 == 0
    return train_fold(
        feature_columns(table, features), _labels(table, training), inner_half, default, training
    )


def _notes(
    trained: Sequence[TrainedFold], features: Sequence[str], training: Training
) -> list[str]:
    notes = []
    loosest = max(fold.loosest_fdr for fold in trained)
    if training.train_fdr < loosest < 1:
        notes.append(
            f"Nothing passed the training FDR of {training.train_fdr:g}, so training loosened it "
            f"to {loosest:g}. The reported q-values are not loosened."
        )
    singles = [features[np.abs(t.fold.weights).argmax()] for t in trained if t.is_single_feature]
    if singles:
        notes.append(
            f"In {len(singles)} of {len(trained)} folds no model beat the best single feature, "
            f"which was used instead ({', '.join(dict.fromkeys(singles))})."
        )
    return notes
