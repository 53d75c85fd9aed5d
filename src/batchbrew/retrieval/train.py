"""`train`: annotated spectra to a fingerprint model."""

from typing import Any, Unpack

import numpy as np
import polars as pl

from batchbrew.engine.job import JobOptions
from batchbrew.engine.store import Store
from batchbrew.errors import require
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.tables.frames import Files, Frame
from batchbrew.retrieval.evidence import network
from batchbrew.retrieval.evidence.network import FingerprintModel
from batchbrew.retrieval.job import Input, only_fold, opened
from batchbrew.retrieval.spectra.annotated import gathered, with_peaks, with_structures
from batchbrew.retrieval.structures.description import fingerprint_matrix


def train(
    spectra: Files | Frame,
    *,
    members: int = 2,
    epochs: int = 20,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> FingerprintModel:
    """Learn to predict fingerprints from annotated spectra: the `train` fold, if there is one."""
    require(members >= 1 and epochs >= 1, "members and epochs must be at least 1.")
    with opened([given := Input.of(spectra)], network.FILES, cache_dir, options) as work:
        rows = work.require_any(work.read(given), "No spectrum can be used.")
        if rows.select(pl.col("fold").count()).collect("Folds")["fold"].sum():
            rows = only_fold(rows, "train")
        rows = work.apply("Checking", with_structures(work, rows), with_peaks)
        table, structures = gathered(work, rows)
        table = table.join(structures.select("smiles", "bits"), on="smiles", maintain_order="left")
        peaks, fingerprints = network.binned(table), fingerprint_matrix(table["bits"])
        bins, bits = np.unique(peaks.indices), np.unique(fingerprints.indices)
        require(len(bins), "No spectrum has a peak below m/z 1005.")
        sizes = np.diff(fingerprints.indptr)
        fingerprints.data *= np.repeat(np.sqrt(sizes.mean() / sizes), sizes)
        fitted = work.job.engine.map(
            "Training",
            _fit_member,
            range(seed, seed + members),
            peaks=peaks[:, bins],
            fingerprints=fingerprints[:, bits],
            epochs=epochs,
        )
        molecules = np.array(table["truth"].unique().sort().to_list())
        model = network.joined(fitted, bins, bits, molecules)
        summary = {
            "job": "train",
            "n_spectra": table.height,
            "n_molecules": len(molecules),
        }
        work.finish(
            {}, summary | {"members": members, "epochs": epochs, "seed": seed}, model.encode()
        )
    return model


def _fit_member(
    seed: int, store: Store, peaks: Any, fingerprints: Any, epochs: int
) -> list[np.ndarray]:
    return network.fit_member(peaks, fingerprints, epochs, seed)
