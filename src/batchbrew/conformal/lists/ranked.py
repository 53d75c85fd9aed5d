"""Lists with probabilities: each one's top candidate, and the rank of its truth."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from batchbrew.conformal.lists.form import Block, Lists, row_counts
from batchbrew.formats.molecules import structures
from batchbrew.formats.molecules.candidates import variable_column
from batchbrew.stats.hashing import combine, seeded
from batchbrew.stats.linear import weighted_sum


@dataclass(frozen=True)
class Ranker:
    weights: tuple[float, ...] | None
    """Of each evidence column in the softmax. None if the input is probabilities."""
    seed: int

    def sign(self, stated: int) -> int:
        """-1 if low values of the first evidence are better: as fitted, or else as `stated`."""
        return (int(np.sign(self.weights[0])) or stated) if self.weights else stated

    def probabilities(self, lists: Lists, block: Block) -> np.ndarray:
        matrices = [block.matrix(values) for values in lists.evidence]
        if self.weights is None:
            return matrices[0].astype(float, copy=False)
        logits = weighted_sum(matrices, self.weights)
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits, out=logits)
        return odds / np.sort(odds).sum(axis=1, keepdims=True)  # sorted, so row order cannot matter


class Ranked:
    def __init__(self, lists: Lists, ranker: Ranker) -> None:
        self.lists, self.ranker, self.blocks = lists, ranker, list(lists.blocks())
        self.top_cells, self.confidence = np.empty(len(lists.keys), int), np.empty(len(lists.keys))
        for block in self.blocks:
            block.probabilities = ranker.probabilities(lists, block)
            top, self.confidence[block.rows] = self._top_columns(block)
            self.top_cells[block.rows] = block.starts + top
        self.top_correct, owners = np.zeros(len(lists.keys), bool), lists.correct_spectra
        self.top_correct[owners[self.top_cells[owners] == lists.correct_cells]] = True

    def spectra(self, condition_on: Collection[str]) -> pl.DataFrame:
        """One row per list, with its variables."""
        lists = self.lists
        columns = {
            "key": lists.keys,
            "top_correct": self.top_correct,
            variable_column("confidence"): self.confidence,
            variable_column("n_candidates"): lists.lengths.astype(float),
        }
        given = [name for name in lists.table.columns if name.startswith(variable_column(""))]
        added = lists.columns_at(self.top_cells, *given).get_columns()
        if "similarity" in condition_on:
            added.append(_similarities(lists.table["smiles"], lists))
        return pl.DataFrame(columns).with_columns(added)

    def per_list(self, compute: Callable[[Block], np.ndarray], dtype: type = float) -> np.ndarray:
        values: np.ndarray = np.empty(len(self.lists.keys), dtype)
        for block in self.blocks:
            values[block.rows] = compute(block)
        return values

    def count_from(self, least: np.ndarray) -> np.ndarray:
        """How many candidates of each list have at least its given probability."""
        return self.per_list(lambda b: row_counts(b.probabilities >= least[b.rows, None]), int)

    def true_ranks(self) -> np.ndarray:
        """The rank of each true candidate, at the end of its ties. 0 if it is not listed."""
        return self.count_from(self.true_probability)

    @cached_property
    def true_probability(self) -> np.ndarray:
        """NaN where no truth is listed. Any correct candidate covers, so the best one counts."""
        lists = self.lists
        best = np.full(len(lists.keys), np.nan)
        np.fmax.at(best, lists.correct_spectra, self.probabilities_at(lists.correct_cells))
        return best

    def probabilities_at(self, cells: np.ndarray) -> np.ndarray:
        return self._flat[cells].astype(float, copy=False)

    @cached_property
    def _flat(self) -> np.ndarray:
        if self.ranker.weights is None:
            return self.lists.evidence[0]
        flat = np.empty(len(self.lists.evidence[0]))
        for block in self.blocks:
            flat[block.cells] = block.probabilities.ravel()
        return flat

    def _top_columns(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each list's top column and its probability.

        A hash decides ties, because the truth is often listed first.
        """
        probabilities = block.probabilities
        top = probabilities.argmax(axis=1)
        highest = probabilities.take(np.arange(0, probabilities.size, block.width) + top)
        is_top = probabilities == highest[:, None]
        if np.count_nonzero(is_top) > len(top):
            rows, columns = np.nonzero(is_top)
            candidates = self.lists.candidate_keys(
                block.starts[rows] + columns, block.spectra[rows]
            )
            pairs, draws = combine(block.keys[rows], candidates), np.zeros_like(is_top, "u8")
            draws[rows, columns] = seeded(pairs, self.ranker.seed, "top") | 1
            top = draws.argmax(axis=1)
        return top, highest


def _similarities(smiles: pl.Series, lists: Lists) -> pl.Series:
    """For each list, the mean Tanimoto similarity between its candidates."""
    bounds = zip(lists.starts.tolist(), lists.lengths.tolist(), strict=True)
    text = smiles.fill_null("").to_list()
    values = [_mean_similarity(tuple(sorted(text[start : start + n]))) for start, n in bounds]
    return pl.Series(variable_column("similarity"), values, pl.Float64)


@lru_cache(maxsize=4096)
def _mean_similarity(smiles: tuple[str, ...]) -> float:
    fingerprints = [bits for text in smiles if (bits := _fingerprint(text)) is not None]
    if len(fingerprints) < 2:
        return 1.0
    return float(structures.tanimoto(fingerprints)[np.triu_indices(len(fingerprints), 1)].mean())


@lru_cache(maxsize=200_000)
def _fingerprint(smiles: str) -> np.ndarray | None:
    molecule = structures.parse_smiles(smiles)
    return None if molecule is None else structures.fingerprint_bits(molecule)
