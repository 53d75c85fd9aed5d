"""A bounded hash sample of whole spectra, ready to train on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.store import Step
from batchbrew.errors import listing, require
from batchbrew.formats.psms import carried
from batchbrew.formats.psms.canonical import is_feature, split_features
from batchbrew.rescoring.features.counters import counters
from batchbrew.rescoring.features.preparation import Preparation
from batchbrew.rescoring.levels.competition import leading_peptides, spectrum_numbers, with_spectra
from batchbrew.rescoring.settings import Training
from batchbrew.rescoring.training.boosting import Boosted, boost_fold
from batchbrew.rescoring.training.folds import Labels, TrainedFold, on_one_scale, train_fold
from batchbrew.rescoring.training.model import Fold, Model, fold_of, is_training_decoy
from batchbrew.stats.grouping import sorting_order
from batchbrew.stats.hashing import seeded, uniform
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import all_distinct

_NOT_FOR_TRAINING = (
    *("spectrum_id", "peptidoform", "peptide", "flanked", "group", "row"),
    f"^{carried.PREFIX}.*$",
)
_STEADY_POSITIVES = 9_000
_REPEATED_CELLS = 20_000_000
_MOST_TRAINED_FOLDS = 36
_COPIES_OF_SAMPLE = {"svm": 2.4, "lda": 3.2, "boost": 6}
_KEPT = ("run_key", "spectrum_key", "peptidoform_key", "peptide_key", "tie", "is_decoy")


@dataclass(frozen=True)
class Start:
    """What is decided from the whole sample, before any fold is trained."""

    preparation: Preparation
    direction: np.ndarray
    """The best single feature, or the caller's or the file's direction if that passes more."""
    n_positives: int
    counters: list[int]
    """The places of the features that only number the rows or the scans."""


def sample_columns(
    sample: pl.DataFrame, rows: np.ndarray | slice = np.s_[:], then_ones: bool = False
) -> np.ndarray:
    """The prepared features × matches."""
    names, n_rows = list(filter(is_feature, sample.columns)), len(np.arange(sample.height)[rows])
    columns = np.ones((len(names) + then_ones, n_rows), np.float32)
    for name, values in zip(names, columns, strict=False):
        values[:] = sample[name].to_numpy()[rows]
    return columns


@dataclass(frozen=True)
class Trainer:
    features: tuple[str, ...]
    default_direction: np.ndarray | None
    training: Training
    seed: int
    estimator: Any = None
    counted_rows: int = 0
    """The input's number of rows, to look for features that only number them. 0 does not look."""
    preparation: Preparation | None = None
    """A saved model's, in place of one that is fitted to the sample."""

    def draw(
        self, matches: pl.LazyFrame, shares: float | pl.DataFrame, derive: Step | None
    ) -> pl.DataFrame | pl.LazyFrame:
        """`shares` is the chance of a spectrum to be drawn: one for all, or a `share` by run."""
        table = matches.drop(() if derive else _NOT_FOR_TRAINING, strict=False).collect(
            engine="in-memory"
        )
        chances: Any = shares
        if isinstance(shares, pl.DataFrame):
            chances = table["run_key"].replace_strict(*shares["run_key", "share"]).to_numpy()
        drawn = table.filter(uniform(table["scan_key"].to_numpy(), self.seed, "sample") < chances)
        return (derive(drawn.lazy()) if derive else drawn).drop(_NOT_FOR_TRAINING, strict=False)

    def prepare(self, drawn: pl.DataFrame) -> tuple[pl.DataFrame, Start]:
        """Rows with prepared features, targets first and otherwise in hash order."""
        matches, values = split_features(drawn)
        matches = with_spectra(matches, self.seed)
        order = (matches["spectrum_key"].to_numpy() >> 33 << 32) | matches["tie"].to_numpy()
        order |= matches["is_decoy"].to_numpy().astype(np.uint64) << 63
        preparation = self.preparation or Preparation.of(values, self.features)
        columns = preparation.columns(values)
        rows = sorting_order(order) if all_distinct(order) else np.lexsort((*columns, order))
        for column in columns:  # one at a time, they stay in cache
            column[:] = column[rows]
        matches = matches.select(*_KEPT, pl.col("^spectrum$"))[rows]
        labels = self.labels(matches)
        direction, passed = labels.best_feature(columns)
        if self.default_direction is not None:
            suggested = preparation.for_prepared(self.default_direction, values)
            if (own := labels.yield_of(weighted_sum(columns, suggested)))[:2] > passed[:2]:
                direction, passed = suggested, own
        names = [f"feature:{name}" for name in self.features]
        n_positives = passed.n_targets * (passed.fdr == self.training.train_fdr)
        numbering = counters(drawn, self.features, self.counted_rows) if self.counted_rows else []
        start = Start(preparation, direction, n_positives, numbering)
        return matches.with_columns(map(pl.Series, names, columns)), start

    def without(self, places: Sequence[int]) -> "Trainer":
        kept = [place for place in range(len(self.features)) if place not in places]
        require(
            kept,
            f"Every feature ({listing(self.features)}) tells wrong targets from decoys, so the "
            "q-values would be too low. Check how the decoys were made, or go on regardless with "
            "`keep_leaks=True`.",
        )
        default = None if self.default_direction is None else self.default_direction[kept]
        default = default if default is not None and default.any() else None
        return replace(
            self, features=tuple(self.features[p] for p in kept), default_direction=default
        )

    def train_fold(self, sample: pl.DataFrame, start: Start, number: int | None) -> TrainedFold:
        rows, taken = self._training_rows(sample, start, number)
        columns, labels = sample_columns(sample, taken, then_ones=True), self.labels(rows)
        # RESET may not see the decoys that estimate the error, not even to choose its start.
        direction = labels.best_feature(columns[:-1])[0] if number is None else start.direction
        return train_fold(columns, labels, direction, self.training)

    def start_as_fold(self, sample: pl.DataFrame, start: Start) -> TrainedFold:
        columns = sample_columns(sample, then_ones=True)
        return train_fold(columns, self.labels(sample), start.direction, None)

    def task_bytes(self, n_rows: float) -> float:
        """The peak memory of preparing, training on or examining a sample of this size."""
        n_features = len(self.features)
        cells = _COPIES_OF_SAMPLE[self.training.model] * n_rows * (n_features + 10)
        return 4 * cells + 2 * 8 * n_features**2

    def n_repeats(self, start: Start, n_rows: int) -> int:
        """Averaging over assignments of peptides to folds takes out the luck of small input."""
        wanted = round(_STEADY_POSITIVES / max(start.n_positives, 1))
        width = len(self.features)  # past a hundred, the solver's cost grows with the square
        affordable = _REPEATED_CELLS // ((n_rows + width) * width * max(width // 100, 1))
        return max(min(wanted, affordable, _MOST_TRAINED_FOLDS // self.training.n_folds), 1)

    def boost_fold(
        self, sample: pl.DataFrame, start: Start, number: int | None, fold: Fold, checks: bool
    ) -> Boosted:
        rows, taken = self._training_rows(sample, start, number)
        # Margins need the features of all of a spectrum's matches, but not their labels.
        features = fold.extended(sample_columns(sample), spectrum_numbers(sample), taken)
        labels, half = self.labels(rows), self._inner_half(rows)
        return boost_fold(fold, features, labels, half, self.seed, self.estimator, checks)

    def model(self, start: Start, trained: Sequence[TrainedFold]) -> Model:
        folds = on_one_scale(trained, self.training.train_fdr)
        n_repeats = max(len(folds) // self.training.n_folds, 1)
        return Model(
            self.training.model, self.seed, start.preparation, start.direction, folds, {}, n_repeats
        )

    def labels(self, sample: pl.DataFrame) -> Labels:
        n_targets = sample.height - int(sample["is_decoy"].sum())
        return Labels(n_targets, self.training.train_fdr, spectrum_numbers(sample))

    def _training_rows(
        self, sample: pl.DataFrame, start: Start, number: int | None
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """The rows that a fold trains on, and their places in the sample.

        `number` counts the folds of all repeats. None stands for RESET's single model.
        """
        matches = sample.drop([name for name in sample.columns if is_feature(name)]).with_row_index(
            "place"
        )
        if number is not None:
            repeat, fold = divmod(number, self.training.n_folds)
            peptides = matches["peptide_key"].to_numpy()
            rows = matches.filter(
                fold_of(peptides, self.seed, self.training.n_folds, repeat) != fold
            )
            return rows, rows["place"].to_numpy()
        leaders = leading_peptides(matches, weighted_sum(sample_columns(sample), start.direction))
        # The decoys that estimate the error count as targets. Not even row order may reveal them.
        rows = (
            matches.with_columns(is_decoy=is_training_decoy(matches, self.seed))
            .filter(matches["peptide_key"] == leaders)
            .sort("is_decoy", "spectrum_key", pl.col("tie") // 2)
            .unique("peptide_key", keep="first", maintain_order=True)
            .drop("spectrum", strict=False)
        )
        return rows, rows["place"].to_numpy()

    def _inner_half(self, rows: pl.DataFrame) -> np.ndarray:
        return seeded(rows["peptide_key"].to_numpy(), self.seed, "inner split") % 2 == 0
