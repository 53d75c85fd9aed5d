"""A bounded hash sample of whole spectra, ready to train on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.engine.store import Piece
from batchbrew.formats.psms import feature_column, split_features
from batchbrew.rescoring.competition import leading_peptides, with_spectra
from batchbrew.rescoring.learning import Labels, TrainedFold, on_one_scale, train_fold
from batchbrew.rescoring.model import Fills, Model, feature_columns, fold_of
from batchbrew.rescoring.settings import Training
from batchbrew.stats.hashing import seeded, uniform
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import all_distinct

_IDENTITY = (
    "run_key",
    "scan_key",
    "exp_mass",
    "peptidoform_key",
    "peptide_key",
    "psm_id",
    "proteins",
    "is_decoy",
)


@dataclass(frozen=True)
class Start:
    """What a sample settles before any fold is trained."""

    fills: Fills
    direction: np.ndarray
    n_positives: int


@dataclass(frozen=True)
class Trainer:
    features: tuple[str, ...]
    default_direction: np.ndarray | None
    training: Training
    seed: int

    def draw(self, piece: Piece, shares: float | np.ndarray) -> pl.DataFrame:
        """`shares` is the chance of each row's spectrum to be drawn."""
        table = piece.scan().select(*_IDENTITY, pl.selectors.starts_with(feature_column("")))
        keys = piece.read(["scan_key"])["scan_key"].to_numpy()
        return table.collect().filter(uniform(keys, self.seed, "sample") < shares)

    def prepare(self, drawn: pl.DataFrame) -> tuple[pl.DataFrame, Start]:
        """Filled rows with their leading peptides, targets first and otherwise in hash order."""
        matches, values = split_features(drawn)
        matches, has_rivals = with_spectra(matches, self.seed)
        order = (matches["spectrum_key"].to_numpy() >> 33 << 32) | matches["tie"].to_numpy()
        order |= matches["is_decoy"].to_numpy().astype(np.uint64) << 63
        columns = feature_columns(values, self.features)
        rows = np.argsort(order) if all_distinct(order) else np.lexsort((*columns, order))
        columns = columns.take(rows, axis=1)
        matches = matches.select("spectrum_key", "peptide_key", "tie", "is_decoy")[rows]
        fills = Fills.of(columns, self.features)
        fills.apply(columns, range(len(self.features)))
        if has_rivals:
            matches = matches.with_columns(
                spectrum=pl.col("spectrum_key").rank("dense").cast(pl.Int64)
            )
        labels = self._labels(matches)
        direction, passed = labels.best_feature(columns)
        if self.default_direction is not None:
            suggested = labels.yield_of(weighted_sum(columns, self.default_direction))
            if suggested[:2] > passed[:2]:
                direction, passed = self.default_direction, suggested
        leaders = matches["peptide_key"].to_numpy()
        if has_rivals:
            leaders = leading_peptides(matches, weighted_sum(columns, direction))
        table = matches.with_columns(
            *map(pl.Series, map(feature_column, self.features), columns), leader=leaders
        )
        return table, Start(
            fills, direction, passed.n_targets * (passed.fdr == self.training.train_fdr)
        )

    def train_fold(self, sample: pl.DataFrame, number: int) -> TrainedFold:
        folds = fold_of(sample["leader"].to_numpy(), self.seed, self.training.n_folds)
        table = sample.filter(folds != number)
        inner_half = seeded(table["leader"].to_numpy(), self.seed, "inner split") % 2 == 0
        columns = feature_columns(table, self.features)
        return train_fold(
            columns, self._labels(table), inner_half, self.default_direction, self.training
        )

    def model(self, start: Start, trained: Sequence[TrainedFold]) -> Model:
        folds = on_one_scale(trained, self.training.train_fdr)
        return Model(
            self.training.model, self.features, self.seed, start.fills, start.direction, folds
        )

    def _labels(self, sample: pl.DataFrame) -> Labels:
        spectra = sample["spectrum"].to_numpy() if "spectrum" in sample else None
        return Labels(
            sample.height - int(sample["is_decoy"].sum()), self.training.train_fdr, spectra
        )
