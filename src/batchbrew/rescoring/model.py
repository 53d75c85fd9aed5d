"""A trained model: all that scoring needs, as versioned data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.formats import documents
from batchbrew.formats.evidence import is_charge_indicator
from batchbrew.formats.paths import PathLike, as_path, write_whole
from batchbrew.formats.psms import feature_values
from batchbrew.rescoring.competition import (
    leading_peptides,
    spectrum_numbers,
    with_spectrum_numbers,
)
from batchbrew.stats.hashing import hash_text, seeded
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import rows_by_value
from batchbrew.stats.trees import Tree, sum_trees

FORMAT_VERSION = 1
FILE_NAME = "model.json"
SCORE_STEP = 2.0**-13
"""Scores lie on this grid, so that the table of counts per score stays small."""
_BLOCK_ROWS = 65_536
_LINEAR_SHARE = 0.7


@dataclass(frozen=True)
class Fills:
    """What stands in for a feature's missing and infinite cells, whatever their label."""

    median: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, features: Sequence[str]) -> "Fills":
        fills = np.zeros((3, len(features)), np.float32)
        for place, (name, values) in enumerate(zip(features, columns, strict=True)):
            ordered = np.sort(values[np.isfinite(values)])
            if len(ordered):
                middle = 0 if is_charge_indicator(name) else ordered[len(ordered) // 2]
                fills[:, place] = middle, ordered[0], ordered[-1]
        return cls(*fills)

    def apply(self, columns: np.ndarray, places: Sequence[int]) -> None:
        for place, values in zip(places, columns, strict=True):
            if not np.isfinite(values).all():
                fills = self.median[place], self.highest[place], self.lowest[place]
                np.nan_to_num(values, False, *fills)


@dataclass(frozen=True)
class Fold:
    """Scores the spectra of one fold. It was trained on all the others."""

    mean: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    """On standardised features."""
    intercept: float
    n_iterations: int
    zero: float = 0.0
    unit: float = 1.0
    trees: tuple[Tree, ...] = ()
    estimator: Any = None
    """The caller's own classifier, which cannot be saved."""

    def as_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The final score's weights on standardised and on raw features, the intercept last."""
        intercept = (self.intercept - self.zero) / self.unit
        raw = self.weights / self.scale / self.unit
        raw_intercept = intercept - sum((raw * self.mean).tolist())
        return np.append(self.weights / self.unit, intercept), np.append(raw, raw_intercept)

    def score(self, columns: np.ndarray) -> np.ndarray:
        raw = self.as_weights()[1]
        return weighted_sum(columns, raw[:-1], raw[-1])

    def extended(self, columns: np.ndarray, linear: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """What a flexible model sees: standardised features, the linear score and its margin."""
        standardised = (columns - self.mean[:, None]) / self.scale[:, None]
        return np.vstack([standardised, linear, margin]).clip(-1e30, 1e30).astype(np.float32)

    def refined(self, extended: np.ndarray) -> np.ndarray:
        """Log-odds of being a target."""
        if self.estimator is None:
            # The linear score steadies the trees on small data, and orders their ties.
            return sum_trees(self.trees, extended) + _LINEAR_SHARE * extended[-2]
        if hasattr(self.estimator, "decision_function"):
            return self.estimator.decision_function(extended.T)
        odds = self.estimator.predict_proba(extended.T) + 1e-6
        return np.log(odds[:, 1] / odds[:, 0])


@dataclass(frozen=True, repr=False)
class Model:
    kind: str
    features: tuple[str, ...]
    seed: int
    fills: Fills
    start: np.ndarray
    """Weights on the raw features, which pick each spectrum's leading peptide."""
    folds: tuple[Fold, ...]
    runs: Mapping[str, "Model"] = field(default_factory=dict)
    """Runs with a model of their own. Any other run gets this one."""
    n_repeats: int = 1
    """`folds` holds this many assignments of peptides to folds, whose scores are averaged."""
    reset: bool = False
    """Whether this is RESET's one model, which was trained on half of the decoys."""

    def score(self, matches: pl.DataFrame, features: pl.DataFrame) -> np.ndarray:
        """Each match's score from the model that never saw its leading peptide."""
        if not self.runs:
            return self._score(matches, features)
        scores = np.empty(matches.height)
        keys = hash_text(pl.Series(list(self.runs))).tolist()
        models = dict(zip(keys, self.runs.values(), strict=True))
        for key, rows in rows_by_value(matches["run_key"].to_numpy()):
            model = models.get(key, self)
            taken = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
            own = with_spectrum_numbers(matches[taken]) if "spectrum" in matches else matches[taken]
            scores[rows] = model._score(own, features[taken])
        return scores

    def _score(self, matches: pl.DataFrame, features: pl.DataFrame) -> np.ndarray:
        leaders, spectra = matches["peptide_key"].to_numpy(), spectrum_numbers(matches)
        if spectra is not None:
            used = np.flatnonzero(self.start).tolist()
            start = weighted_sum(self._columns(features, used), self.start[used])
            leaders = leading_peptides(matches, start)
        size = len(self.folds) // self.n_repeats
        total = np.zeros(matches.height)
        for repeat in range(self.n_repeats):
            folds = self.folds[repeat * size : (repeat + 1) * size]
            numbers = fold_of(leaders, self.seed, size, repeat)
            scores = np.empty(matches.height)
            for fold, rows, columns in self._blocks(features, folds, numbers):
                scores[rows] = fold.score(columns)
            if self.is_flexible:
                margin = margins(scores, spectra)
                for fold, rows, columns in self._blocks(features, folds, numbers):
                    scores[rows] = fold.refined(fold.extended(columns, scores[rows], margin[rows]))
            total += scores
        return np.round(total / (self.n_repeats * SCORE_STEP)) * SCORE_STEP + 0.0

    @property
    def is_flexible(self) -> bool:
        return bool(self.folds[0].trees) or not self.is_data

    @property
    def is_data(self) -> bool:
        return self.folds[0].estimator is None

    def _blocks(
        self, features: pl.DataFrame, folds: Sequence[Fold], numbers: np.ndarray
    ) -> Iterator[tuple[Fold, np.ndarray, np.ndarray]]:
        for first in range(0, features.height, _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            columns = self._columns(features[block], range(len(self.features)))
            for number, fold in enumerate(folds):
                if len(rows := np.flatnonzero(numbers[block] == number)):
                    yield fold, first + rows, columns.take(rows, axis=1)

    def _columns(self, matches: pl.DataFrame, places: Sequence[int]) -> np.ndarray:
        columns = feature_columns(matches, [self.features[place] for place in places])
        self.fills.apply(columns, places)
        return columns

    @property
    def first_folds(self) -> tuple[Fold, ...]:
        return self.folds[: len(self.folds) // self.n_repeats]

    def weights_by_fold(self) -> dict[str, np.ndarray]:
        return {
            f"fold_{number}": fold.weights for number, fold in enumerate(self.first_folds, start=1)
        }

    def weight_table(self) -> pl.DataFrame:
        return pl.DataFrame({"feature": self.features, **self.weights_by_fold()})

    def encode(self) -> bytes:
        require(self.is_data, "A model with a classifier of your own cannot be saved.")
        return documents.encode(
            documents.stamped("model", FORMAT_VERSION, {"model": asdict(self)}), None
        )

    def save(self, path: PathLike) -> None:
        """Write the model to a JSON file."""
        write_whole(as_path(path), self.encode())

    @classmethod
    def of_weights(cls, features: Sequence[str], weights: np.ndarray, seed: int) -> "Model":
        """From each fold's raw weights, the intercept last. Missing cells count as 0."""
        zeros, ones = np.zeros(len(features)), np.ones(len(features))
        folds = tuple(Fold(zeros, ones, row[:-1], float(row[-1]), 0) for row in weights)
        start = weights[:, :-1].mean(axis=0)
        return cls("svm", tuple(features), seed, Fills(zeros, zeros, zeros), start, folds)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a saved model, or the one in a result folder."""
        path = as_path(path)
        document = documents.load(
            path / FILE_NAME if path.is_dir() else path, "model", FORMAT_VERSION
        )
        try:
            return cls._restore(document["model"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The model in {path} is damaged: {error!r}.") from None

    @classmethod
    def _restore(cls, content: Mapping[str, Any]) -> "Model":
        return cls(
            content["kind"],
            tuple(content["features"]),
            content["seed"],
            documents.restore(Fills, content["fills"]),
            np.array(content["start"], float),
            tuple(documents.restore(Fold, fold) for fold in content["folds"]),
            {run: cls._restore(model) for run, model in content["runs"].items()},
            content["n_repeats"],
            content["reset"],
        )

    def __repr__(self) -> str:
        return (
            f"<Model: {self.kind} on {len(self.features)} features, {len(self.first_folds)} folds>"
        )


def feature_columns(
    matches: pl.DataFrame, features: Sequence[str], then_ones: bool = False
) -> np.ndarray:
    """A features × matches array, with NaN for missing cells."""
    columns = np.empty((len(features) + then_ones, matches.height), np.float32)
    columns[len(features) :] = 1
    for place, name in enumerate(features):
        values = feature_values(matches, name)
        columns[place] = np.nan if values is None else values.to_numpy()
    return columns


def fold_of(
    leading_peptide_keys: np.ndarray, seed: int, n_folds: int, repeat: int = 0
) -> np.ndarray:
    return (seeded(leading_peptide_keys, seed, "fold" + "+" * repeat) % n_folds).astype(np.uint8)


def is_training_decoy(matches: pl.DataFrame, seed: int) -> np.ndarray:
    """The half of the decoy peptides that RESET trains on, and then drops."""
    return matches["is_decoy"].to_numpy() & (
        seeded(matches["peptide_key"].to_numpy(), seed, "reset") % 2 == 0
    )


def margins(scores: np.ndarray, spectra: np.ndarray | None) -> np.ndarray:
    """How far each match is ahead of its best rival. 0 where it has none."""
    if spectra is None:
        return np.zeros(len(scores))
    best, second = np.full((2, spectra.max(initial=0) + 1), -np.inf)
    np.maximum.at(best, spectra, scores)
    leads = scores == best[spectra]
    np.maximum.at(second, spectra[~leads], scores[~leads])
    is_alone = np.bincount(spectra, leads, len(best))[spectra] == 1
    rival = np.where(leads & is_alone, second[spectra], best[spectra])
    return np.where(rival > -np.inf, scores - rival, 0)
