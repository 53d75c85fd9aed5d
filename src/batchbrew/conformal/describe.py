"""One row per spectrum: its top candidate, its variables and, where known, how its truth fares."""

from collections.abc import Collection
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from batchbrew.conformal.lists import Block, Lists, row_counts
from batchbrew.conformal.scorer import Scorer
from batchbrew.formats.molecules import structures
from batchbrew.formats.molecules.candidates import variable_column
from batchbrew.stats.hashing import combine, hash_text, seeded


class Described:
    def __init__(self, lists: Lists, scorer: Scorer, variables: Collection[str]) -> None:
        self.lists, self._scorer = lists, scorer
        self.blocks = [(block, scorer.probabilities(lists, block)) for block in lists.blocks()]
        self.top_cells, self.confidence = np.empty(len(lists.keys), int), np.empty(len(lists.keys))
        for block, probabilities in self.blocks:
            top, self.confidence[block.rows] = self._top_columns(block, probabilities)
            self.top_cells[block.rows] = block.starts + top
        top_correct = np.zeros(len(lists.keys), bool)
        owners = lists.correct_spectra
        top_correct[owners[self.top_cells[owners] == lists.correct_cells]] = True
        columns = {
            "key": lists.keys,
            "has_truth": lists.has_truth,
            "top_correct": top_correct,
            variable_column("confidence"): self.confidence,
            variable_column("n_candidates"): lists.lengths.astype(float),
        }
        self.spectra = pl.DataFrame(columns)
        if lists.table is not None:
            given = lists.table.select(pl.selectors.starts_with(variable_column("")))
            added = [column.gather(self.top_cells) for column in given]
            if "similarity" in variables:
                added.append(_similarities(lists.table["smiles"], lists))
            self.spectra = self.spectra.with_columns(added)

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
        if self._scorer.weights is None:
            return self.lists.evidence[0]
        flat = np.empty(len(self.lists.evidence[0]))
        for block, probabilities in self.blocks:
            flat[block.cells] = probabilities.ravel()
        return flat

    def true_scores(self) -> np.ndarray:
        scores, keys = np.empty(len(self.lists.keys)), self.lists.keys
        for block, probabilities in self.blocks:
            truth = self.true_probability[block.rows]
            scores[block.rows] = self._scorer.scores_of(probabilities, truth, keys[block.rows])
        return scores

    def _top_columns(
        self, block: Block, probabilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """And their probabilities. A hash decides ties, because the truth is often listed first."""
        top = probabilities.argmax(axis=1)
        highest = probabilities.take(np.arange(0, probabilities.size, block.width) + top)
        is_top = probabilities == highest[:, None]
        if np.count_nonzero(is_top) > len(top):
            rows, columns = np.nonzero(is_top)
            spectra = block.spectra[rows]
            candidates = self.lists.candidate_keys(block.starts[rows] + columns, spectra)
            pairs, draws = (
                combine(self.lists.keys[spectra], candidates),
                np.zeros_like(is_top, "u8"),
            )
            draws[rows, columns] = seeded(pairs, self._scorer.seed, "top") | 1
            top = draws.argmax(axis=1)
        return top, highest

    def rank_truths(self) -> np.ndarray:
        """The rank of each true candidate, at the end of its ties. 0 if it is not listed."""
        ranks = np.zeros(len(self.lists.keys), int)
        for block, probabilities in self.blocks:
            ranks[block.rows] = row_counts(probabilities >= self.true_probability[block.rows, None])
        return ranks


def molecule_keys(lists: Lists, ids_are_positions: bool) -> np.ndarray:
    """Equal for the spectra of one true molecule. Where that is not known, each is its own."""
    molecules = lists.keys.copy()
    if lists.table is None:
        return molecules
    if not ids_are_positions:
        owners = lists.correct_spectra
        molecules[owners] = np.iinfo(np.uint64).max
        np.minimum.at(molecules, owners, lists.candidate_keys(lists.correct_cells, owners))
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
