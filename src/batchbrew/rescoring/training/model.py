"""A trained model: all that scoring needs, as versioned data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.formats.io.paths import PathLike, as_path, write_whole
from batchbrew.formats.psms.canonical import feature_column
from batchbrew.formats.results import documents
from batchbrew.rescoring.features.preparation import Preparation
from batchbrew.rescoring.levels.competition import (
    leading_peptides,
    spectrum_numbers,
    with_spectrum_numbers,
)
from batchbrew.stats.hashing import hash_text, seeded
from batchbrew.stats.linear import weighted_sum
from batchbrew.stats.segments import rows_by_value
from batchbrew.stats.trees import Tree, sum_trees

FORMAT_VERSION = 2
FILE_NAME = "model.json"
SCORE_STEP = 2.0**-13
"""Scores lie on this grid, so that the table of counts per score stays small."""
_BLOCK_ROWS = 65_536
_LINEAR_SHARE = 0.7


@dataclass(frozen=True)
class Fold:
    """Scores the peptides of one fold. It was trained on all the others."""

    mean: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    """On standardised features."""
    intercept: float
    n_iterations: int
    zero: float = 0.0
    unit: float = 1.0
    """The score is (weighted sum - zero) / unit, which puts all folds on one scale."""
    trees: tuple[Tree, ...] = ()
    estimator: Any = None
    """The caller's own classifier, which cannot be saved."""

    def as_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The score's weights on standardised and on prepared features, the intercept last."""
        intercept = (self.intercept - self.zero) / self.unit
        raw = self.weights / self.scale / self.unit
        raw_intercept = intercept - sum((raw * self.mean).tolist())
        return np.append(self.weights / self.unit, intercept), np.append(raw, raw_intercept)

    def score(self, columns: np.ndarray) -> np.ndarray:
        raw = self.as_weights()[1]
        return weighted_sum(columns, raw[:-1], raw[-1])

    def extended(
        self, columns: np.ndarray, spectra: np.ndarray | None, rows: np.ndarray
    ) -> np.ndarray:
        """What a flexible model sees of `rows`: features, the linear score and its margin."""
        linear = self.score(columns)
        standardised = (columns.take(rows, axis=1) - self.mean[:, None]) / self.scale[:, None]
        stacked = np.vstack([standardised, linear[rows], margins(linear, spectra)[rows]])
        return stacked.clip(-1e30, 1e30).astype(np.float32)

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
    seed: int
    preparation: Preparation
    start: np.ndarray
    """The weights that training started from."""
    folds: tuple[Fold, ...]
    runs: Mapping[str, "Model"] = field(default_factory=dict)
    """Runs with a model of their own. Any other run gets this one."""
    n_repeats: int = 1
    """`folds` holds this many assignments of peptides to folds, whose scores are averaged."""
    reset: bool = False
    """Whether this is RESET's one model, which was trained on half of the decoys."""
    folds_by_spectrum: bool = False
    """Whether all matches of a spectrum take the fold of the one that leads it under `start`."""
    first: "Model | None" = None
    """If this model uses context, the one without it that finds each run's confident matches."""
    reranker: "Model | None" = None
    """Scores the levels above PSMs, from a match's score and its protein context."""

    def score(self, matches: pl.DataFrame, features: pl.DataFrame) -> np.ndarray:
        """Each match's score from the model that never saw its peptide."""
        scores = self._by_run(matches, lambda model, own, rows: model._score(own, features[rows]))
        if self.first is not None:  # a run without context is better scored by the first model
            added = [
                feature_column(name) for name in self.features if name not in self.first.features
            ]
            lacking = np.isnan(features[added].to_numpy()).all(axis=1)
            if lacking.any():
                return np.where(lacking, self.first.score(matches, features), scores)
        return scores

    def score_columns(self, matches: pl.DataFrame, columns: np.ndarray) -> np.ndarray:
        """As `score`, from prepared features × matches."""
        return self._by_run(matches, lambda model, own, rows: model._average(own, columns[:, rows]))

    def _by_run(self, matches: pl.DataFrame, score: Callable[..., np.ndarray]) -> np.ndarray:
        if not self.runs:
            return score(self, matches, np.s_[:])
        scores = np.empty(matches.height)
        keys = hash_text(pl.Series(list(self.runs))).tolist()
        models = dict(zip(keys, self.runs.values(), strict=True))
        for key, rows in rows_by_value(matches["run_key"].to_numpy()):
            taken = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
            own = with_spectrum_numbers(matches[taken]) if "spectrum" in matches else matches[taken]
            scores[rows] = score(models.get(key, self), own, taken)
        return scores

    def _score(self, matches: pl.DataFrame, features: pl.DataFrame) -> np.ndarray:
        if self.is_flexible or self.folds_by_spectrum:  # these need whole spectra
            return self._average(matches, self.preparation.columns(features))
        blocks = (slice(row, row + _BLOCK_ROWS) for row in range(0, matches.height, _BLOCK_ROWS))
        scores = [self._average(matches[b], self.preparation.columns(features[b])) for b in blocks]
        return np.concatenate([[], *scores])

    def _average(self, matches: pl.DataFrame, columns: np.ndarray) -> np.ndarray:
        peptides, spectra = matches["peptide_key"].to_numpy(), spectrum_numbers(matches)
        if self.folds_by_spectrum:
            peptides = leading_peptides(matches, weighted_sum(columns, self.start))
        size = len(self.folds) // self.n_repeats
        total = np.zeros(matches.height)
        for repeat in range(self.n_repeats):
            numbers = fold_of(peptides, self.seed, size, repeat)
            for number, fold in enumerate(self.folds[repeat * size : (repeat + 1) * size]):
                if not len(rows := np.flatnonzero(numbers == number)):
                    continue
                if self.is_flexible:
                    total[rows] += fold.refined(fold.extended(columns, spectra, rows))
                else:
                    total[rows] += fold.score(columns.take(rows, axis=1))
        return np.round(total / (self.n_repeats * SCORE_STEP)) * SCORE_STEP + 0.0

    @property
    def features(self) -> tuple[str, ...]:
        return self.preparation.features

    @property
    def plain(self) -> "Model":
        """The model of the input's own features."""
        return self.first or self

    @property
    def is_flexible(self) -> bool:
        return bool(self.folds[0].trees) or not self.is_data

    @property
    def is_data(self) -> bool:
        """Whether it can be saved: it holds no classifier of the caller's."""
        return self.folds[0].estimator is None

    @property
    def first_folds(self) -> tuple[Fold, ...]:
        """The folds of the first repeat."""
        return self.folds[: len(self.folds) // self.n_repeats]

    def weights_by_fold(self) -> dict[str, np.ndarray]:
        return {
            f"fold_{number}": fold.weights for number, fold in enumerate(self.first_folds, start=1)
        }

    def weight_table(self) -> pl.DataFrame:
        return pl.DataFrame({"feature": self.features, **self.weights_by_fold()})

    def encode(self) -> bytes:
        require(
            self.is_data,
            "A model with a classifier of your own cannot be saved. "
            'Train with `model="boost"` for a non-linear model that can.',
        )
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
        return cls("svm", seed, Preparation.none(features), start, folds, folds_by_spectrum=True)

    def with_weights_of(self, edited: "Model") -> "Model":
        """A weights file also embeds its model. If the user has edited the weights, they apply."""
        require(
            edited.features == self.plain.features,
            "The weights file names other features than the model in its third line. Remove "
            "that line to apply the weights to the features without the model's transforms.",
        )
        own, given = (
            np.array([f.as_weights()[1] for f in m.first_folds]) for m in (self.plain, edited)
        )
        if own.shape == given.shape and np.allclose(own, given, rtol=1e-9, atol=0):
            return self
        return replace(self.plain, folds=edited.folds, n_repeats=1, reranker=None)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a saved model, or the one in a result folder."""
        path = as_path(path)
        return cls.decode(None, path / FILE_NAME if path.is_dir() else path)

    @classmethod
    def decode(cls, data: bytes | None, path: Path) -> "Model":
        document = documents.load(path, "model", FORMAT_VERSION, data)
        try:
            return cls._restore(document["model"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The model in {path} is damaged: {error!r}. Copy it again, or train a new one."
            ) from None

    @classmethod
    def _restore(cls, content: Mapping[str, Any]) -> "Model":
        if "preparation" not in content:  # format version 1
            features = content["features"]
            preparation = {
                "features": features,
                "transforms": [{}] * len(features),
                **content["fills"],
            }
            content = {**content, "preparation": preparation, "folds_by_spectrum": True}
        return cls(
            content["kind"],
            content["seed"],
            Preparation.restore(content["preparation"]),
            np.array(content["start"], float),
            tuple(documents.restore(Fold, fold) for fold in content["folds"]),
            {run: cls._restore(model) for run, model in content["runs"].items()},
            content["n_repeats"],
            content["reset"],
            content["folds_by_spectrum"],
            *(own and cls._restore(own) for own in map(content.get, ("first", "reranker"))),
        )

    def __repr__(self) -> str:
        return (
            f"<Model: {self.kind} on {len(self.features)} features, {len(self.first_folds)} folds>"
        )


def fold_of(peptide_keys: np.ndarray, seed: int, n_folds: int, repeat: int = 0) -> np.ndarray:
    return (seeded(peptide_keys, seed, "fold" + "+" * repeat) % n_folds).astype(np.uint8)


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
