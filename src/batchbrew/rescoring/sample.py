"""A bounded hash sample of whole spectra, ready to train on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.store import Piece
from batchbrew.errors import listing, require
from batchbrew.formats.psms import feature_column, split_features
from batchbrew.rescoring.boosting import Boosted, boost_fold
from batchbrew.rescoring.competition import leading_peptides, spectrum_numbers, with_spectra
from batchbrew.rescoring.counters import counters
from batchbrew.rescoring.leaks import lowest_matches, separating_features, worst_leak
from batchbrew.rescoring.learning import Labels, TrainedFold, on_one_scale, train_fold
from batchbrew.rescoring.model import (
    Fills,
    Fold,
    Model,
    feature_columns,
    fold_of,
    is_training_decoy,
)
from batchbrew.rescoring.settings import Training
from batchbrew.stats.grouping import sorting_order
from batchbrew.stats.hashing import seeded, uniform
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import all_distinct

_NOT_FOR_TRAINING = ("spectrum_id", "peptidoform", "peptide", "flanked", "group", "row")


@dataclass(frozen=True)
class Start:
    """What a sample settles before any fold is trained."""

    fills: Fills
    direction: np.ndarray
    n_positives: int
    separating: list[int]
    """Features that all but separate targets from decoys."""
    counters: list[int]


@dataclass(frozen=True)
class Trainer:
    features: tuple[str, ...]
    default_direction: np.ndarray | None
    training: Training
    seed: int
    estimator: Any = None
    counted_rows: int = 0
    """The size of the input, where features that just count its rows are to be looked for."""

    def draw(self, pieces: Sequence[Piece], shares: float | pl.DataFrame) -> pl.DataFrame:
        """`shares` is the chance of a spectrum to be drawn: one for all, or a `share` by run."""
        tables = []
        for piece in pieces:
            table = piece.scan().drop(_NOT_FOR_TRAINING, strict=False).collect()
            chances: Any = shares
            if isinstance(shares, pl.DataFrame):
                chances = table["run_key"].replace_strict(*shares["run_key", "share"]).to_numpy()
            draws = uniform(table["scan_key"].to_numpy(), self.seed, "sample")
            tables.append(table.filter(draws < chances))
        return pl.concat(tables, how="diagonal_relaxed")

    def prepare(self, drawn: pl.DataFrame) -> tuple[pl.DataFrame, Start]:
        """Filled rows with their leading peptides, targets first and otherwise in hash order."""
        matches, values = split_features(drawn)
        matches = with_spectra(matches, self.seed)
        order = (matches["spectrum_key"].to_numpy() >> 33 << 32) | matches["tie"].to_numpy()
        order |= matches["is_decoy"].to_numpy().astype(np.uint64) << 63
        columns = feature_columns(values, self.features)
        rows = sorting_order(order) if all_distinct(order) else np.lexsort((*columns, order))
        for column in columns:  # one at a time, they stay in cache
            column[:] = column[rows]
        kept = ("spectrum_key", "peptidoform_key", "peptide_key", "tie", "is_decoy")
        matches = matches.select(*kept, pl.col("^spectrum$"))[rows]
        fills = Fills.of(columns, self.features)
        fills.apply(columns, range(len(self.features)))
        labels = self._labels(matches)
        direction, passed = labels.best_feature(columns)
        if self.default_direction is not None:
            suggested = labels.yield_of(weighted_sum(columns, self.default_direction))
            if suggested[:2] > passed[:2]:
                direction, passed = self.default_direction, suggested
        leaders = leading_peptides(matches, weighted_sum(columns, direction))
        names = [feature_column(name, self.features) for name in self.features]
        table = matches.with_columns(*map(pl.Series, names, columns), leader=leaders)
        n_positives = passed.n_targets * (passed.fdr == self.training.train_fdr)
        separating = separating_features(columns, labels.n_targets)
        numbering = counters(drawn, self.features, self.counted_rows) if self.counted_rows else []
        return table, Start(fills, direction, n_positives, separating, numbering)

    def without(self, places: Sequence[int]) -> "Trainer":
        kept = [place for place in range(len(self.features)) if place not in places]
        require(
            kept,
            f"Every feature gives the label away ({listing(self.features)}), so no q-value would "
            "be true. Check how the decoys were made, or set keep_leaks.",
        )
        default = None if self.default_direction is None else self.default_direction[kept]
        default = default if default is not None and default.any() else None
        return replace(
            self, features=tuple(self.features[p] for p in kept), default_direction=default
        )

    def training_rows(self, sample: pl.DataFrame, number: int | None) -> pl.DataFrame:
        """The rows for one fold of one repeat, numbered through. None gives RESET's rows."""
        if number is not None:
            repeat, fold = divmod(number, self.training.n_folds)
            return sample.filter(
                fold_of(sample["leader"].to_numpy(), self.seed, self.training.n_folds, repeat)
                != fold
            )
        # The decoys that estimate the error pass for targets, also in the order of the rows.
        hidden = sample.with_columns(is_decoy=is_training_decoy(sample, self.seed))
        blind = hidden.sort("is_decoy", "spectrum_key", pl.col("tie") // 2)
        return (
            blind.filter(pl.col("peptide_key") == pl.col("leader"))
            .unique("leader", keep="first", maintain_order=True)
            .drop("spectrum", strict=False)
        )

    def train_fold(self, rows: pl.DataFrame) -> TrainedFold:
        columns = feature_columns(rows, self.features, then_ones=True)
        return train_fold(
            columns,
            self._labels(rows),
            self._inner_half(rows),
            self.default_direction,
            self.training,
        )

    def boost_fold(self, rows: pl.DataFrame, fold: Fold, checks: bool) -> Boosted:
        columns = feature_columns(rows, self.features)
        return boost_fold(
            fold,
            columns,
            self._labels(rows),
            self._inner_half(rows),
            self.seed,
            self.estimator,
            checks,
        )

    def model(self, start: Start, trained: Sequence[TrainedFold]) -> Model:
        folds = on_one_scale(trained, self.training.train_fdr)
        return Model(
            self.training.model, self.features, self.seed, start.fills, start.direction, folds
        )

    def worst_leak(self, sample: pl.DataFrame, scores: np.ndarray) -> int | None:
        rows = np.flatnonzero(self._labels(sample).winning(scores) > -np.inf)
        rows = rows[sorting_order(sample["spectrum_key"].to_numpy()[rows])]  # blind to the label
        is_decoy, peptides = (sample[name].to_numpy()[rows] for name in ("is_decoy", "peptide_key"))
        rows = rows[lowest_matches(is_decoy, scores[rows], peptides)]
        drawn = sample[np.sort(rows)]
        return worst_leak(feature_columns(drawn, self.features), drawn["is_decoy"].to_numpy())

    def _inner_half(self, rows: pl.DataFrame) -> np.ndarray:
        return seeded(rows["leader"].to_numpy(), self.seed, "inner split") % 2 == 0

    def _labels(self, sample: pl.DataFrame) -> Labels:
        n_targets = sample.height - int(sample["is_decoy"].sum())
        return Labels(n_targets, self.training.train_fdr, spectrum_numbers(sample))
