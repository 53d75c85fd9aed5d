"""`split`: folds for testing a retrieval model on familiar and on new chemistry."""

from typing import Unpack

import numpy as np
import polars as pl

from batchbrew.engine.job import JobOptions
from batchbrew.errors import require, require_choice
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.tables.frames import Files, Kind
from batchbrew.retrieval.job import Input, opened
from batchbrew.retrieval.problems import Log
from batchbrew.retrieval.spectra.annotated import gathered, with_structures
from batchbrew.retrieval.structures.description import fingerprint_matrix
from batchbrew.stats.hashing import hash_text, seeded

SCENARIOS = ("S1", "S2", "S3")
_FOLDS = {"train": 0.55, "val": 0.05, "calibration": 0.2, "test": 0.2}
_NEEDED = {"train", "calibration", "test"}
_LINKED_TANIMOTO = 0.5
_BLOCK_ROWS = 512


def split(
    spectra: Files | Kind,
    *,
    scenario: str = "S2",
    by: str | None = None,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> Kind:
    """Annotated spectra with a `fold` of train, val, calibration or test.

    `by` is the unit that is never divided: "spectrum" (the default in S1), "molecule", "cluster"
    of like structures (the default otherwise), or a column. In S2 it separates only the held-out
    spectra from training, and they are then halved by molecule. Identical spectra share a fold.
    """
    require_choice("scenario", scenario, SCENARIOS)
    by = by or ("spectrum" if scenario == "S1" else "cluster")
    units = {"spectrum": pl.format("{}:{}", "run", "spectrum_id"), "molecule": pl.col("truth")}
    extra = [] if by in (*units, "cluster") else [by]
    with opened([given := Input.of(spectra)], ["spectra"], cache_dir, options) as work:
        rows = work.require_any(work.read(given, extra), "No spectrum can be used.")
        table, structures = gathered(work, with_structures(work, rows))
        if by == "cluster":
            table = table.join(_structure_clusters(structures), on="truth", maintain_order="left")
        else:
            table = table.with_columns(unit=units.get(by, pl.col(by).cast(pl.String).fill_null("")))
        with work.logging() as log:
            folds = _folds_of_copies(table, scenario, seed, log)
        table = table.with_columns(folds).drop("truth", "unit")
        require(
            set(table["fold"]) >= _NEEDED,
            f"There are too few units of the kind {by!r} to fill the folds (units that share "
            "a spectrum count as one). Choose a finer one with `by`.",
        )
        summary = {"job": "split", "folds": dict(sorted(table["fold"].value_counts().rows()))}
        return work.finish({"spectra": [work.engine.store.emit(table)]}, summary, {})["spectra"]


def _structure_clusters(molecules: pl.DataFrame) -> pl.DataFrame:
    """Single linkage at a Tanimoto similarity of 0.5. A cluster is named by its first molecule."""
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
    return molecules.select(
        truth="inchikey", unit=_first_linked(molecules["inchikey"], np.hstack(links))
    )


def _first_linked(names: pl.Series, pairs: np.ndarray) -> pl.Series:
    """For each row, the first name among all rows that a chain of pairs links it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(names), len(names)))
    rows = pl.DataFrame({"name": names, "label": connected_components(graph, directed=False)[1]})
    return rows.select(pl.col("name").min().over("label")).to_series()


def _copies(spectra: pl.DataFrame) -> pl.Series:
    """For each spectrum, the first row with its peaks, in whatever order and on whatever scale."""
    peaks = (
        spectra.select("mzs", "intensities", "precursor_mz")
        .with_row_index("row")
        .explode("mzs", "intensities")
        .filter(pl.col("intensities") > 0)
        .select(
            "row",
            "precursor_mz",
            mz=pl.col("mzs").round(4),
            height=(pl.col("intensities") / pl.col("intensities").max().over("row")).round(4),
        )
        .sort("row", "mz", "height")
        .group_by("row")
        # Unrelated molecules may share a peak or two, so such spectra must share a precursor too.
        .agg("mz", "height", precursor=pl.when(pl.len() < 3).then(pl.col("precursor_mz").first()))
        .select("row", first=pl.col("row").min().over("mz", "height", "precursor"))
    )
    return pl.int_range(spectra.height, eager=True).scatter(peaks["row"], peaks["first"])


def _joined(units: pl.Series, copies: pl.Series) -> pl.Series:
    """Units that share a spectrum become one."""
    rows = pl.DataFrame({"unit": units, "copy": copies}).with_row_index("row")
    links = [rows.select("row", first=pl.col("row").min().over(key)) for key in ("unit", "copy")]
    return _first_linked(units, pl.concat(links).to_numpy().T)


def _folds_of_copies(spectra: pl.DataFrame, scenario: str, seed: int, log: Log) -> pl.Series:
    """Assign folds so that identical spectra share one.

    If that leaves a fold empty, only copies of the same molecule stay together, since only those
    flatter a model.
    """
    copies = _copies(spectra)
    folds = _assign_folds(spectra, copies, scenario, seed)
    if _NEEDED - set(folds):
        of_molecule = spectra.select(pl.struct("truth", copy=copies).rank("dense")).to_series()
        folds = _assign_folds(spectra, of_molecule, scenario, seed)
    spectra = spectra.with_columns(folds, copy=copies).filter(pl.col("copy").is_duplicated())
    is_parted = pl.col("fold").n_unique().over("copy") > 1
    log.note(spectra.filter(~is_parted), "has an identical copy, which shares its fold")
    log.note(spectra.filter(is_parted), "has the peaks of another molecule in another fold")
    return folds


def _assign_folds(spectra: pl.DataFrame, copies: pl.Series, scenario: str, seed: int) -> pl.Series:
    """Deal out whole units. In S2, the held-out spectra are then halved by molecule."""
    folds = _dealt(_joined(spectra["unit"], copies), _FOLDS, seed)
    if scenario == "S2":
        held_out = folds.is_in(["calibration", "test"]).arg_true()
        halves = {"calibration": 0.5, "test": 0.5}
        molecules = _joined(spectra["truth"].gather(held_out), copies.gather(held_out))
        folds = folds.scatter(held_out, _dealt(molecules, halves, seed))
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
