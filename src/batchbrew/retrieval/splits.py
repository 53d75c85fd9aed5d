"""`split`: folds for testing a retrieval model on familiar and on new chemistry."""

from typing import Any, Unpack

import numpy as np
import polars as pl

from batchbrew.engine.job import JobOptions
from batchbrew.errors import require, require_choice
from batchbrew.formats.frames import Frame
from batchbrew.formats.paths import PathLike
from batchbrew.retrieval.library import fingerprint_matrix
from batchbrew.retrieval.work import opened
from batchbrew.stats.hashing import hash_text, seeded

SCENARIOS = ("S1", "S2", "S3")
_FOLDS = {"train": 0.55, "val": 0.05, "calibration": 0.2, "test": 0.2}
_LINKED_TANIMOTO = 0.5
_BLOCK_ROWS = 512


def split(
    spectra: Any,
    *,
    scenario: str = "S2",
    by: str | None = None,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> Frame:
    """Annotated spectra with a `fold` of train, val, calibration or test.

    `by` is the unit that is never divided: "spectrum" (the default in S1), "molecule", "cluster"
    of like structures (the default otherwise), or a column. In S2 it separates only the held-out
    spectra from training, and they are then halved by molecule.
    """
    require_choice("scenario", scenario, SCENARIOS)
    by = by or ("spectrum" if scenario == "S1" else "cluster")
    units = {"spectrum": pl.format("{}:{}", "run", "spectrum_id"), "molecule": pl.col("truth")}
    extra = [] if by in (*units, "cluster") else [by]
    with opened(spectra, ["spectra"], cache_dir, options, extra) as work:
        table, structures = work.annotated()
        if by == "cluster":
            table = table.join(_structure_clusters(structures), on="truth", maintain_order="left")
        else:
            table = table.with_columns(unit=units.get(by, pl.col(by).cast(pl.String).fill_null("")))
        table = table.with_columns(_assign_folds(table, scenario, seed)).select(
            pl.exclude("truth", "unit", "is_negative"),
            ionmode=pl.when("is_negative").then(pl.lit("negative")),
        )
        require(
            {"train", "calibration", "test"} <= set(table["fold"]),
            f"There are too few units of the kind {by!r} to fill the folds. Split by a finer one.",
        )
        summary = {"job": "split", "folds": dict(sorted(table["fold"].value_counts().rows()))}
        return work.finish({"spectra": [work.job.engine.store.emit(table)]}, summary, {})["spectra"]


def _structure_clusters(molecules: pl.DataFrame) -> pl.DataFrame:
    """Single linkage at a Tanimoto similarity of 0.5. A cluster is named by its first molecule."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    molecules = (
        molecules.drop_nulls("inchikey")
        .sort("inchikey", "smiles")
        .unique("inchikey", keep="first", maintain_order=True)
    )
    matrix = fingerprint_matrix(molecules["bits"])
    sizes, links = matrix.sum(axis=1), []
    for first in range(0, len(sizes), _BLOCK_ROWS):
        block = slice(first, first + _BLOCK_ROWS)
        shared = matrix @ matrix[block].toarray().T
        rows, columns = np.nonzero(
            shared >= _LINKED_TANIMOTO * (sizes[:, None] + sizes[block] - shared)
        )
        links.append((rows, columns + first))
    pairs = np.hstack(links)
    labels = connected_components(
        coo_array((np.ones(pairs.shape[1]), tuple(pairs))), directed=False
    )[1]
    clusters = molecules.select(truth="inchikey", label=labels)
    return clusters.select("truth", unit=pl.col("truth").min().over("label"))


def _assign_folds(spectra: pl.DataFrame, scenario: str, seed: int) -> pl.Series:
    """Deal out whole units. In S2, the held-out spectra are then halved by molecule."""
    folds = _dealt(spectra["unit"], _FOLDS, seed)
    if scenario == "S2":
        held_out = folds.is_in(["calibration", "test"]).arg_true()
        halves = {"calibration": 0.5, "test": 0.5}
        folds = folds.scatter(held_out, _dealt(spectra["truth"].gather(held_out), halves, seed))
    return folds


def _dealt(units: pl.Series, shares: dict[str, float], seed: int) -> pl.Series:
    """Large units first and the rest in hash order, each to the emptiest fold."""
    keys, places, sizes = np.unique(
        seeded(hash_text(units), seed, "split"), return_inverse=True, return_counts=True
    )
    wanted = [share * len(units) for share in shares.values()]
    filled, folds = [0.0] * len(shares), np.zeros(len(keys), int)
    for unit in np.argsort(-(sizes * (sizes > 0.01 * len(units))), kind="stable").tolist():
        folds[unit] = fold = min(
            range(len(shares)), key=lambda f: (filled[f] + sizes[unit] / 2) / wanted[f]
        )
        filled[fold] += sizes[unit]
    return pl.Series("fold", list(shares)).gather(folds[places])
