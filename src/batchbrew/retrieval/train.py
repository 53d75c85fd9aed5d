"""`train`: annotated spectra to a model that ranks candidates."""

from typing import Any, Unpack

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.job import JobOptions
from batchbrew.engine.store import Store
from batchbrew.errors import require
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.tables.frames import Files, Frame
from batchbrew.retrieval.evidence import network
from batchbrew.retrieval.evidence.model import FILES, FingerprintModel
from batchbrew.retrieval.job import Input, Work, only_fold, opened
from batchbrew.retrieval.learning import learn
from batchbrew.retrieval.spectra.annotated import gathered, with_peaks, with_structures
from batchbrew.retrieval.spectra.ions import known_ions
from batchbrew.retrieval.structures.description import fingerprint_matrix

_FRAGMENT_PPM = 15


def train(
    spectra: Files | Frame,
    *,
    members: int = 2,
    epochs: int = 20,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> FingerprintModel:
    """Learn from annotated spectra, or from their `train` fold, how to rank candidates.

    `members` networks predict fingerprints. They remember their training molecules, which the rest
    of a model does not, so one with `members=0` can be calibrated on its own library.
    """
    require(members >= 0 and epochs >= 1, "`members` must be at least 0, and `epochs` at least 1.")
    with opened([given := Input.of(spectra)], FILES, cache_dir, options) as work:
        rows = work.require_any(work.read(given), "No spectrum can be used.")
        if rows.select(pl.col("fold").count()).collect("Folds")["fold"].sum():
            rows = only_fold(rows, "train")
        rows = work.require_any(work.apply("Checking", with_structures(work, rows), with_peaks))
        ions = known_ions(work, rows.filter(pl.col("precursor_mz") > 0), None)
        model = learn(work, ions.filter(pl.col("fits")), _FRAGMENT_PPM, seed)
        molecules = (
            rows.select(pl.col("truth").unique()).collect("Counting")["truth"].unique().sort()
        )
        if members:
            model.network = _network(work, rows, members, epochs, seed)
            model.molecules = np.array(molecules.to_list())
        summary = {"job": "train", "n_spectra": rows.rows, "n_molecules": len(molecules)}
        summary |= {"members": members, "epochs": epochs, "seed": seed}
        work.finish({}, summary, model.encode() if work.job.output else {})
    return model


def _network(work: Work, spectra: Dataset, members: int, epochs: int, seed: int) -> network.Network:
    table, structures = gathered(work, spectra)
    table = table.join(structures.select("smiles", "bits"), on="smiles", maintain_order="left")
    peaks, fingerprints = network.binned(table), fingerprint_matrix(table["bits"])
    bins, bits = np.unique(peaks.indices), np.unique(fingerprints.indices)
    require(len(bins), "No spectrum has a peak below m/z 1005 for the network. Give `members=0`.")
    sizes = np.diff(fingerprints.indptr)
    fingerprints.data *= np.repeat(np.sqrt(sizes.mean() / sizes), sizes)
    shared = {"peaks": peaks[:, bins], "fingerprints": fingerprints[:, bits], "epochs": epochs}
    fitted = work.engine.map("Training", _fit_member, range(seed, seed + members), **shared)
    return network.joined(fitted, bins, bits)


def _fit_member(
    seed: int, store: Store, peaks: Any, fingerprints: Any, epochs: int
) -> list[np.ndarray]:
    return network.fit_member(peaks, fingerprints, epochs, seed)
