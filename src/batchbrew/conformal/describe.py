"""One row per spectrum: its top candidate, its variables and, where known, how its truth fares."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np
import polars as pl

from batchbrew.conformal.lists import Block, Lists
from batchbrew.conformal.scorer import Scorer
from batchbrew.formats import structures
from batchbrew.formats.candidates import variable_column
from batchbrew.stats.hashing import combine, hash_text, seeded


class Described:
    def __init__(
        self, lists: Lists, scorer: Scorer, variables: Collection[str], with_scores: bool = False
    ) -> None:
        self.lists = lists
        n_lists = len(lists.keys)
        self.blocks = [(block, scorer.probabilities(lists, block)) for block in lists.blocks()]
        self.top_cells = np.zeros(n_lists, int)
        self.confidence, true_scores = np.empty((2, n_lists))
        self.true_probability = np.full(n_lists, np.nan)
        owners = lists.spectra_of(lists.correct_cells)
        one_each = np.zeros(n_lists, int) - 1
        one_each[owners] = lists.correct_cells
        is_correct = None
        if len(owners) > np.count_nonzero(one_each >= 0):
            is_correct = np.zeros(len(lists.evidence[0]), bool)
            is_correct[lists.correct_cells] = True
        for block, probabilities in self.blocks:
            rows, spectra = np.arange(len(block.spectra)), block.spectra
            top = self._top_columns(block, probabilities, scorer.seed)
            self.top_cells[spectra] = block.starts + top
            self.confidence[spectra] = probabilities[rows, top]
            truth = self.true_probability[spectra]
            if len(owners):
                if is_correct is None:
                    best = probabilities[rows, np.maximum(one_each[spectra] - block.starts, 0)]
                else:  # a set covers if it holds any correct candidate, so the best one counts
                    best = probabilities.max(axis=1, where=block.matrix(is_correct), initial=0)
                truth = self.true_probability[spectra] = np.where(
                    one_each[spectra] >= 0, best, np.nan
                )
            if with_scores:
                true_scores[spectra] = scorer.scores_of(probabilities, truth, lists.keys[spectra])
        columns = {
            "key": lists.keys,
            "has_truth": lists.has_truth,
            "top_correct": self.top_cells == one_each
            if is_correct is None
            else is_correct[self.top_cells],
            variable_column("confidence"): self.confidence,
            variable_column("n_candidates"): lists.lengths.astype(float),
        }
        self.spectra = pl.DataFrame(columns | ({"score": true_scores} if with_scores else {}))
        if lists.table is not None:
            given = lists.table.select(pl.selectors.starts_with(variable_column("")))
            self.spectra = self.spectra.with_columns(
                column.gather(self.top_cells) for column in given
            )
            if "similarity" in variables:
                self.spectra = self.spectra.with_columns(
                    _similarities(lists.table["smiles"], lists)
                )

    def _top_columns(self, block: Block, probabilities: np.ndarray, seed: int) -> np.ndarray:
        """Among tied candidates a hash chooses, because the truth is often listed first."""
        top = probabilities.argmax(axis=1)
        is_top = probabilities == probabilities[np.arange(len(top)), top][:, None]
        if np.count_nonzero(is_top) > len(top):
            rows, columns = np.nonzero(is_top)
            candidates = self.lists.candidate_keys(block.starts[rows] + columns)
            draws = np.zeros(is_top.shape, np.uint64)
            draws[rows, columns] = (
                seeded(combine(self.lists.keys[block.spectra[rows]], candidates), seed, "top") | 1
            )
            top = draws.argmax(axis=1)
        return top

    def rank_truths(self) -> np.ndarray:
        """The rank of each true candidate, at the end of its ties. 0 if it is not listed."""
        ranks = np.zeros(len(self.lists.keys), int)
        for block, probabilities in self.blocks:
            truth = self.true_probability[block.spectra, None]
            ranks[block.spectra] = np.count_nonzero(probabilities >= truth, axis=1)
        return ranks


def molecule_keys(lists: Lists, ids_are_positions: bool) -> np.ndarray:
    """Equal for the spectra of one true molecule. Where that is not known, each is its own."""
    molecules = lists.keys.copy()
    if lists.table is None:
        return molecules
    if not ids_are_positions:
        owners = lists.spectra_of(lists.correct_cells)
        molecules[owners] = np.iinfo(np.uint64).max
        np.minimum.at(molecules, owners, lists.candidate_keys(lists.correct_cells))
    if "molecule" in lists.table.columns:
        names = lists.table["molecule"]
        keys = np.where(names.is_null().to_numpy(), 0, hash_text(names))
        named = np.maximum.reduceat(keys, lists.starts)
        molecules = np.where(named > 0, named, molecules)
    return molecules


def _similarities(smiles: pl.Series, lists: Lists) -> pl.Series:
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
