"""A property of peptides, predicted from what they are made of, by models that never saw them.

Apart from the termini, the order of residues is ignored: it could tell real sequences from decoys.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.rescoring.features.context.fitting import N_FOLDS, composition_folds, spread
from batchbrew.stats.segments import as_bytes

_LETTERS = 26
_LETTER_OF_BYTE = (np.arange(256, dtype=np.uint8) - ord("A")) % _LETTERS
_MODIFIED = r"[A-Za-z]?(?:\[[^\]]*\]|\((?:[^()]|\([^)]*\))*\)|[+-][\d.]+|[*#@^$~])"
_MOST_MODIFICATIONS = 10
_BLOCK_ROWS = 16_384
_WEIGHT_STEP = 2.0**-12
_USUAL_LENGTH = 12
_RIDGE = 2.0
_ROBUST_ROUNDS = 3
_LARGE = 10  # scales up the terms that the ridge should hardly shrink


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
        design = _design(peptides, modifications)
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
        # On this grid sums of counts are exact, so none depends on the order of its terms.
        return cls(modifications, np.round(np.transpose(weights) / _WEIGHT_STEP) * _WEIGHT_STEP)

    def predict(self, peptides: pl.DataFrame) -> np.ndarray:
        blocks = peptides["peptide", "peptidoform", "fold"].iter_slices(_BLOCK_ROWS)
        return np.concatenate([[], *map(self._predict, blocks)])

    def _predict(self, peptides: pl.DataFrame) -> np.ndarray:
        """Adds up the weights of each peptide's letters, which is quicker than counting them."""
        letters, starts, lengths = _letters(peptides)
        folds, n = composition_folds(peptides), _LETTERS + len(self.modifications)
        by_count, by_share, by_first, by_last, (by_length, constant) = np.split(
            self.weights, np.cumsum([n, n, _LETTERS, _LETTERS])
        )
        places = letters * np.intp(N_FOLDS) + np.repeat(folds, lengths)
        rows, counts = _modification_counts(peptides, self.modifications)

        def summed(weights: np.ndarray) -> np.ndarray:
            sums = np.add.reduceat(weights.take(places), starts)
            sums[rows] += (counts * weights[_LETTERS:].T[folds[rows]]).sum(axis=1)
            return sums

        return (
            summed(by_count)
            + summed(by_share) * _USUAL_LENGTH / lengths
            + by_first[letters[starts], folds]
            + by_last[letters[starts + lengths - 1], folds]
            + _LARGE * (by_length[folds] * np.log(lengths) + constant[folds])
        )


def _design(peptides: pl.DataFrame, modifications: tuple[str, ...]) -> np.ndarray:
    """Peptides × terms: counts and shares of residues and modifications, the ends, the length."""
    letters, starts, lengths = _letters(peptides)
    width = _LETTERS + len(modifications)
    cells = np.repeat(np.arange(len(starts)) * width, lengths) + letters
    counts = np.bincount(cells, minlength=len(starts) * width).reshape(-1, width).astype(float)
    rows, modified = _modification_counts(peptides, modifications)
    counts[rows, _LETTERS:] = modified
    first, last = np.eye(_LETTERS)[letters[[starts, starts + lengths - 1]]]
    shares = counts * _USUAL_LENGTH / lengths[:, None]
    constant = np.full(len(lengths), _LARGE)
    return np.column_stack([counts, shares, first, last, _LARGE * np.log(lengths), constant])


def _letters(peptides: pl.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All residues end to end as numbers, with each peptide's start and length."""
    data, starts, lengths = as_bytes(peptides["peptide"])
    return _LETTER_OF_BYTE.take(data), starts, lengths


def _modification_counts(
    peptides: pl.DataFrame, modifications: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are modified, and those rows × modifications."""
    written, bare = (peptides[name].str.len_bytes() for name in ("peptidoform", "peptide"))
    rows = np.flatnonzero(written != bare)
    forms = peptides["peptidoform"].gather(rows).str
    counts = [forms.count_matches(text, literal=True).to_numpy() for text in modifications]
    return rows, np.reshape(counts, (len(modifications), len(rows))).T
