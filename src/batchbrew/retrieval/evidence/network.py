"""Binned peaks to a fingerprint, by an ensemble of perceptrons (Rakhshaninejad et al. 2026)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.formats.molecules.structures import FINGERPRINT_BITS
from batchbrew.retrieval.structures.description import unpacked

_BINS_PER_DALTON = 10
N_BINS = 1005 * _BINS_PER_DALTON
_HIDDEN_UNITS = 512


@dataclass(repr=False)
class Network:
    """An ensemble, stored as one wide network with its members' hidden units side by side."""

    bins: np.ndarray
    """The bins that training saw."""
    bits: np.ndarray
    """The fingerprint bits that training saw."""
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray

    def cosines(self, peaks: Any, fingerprints: Sequence[bytes]) -> np.ndarray:
        """Spectra × candidates. `peaks` are rows of `binned(...)[:, bins]`."""
        hidden = np.maximum(peaks @ self.hidden_weights + self.hidden_bias, 0)
        predicted = np.zeros((len(hidden), FINGERPRINT_BITS), np.float32)
        predicted[:, self.bits] = np.maximum(hidden @ self.output_weights + self.output_bias, 0)
        predicted /= np.maximum(np.linalg.norm(predicted, axis=1, keepdims=True), 1e-12)
        bits, owners = unpacked(fingerprints, np.uint16)
        sizes = np.bincount(owners)
        shared = np.add.reduceat(predicted[:, bits], np.cumsum(sizes) - sizes, axis=1)
        return shared / np.sqrt(sizes)


def binned(spectra: pl.DataFrame) -> Any:
    """A sparse matrix of square-root intensities in bins of 0.1 Da, with rows of length 1."""
    from scipy.sparse import csr_array

    peaks = spectra.select("mzs", "intensities").with_row_index("row").explode("mzs", "intensities")
    peaks = peaks.filter(pl.col("mzs") * _BINS_PER_DALTON < N_BINS, pl.col("intensities") > 0)
    cells = (
        peaks["row"].to_numpy().astype(np.int32),
        (peaks["mzs"].to_numpy() * _BINS_PER_DALTON).astype(np.int32),
    )
    matrix = csr_array((peaks["intensities"].to_numpy(), cells), (spectra.height, N_BINS))
    matrix.data = np.sqrt(matrix.data / np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr)))
    return matrix.astype(np.float32)


def fit_member(peaks: Any, fingerprints: Any, epochs: int, seed: int) -> list[np.ndarray]:
    """Least squares on fingerprints of equal length, which is what a cosine rewards."""
    from sklearn.neural_network import MLPRegressor

    network = MLPRegressor(
        hidden_layer_sizes=(_HIDDEN_UNITS,),
        batch_size=min(256, peaks.shape[0]),
        learning_rate_init=0.003,
        random_state=np.random.RandomState(seed % 2**32),
    )
    targets = fingerprints.toarray()
    for _ in range(epochs):
        network.partial_fit(peaks, targets)
    return [network.coefs_[0], network.intercepts_[0], network.coefs_[1], network.intercepts_[1]]


def joined(members: Sequence[Sequence[np.ndarray]], bins: np.ndarray, bits: np.ndarray) -> Network:
    hidden, hidden_bias, output, output_bias = zip(*members, strict=True)
    return Network(
        bins,
        bits,
        np.hstack(hidden),
        np.hstack(hidden_bias),
        np.vstack(output),
        np.sum(output_bias, axis=0),
    )
