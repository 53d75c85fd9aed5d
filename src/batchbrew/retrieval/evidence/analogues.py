"""Does a candidate resemble the library molecules whose spectra resemble the query?

Kernel ridge regression writes the query as a blend of library spectra, and the same blend of their
molecules is compared with the candidate (input-output kernel regression, Brouard et al. 2016).
A candidate that resembles much of the library would do well with any query, so its result is
measured against those that library spectra of about its mass give it. Molecules of the query's own
mass take no part: they are the library search's evidence, and may be the query's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import inv
from scipy.sparse import csr_array

from batchbrew.retrieval.evidence.compiled import compiled, mix
from batchbrew.retrieval.evidence.graphs import Graphs, atom_kinds, graph_at, walk
from batchbrew.retrieval.evidence.peaks import Spectrum

_BIN_WIDTH, _HIGHEST_MZ = 0.007, 2000
_N_BINS = 3 * (int(_HIGHEST_MZ / _BIN_WIDTH) + 2)
_LOSS_WEIGHT = 0.7
_PEAKS_FOR_GAPS, _GAPS = 20, (10, 120)
_PLACES_PER_KIND = 1 << 15
# Of the four kinds of atom; of near pairs; of bonds; of pairs two or three bonds apart.
_KIND_WEIGHTS = np.array([1, 1, 1, 0.8, 0.6, 1, 0.6])
_N_PLACES = len(_KIND_WEIGHTS) * _PLACES_PER_KIND
_COMMONEST = 0.2
_RIDGE = 0.7
_OWN_MASS = 1.6  # Da around the nominal mass, wide enough for a proton more or less
_N_CONTROLS, _FEWEST_CONTROLS = 100, 20
_LEAST_SPREAD = 1e-3
_CANDIDATES_AT_ONCE = 500


@dataclass(frozen=True)
class Analogues:
    """The library's molecules of one polarity, once for each adduct."""

    masses: np.ndarray
    precursors: np.ndarray
    spectra: Any
    substructures: Any
    inverse: np.ndarray
    """The inverse of the spectra's kernel matrix, with the ridge added."""

    @classmethod
    def fit(cls, graphs: Graphs, masses: np.ndarray, spectra: Sequence[Spectrum]) -> "Analogues":
        vectors, counts = _spectrum_vectors(spectra), _substructure_counts(graphs)
        kernel = (vectors @ vectors.T).toarray() + 1  # the constant is the intercept
        kernel[np.diag_indices_from(kernel)] += _RIDGE
        inverse = inv(kernel, overwrite_a=True, assume_a="pos").astype(np.float32)
        precursors = np.array([spectrum.precursor_mz for spectrum in spectra])
        return cls(masses, precursors, vectors, counts, inverse)

    def blends(self, spectra: Sequence[Spectrum]) -> np.ndarray:
        """Queries × library spectra: the coefficients that write each query as a blend."""
        kernel = (_spectrum_vectors(spectra) @ self._spectra_by_bin).toarray() + 1
        # In 64 bits, since the rounding depends on how many queries are taken together.
        blocks = np.array_split(self.inverse, len(self.inverse) // 512 + 1)
        return np.hstack([kernel @ block.T.astype(float) for block in blocks])

    def resemblance(self, blends: np.ndarray, graphs: Graphs, mass: int, mz: int) -> np.ndarray:
        """Queries × candidates, as z-scores among the controls.

        The controls are the library spectra nearest to this nominal mass, each taken as a query.
        """
        is_own = (abs(self.masses - mass) <= _OWN_MASS) | (abs(self.precursors - mz) <= _OWN_MASS)
        own, others = np.flatnonzero(is_own), np.flatnonzero(~is_own)
        if len(others) < _FEWEST_CONTROLS:
            return np.zeros((len(blends), len(graphs.starts) - 1))
        controls = others[np.argsort(abs(self.masses[others] - mass), kind="stable")[:_N_CONTROLS]]
        # Leave out the molecules of this mass, and each control from its own blend. For a ridge
        # regression that has a closed form, so nothing is fitted again.
        blends, own_rows = (
            np.vstack([blends, self.inverse[controls]]),
            self.inverse[own].astype(float),
        )
        blends -= np.linalg.solve(own_rows[:, own].T, blends[:, own].T).T @ own_rows
        of_controls, diagonal = blends[-len(controls) :], (np.arange(len(controls)), controls)
        of_controls /= -of_controls[diagonal][:, None]
        of_controls[diagonal] = 0
        candidates = self._weighted(_substructure_counts(graphs))
        firsts = range(0, candidates.shape[0], _CANDIDATES_AT_ONCE)
        parts = (candidates[n : n + _CANDIDATES_AT_ONCE] @ self._molecules_by_place for n in firsts)
        scores = np.hstack([blends @ similarities.toarray().T for similarities in parts])
        scores, usual = scores[: -len(controls)], scores[-len(controls) :]
        return (scores - usual.mean(axis=0)) / np.maximum(usual.std(axis=0), _LEAST_SPREAD)

    @cached_property
    def _spectra_by_bin(self) -> Any:
        return self.spectra.T.tocsr()

    @cached_property
    def _molecules_by_place(self) -> Any:
        return self._weighted(self.substructures).T.tocsr()

    @cached_property
    def _place_weights(self) -> np.ndarray:
        """Rare substructures count more. The commonest would take most of the time, for little."""
        holders = np.bincount(self.substructures.indices, minlength=_N_PLACES)
        rarity = np.log((len(self.masses) + 1) / (holders + 1)) + 0.1
        is_used = holders <= max(_COMMONEST * len(self.masses), _N_CONTROLS)
        return np.repeat(_KIND_WEIGHTS, _PLACES_PER_KIND) * rarity**0.7 * is_used

    def _weighted(self, counts: Any) -> Any:
        values = counts.data.astype(float) ** 0.25 * self._place_weights[counts.indices]
        weighted = csr_array((values, counts.indices, counts.indptr), counts.shape, copy=True)
        weighted.eliminate_zeros()
        return _of_length_one(weighted)

    def arrays(self) -> dict[str, np.ndarray]:
        sparse = {"spectra": self.spectra, "substructures": self.substructures}
        parts = ("data", "indices", "indptr")
        return {"masses": self.masses, "precursors": self.precursors, "inverse": self.inverse} | {
            f"{name}_{part}": getattr(matrix, part)
            for name, matrix in sparse.items()
            for part in parts
        }

    @classmethod
    def of_arrays(cls, **arrays: np.ndarray) -> "Analogues":
        def sparse(name: str, width: int) -> Any:
            parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
            return csr_array(parts, (len(arrays["masses"]), width))

        spectra, counts = sparse("spectra", _N_BINS), sparse("substructures", _N_PLACES)
        return cls(arrays["masses"], arrays["precursors"], spectra, counts, arrays["inverse"])


def _spectrum_vectors(spectra: Sequence[Spectrum]) -> Any:
    """Peaks, their distances from the precursor, and the gaps between the strongest."""
    rows, columns, values = [], [], []
    for number, spectrum in enumerate(spectra):
        mzs, roots = spectrum.fragment_peaks()
        heights = np.sqrt(roots / roots.sum())
        gaps = mzs[:_PEAKS_FOR_GAPS, None] - mzs[:_PEAKS_FOR_GAPS]
        is_gap = (gaps > _GAPS[0]) & (gaps < _GAPS[1])
        gap_heights = np.outer(heights[:_PEAKS_FOR_GAPS], heights[:_PEAKS_FOR_GAPS])[is_gap]
        masses = np.concatenate([mzs, abs(spectrum.precursor_mz - mzs), gaps[is_gap]])
        rows.append(
            np.full(len(masses), 3 * number)
            + np.repeat(range(3), [len(mzs)] * 2 + [len(gap_heights)])
        )
        columns.append(np.minimum(masses, _HIGHEST_MZ) / _BIN_WIDTH)
        values.append(np.concatenate([heights, _LOSS_WEIGHT * heights, gap_heights]))
    owners, kinds = np.divmod(np.concatenate(rows), 3)
    bins, within = np.divmod(np.concatenate(columns), 1)
    # A mass is shared by two bins, so that near ones match wherever the edges fall.
    shares = np.concatenate([np.cos(within * np.pi / 2), np.sin(within * np.pi / 2)])
    places = 3 * np.append(bins, bins + 1).astype(np.int32) + np.tile(kinds, 2)
    cells = np.tile(owners, 2).astype(np.int32), places.astype(np.int32)
    matrix = csr_array(
        (np.tile(np.concatenate(values), 2) * shares, cells), (len(spectra), _N_BINS)
    )
    return _of_length_one(matrix)


def _of_length_one(matrix: Any) -> Any:
    owners = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    matrix.data /= np.maximum(np.sqrt(np.bincount(owners, matrix.data**2)), 1e-12)[owners]
    return matrix


def _substructure_counts(graphs: Graphs) -> Any:
    places, starts = _substructures(graphs)
    shape = len(starts) - 1, _N_PLACES
    counts = csr_array((np.ones(len(places), np.int16), places, starts), shape)
    counts.sum_duplicates()
    return counts


@compiled
def _substructures(graphs: Graphs) -> tuple[np.ndarray, np.ndarray]:
    """A hashed column for each atom and near pair of atoms, and where each molecule's start."""
    places, starts = [np.int32(0) for _ in range(0)], np.zeros(len(graphs.starts), np.int32)
    for number in range(len(starts) - 1):
        graph = graph_at(graphs, number)
        n_atoms = len(graph.elements)
        kinds = atom_kinds(graph) if n_atoms else np.zeros((4, 0), np.int64)
        distances = np.zeros(n_atoms, np.int64)
        for atom in range(n_atoms):
            for kind in range(4):
                places.append(_place(kind, kinds[kind, atom]))
            order, arrivals = walk(graph, atom)
            distances[atom] = 0
            for other in order[1:]:
                distance = distances[other] = distances[graph.sources[arrivals[other]]] + 1
                if distance > 4:
                    break
                if other < atom:
                    places.append(_place(4, mix(kinds[0, atom] + kinds[0, other], distance)))
                    if distance <= 3:
                        pair = mix(kinds[1, atom] + kinds[1, other], distance)
                        places.append(_place(5 if distance == 1 else 6, pair))
        starts[number + 1] = len(places)
    return np.array(places), starts


@compiled
def _place(kind: int, key: int) -> np.int32:
    return np.int32(kind * _PLACES_PER_KIND + (key & _PLACES_PER_KIND - 1))
