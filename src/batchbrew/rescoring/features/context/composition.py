"""A property of peptides, predicted from what they are made of, by models that never saw them.

Beyond the termini no term sees their order, by which real sequences could be told from decoys.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.rescoring.features.context.fitting import N_FOLDS, composition_folds, spread
from batchbrew.stats.segments import as_bytes

_LETTERS = 26
_MODIFIED = r"[A-Za-z]?(?:\[[^\]]*\]|\((?:[^()]|\([^)]*\))*\)|[+-][\d.]+|[*#@^$~])"
_MOST_MODIFICATIONS = 10
_BLOCK_ROWS = 16_384
_WEIGHT_STEP = 2.0**-12
_USUAL_LENGTH = 12
_RIDGE = 2.0
_ROBUST_ROUNDS = 3
_LARGE = 10  # a term this large is hardly shrunk


@dataclass(frozen=True)
class CompositionModel:
    modifications: tuple[str, ...]
    weights: np.ndarray
    """Terms × folds."""

    @classmethod
    def fit(cls, peptides: pl.DataFrame, values: np.ndarray) -> "CompositionModel":
        """A robust ridge regression for each fold. `values` should have a spread near 1."""
        found = peptides["peptidoform"].str.extract_all(_MODIFIED).explode().drop_nulls()
        common = found.alias("text").value_counts().sort("count", "text", descending=True)
        modifications = tuple(common["text"].head(_MOST_MODIFICATIONS))
        counts, lengths, first, last = _ingredients(peptides, modifications)
        ends = np.eye(_LETTERS)
        design = np.column_stack(
            [counts, counts * _USUAL_LENGTH / lengths[:, None], ends[first], ends[last],
             _LARGE * np.log(lengths), np.full(len(lengths), _LARGE)]
        )  # fmt: skip
        ridge, trust = _RIDGE * np.eye(design.shape[1]), np.ones(len(values))
        for _ in range(_ROBUST_ROUNDS):
            weighted = design.T * trust
            residuals = values - design @ np.linalg.solve(
                weighted @ design + ridge, weighted @ values
            )
            trust = 1 / (1 + (residuals / (2 * spread(residuals) or 1)) ** 2)
        weighted, folds = design.T * trust, composition_folds(peptides)
        gram, moments = weighted @ design + ridge, weighted @ values
        weights = [
            np.linalg.solve(
                gram - weighted[:, own] @ design[own], moments - weighted[:, own] @ values[own]
            )
            for own in (folds == fold for fold in range(N_FOLDS))
        ]
        # On this grid sums of counts are exact, so none depends on how BLAS orders them.
        return cls(modifications, np.round(np.transpose(weights) / _WEIGHT_STEP) * _WEIGHT_STEP)

    def predict(self, peptides: pl.DataFrame) -> np.ndarray:
        blocks = peptides["peptide", "peptidoform", "fold"].iter_slices(_BLOCK_ROWS)
        return np.concatenate([[], *map(self._predict, blocks)])

    def _predict(self, peptides: pl.DataFrame) -> np.ndarray:
        counts, lengths, first, last = _ingredients(peptides, self.modifications)
        own, n = (np.arange(peptides.height), composition_folds(peptides)), counts.shape[1]
        by_count, by_share, by_first, by_last, (by_length, constant) = np.split(
            self.weights, np.cumsum([n, n, _LETTERS, _LETTERS])
        )
        return (
            (counts @ by_count)[own]
            + (counts @ by_share)[own] * _USUAL_LENGTH / lengths
            + by_first[first, own[1]]
            + by_last[last, own[1]]
            + _LARGE * (by_length[own[1]] * np.log(lengths) + constant[own[1]])
        )


def _ingredients(peptides: pl.DataFrame, modifications: tuple[str, ...]) -> tuple[np.ndarray, ...]:
    """Counts of residues and of modifications, the lengths, and the first and last residues."""
    data, starts, lengths = as_bytes(peptides["peptide"])
    letters, width = (data - ord("A")) % _LETTERS, _LETTERS + len(modifications)
    cells = np.repeat(np.arange(len(starts)) * width, lengths) + letters
    counts = np.bincount(cells, minlength=len(starts) * width).reshape(-1, width).astype(float)
    if modifications:
        forms = pl.col("peptidoform").str
        found = peptides.select(
            forms.count_matches(text, literal=True).alias(text) for text in modifications
        )
        counts[:, _LETTERS:] = found.to_numpy()
    return counts, lengths, letters[starts], letters[starts + lengths - 1]
