"""A trained model: all that scoring needs, as versioned data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats import documents
from batchbrew.formats.paths import PathLike, as_path, write_whole
from batchbrew.formats.psms import feature_column, is_charge_indicator
from batchbrew.rescoring.competition import leading_peptides
from batchbrew.stats.hashing import seeded
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import rows_by_value

FORMAT_VERSION = 1
FILE_NAME = "model.json"
SCORE_STEP = 2.0**-13
"""Scores lie on this grid, so that the table of counts per score stays small."""
_BLOCK_ROWS = 65_536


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

    def score(self, columns: np.ndarray) -> np.ndarray:
        weights = self.weights / self.scale / self.unit
        start = (self.intercept - self.zero) / self.unit - sum((weights * self.mean).tolist())
        return weighted_sum(columns, weights, start)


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

    def score(self, matches: pl.DataFrame, features: pl.DataFrame, has_rivals: bool) -> np.ndarray:
        """Each match's score from the model that never saw its leading peptide."""
        if not self.runs:
            return self._score(matches, features, has_rivals)
        scores = np.empty(matches.height)
        for _, rows in rows_by_value(matches["run_key"].to_numpy()):
            model = self.runs.get(matches["run"][int(rows[0])], self)
            scores[rows] = model._score(matches[rows], features[rows], has_rivals)
        return scores

    def _score(self, matches: pl.DataFrame, features: pl.DataFrame, has_rivals: bool) -> np.ndarray:
        if has_rivals:
            used = np.flatnonzero(self.start).tolist()
            start = weighted_sum(self._columns(features, used), self.start[used])
            leaders = leading_peptides(matches, start)
        else:
            leaders = matches["peptide_key"].to_numpy()
        folds = fold_of(leaders, self.seed, len(self.folds))
        scores = np.empty(matches.height)
        for first in range(0, matches.height, _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            columns = self._columns(features[block], range(len(self.features)))
            for number, fold in enumerate(self.folds):
                rows = np.flatnonzero(folds[block] == number)
                scores[first + rows] = fold.score(columns.take(rows, axis=1))
        return np.round(scores / SCORE_STEP) * SCORE_STEP + 0.0

    def _columns(self, matches: pl.DataFrame, places: Sequence[int]) -> np.ndarray:
        columns = feature_columns(matches, [self.features[place] for place in places])
        self.fills.apply(columns, places)
        return columns

    def weights_by_fold(self) -> dict[str, np.ndarray]:
        return {f"fold_{number}": fold.weights for number, fold in enumerate(self.folds, start=1)}

    def encode(self) -> bytes:
        return documents.encode(
            documents.stamped("model", FORMAT_VERSION, {"model": asdict(self)}), None
        )

    def save(self, path: PathLike) -> None:
        """Write the model to a JSON file."""
        write_whole(as_path(path), self.encode())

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
        )

    def __repr__(self) -> str:
        return f"<Model: {self.kind} on {len(self.features)} features, {len(self.folds)} folds>"


def feature_columns(matches: pl.DataFrame, features: Sequence[str]) -> np.ndarray:
    """A features × matches array, with NaN for missing cells."""
    columns = np.empty((len(features), matches.height), np.float32)
    for place, name in enumerate(features):
        values = matches.get_column(feature_column(name), default=None)
        columns[place] = np.nan if values is None else values.to_numpy()
    return columns


def fold_of(leading_peptide_keys: np.ndarray, seed: int, n_folds: int) -> np.ndarray:
    return (seeded(leading_peptide_keys, seed, "fold") % n_folds).astype(np.uint8)
