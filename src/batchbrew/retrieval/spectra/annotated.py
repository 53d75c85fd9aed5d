"""Spectra that can be searched, and those whose structures are known."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Lease, Partition, Piece, Scattered, Store
from batchbrew.retrieval.job import STRUCTURES_PER_TASK, Work
from batchbrew.retrieval.problems import Log
from batchbrew.retrieval.structures.cache import StructureCache
from batchbrew.retrieval.structures.masses import with_masses
from batchbrew.stats.hashing import combine, hash_text, seeded

SPECTRUM = ("run", "spectrum_id")
OWN_COLUMNS = ("own_formula", "own_mass", "own_charge")
_HAS_NO_PEAKS = pl.col("intensities").list.sum() == 0
_NAME = "Standards"
_UNIT, _DRAW = "unit draw", "spectrum draw"
col = pl.col


def searchable(work: Work, spectra: Dataset) -> Dataset:
    """The spectra that have peaks and a precursor."""
    return work.apply("Checking", spectra, _searchable)


def _searchable(spectra: pl.DataFrame, log: Log) -> pl.DataFrame:
    is_missing = ~(col("precursor_mz").fill_nan(None) > 0).fill_null(False)
    return log.without(with_peaks(spectra, log), is_missing, "it has no precursor m/z")


def with_peaks(spectra: pl.DataFrame, log: Log) -> pl.DataFrame:
    return log.without(spectra, _HAS_NO_PEAKS, "it has no peaks")


def with_truth(work: Work, spectra: Dataset) -> Dataset:
    """Add `truth`, the first InChIKey block, from the SMILES or else from the given key.

    `own_formula`, `own_mass` and `own_charge` come from the SMILES alone.
    """
    if "truth" in spectra.columns:
        return spectra
    structures = described(work, spectra, ["inchikey", "formula", "own_mass", "own_charge"])
    own = structures.select("smiles", *OWN_COLUMNS[1:], own_formula="formula", truth="inchikey")
    return work.apply(_NAME, spectra.join(_NAME, own, ["smiles"]), _with_stated_truth)


def _with_stated_truth(spectra: pl.DataFrame, log: Log) -> pl.DataFrame:
    unparsed = spectra.filter(col("smiles").is_not_null(), col("truth").is_null())
    log.note(unparsed, "has a SMILES that does not parse")
    return spectra.with_columns(col("truth").fill_null(col("inchikey").str.extract("^([A-Z]{14})")))


def with_structures(work: Work, spectra: Dataset) -> Dataset:
    """As `with_truth`, but only the spectra whose SMILES parses."""
    return work.apply(_NAME, with_truth(work, spectra), _with_structures)


def _with_structures(spectra: pl.DataFrame, log: Log) -> pl.DataFrame:
    return log.without(spectra, col("own_formula").is_null(), "it has no structure")


def gathered(work: Work, standards: Dataset) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Collect the spectra, in a fixed order, and the fingerprint `bits` of their structures."""
    table = work.require_any(standards).select(pl.exclude(OWN_COLUMNS)).collect(_NAME)
    return table.sort(SPECTRUM), described(work, standards, ["inchikey", "bits"]).collect(_NAME)


def with_bits(structures: pl.DataFrame, cache: StructureCache) -> pl.DataFrame:
    bits = cache.fingerprint(structures.drop_nulls("inchikey")["smiles"])
    return structures.join(bits, on="smiles", how="left", maintain_order="left")


def sampled(
    standards: Dataset, unit: Sequence[str], n_units: int, n_each: int, seed: int
) -> Dataset:
    """Per polarity, draw up to `n_units` values of `unit`, each with up to `n_each` spectra."""
    keyed = standards.map(_with_draws, unit=unit, seed=seed)
    draws = keyed.select("is_negative", _UNIT, _DRAW).collect(_NAME)
    is_drawn = col(_UNIT).rank("dense").over("is_negative") <= n_units
    chosen = draws.filter(
        is_drawn & (col(_DRAW).rank("dense").over("is_negative", _UNIT) <= n_each)
    )
    return keyed.map(_with_draws_among, chosen=chosen[_DRAW]).checkpoint(_NAME)


def _with_draws(standards: pl.LazyFrame, unit: Sequence[str], seed: int) -> pl.DataFrame:
    rows = standards.collect()
    return rows.with_columns(
        pl.Series(name, seeded(reduce(combine, (hash_text(rows[c]) for c in columns)), seed, name))
        for name, columns in {_UNIT: unit, _DRAW: SPECTRUM}.items()
    )


def _with_draws_among(standards: pl.LazyFrame, chosen: pl.Series) -> pl.LazyFrame:
    return standards.filter(col(_DRAW).is_in(chosen.implode())).drop(_UNIT, _DRAW)


def described(work: Work, rows: Dataset, columns: list[str]) -> Dataset:
    """Each distinct `smiles` of the rows, with these columns of its description or its masses."""
    smiles = rows.select(col("smiles").drop_nulls().unique()).by_key(_NAME, "smiles")
    cut = smiles.each(_NAME, _in_tasks, cache=work.cache)
    lease = Lease(work.engine.store, [tasks.whole for tasks, _ in cut])
    items = [tasks[n] for tasks, _ in cut for n in range(len(tasks.row_offsets) - 1)]
    engine = work.engine.in_processes(sum(n for _, n in cut) > STRUCTURES_PER_TASK)
    pieces = engine.map(_NAME, _described, items, cache=work.cache, columns=columns)
    lease.end()
    return Dataset.of(work.engine, pieces, ["smiles"])


def _in_tasks(rows: Partition, store: Store, cache: StructureCache) -> tuple[Scattered, int]:
    """The distinct SMILES divided into tasks, and how many of them the cache lacks."""
    smiles = rows.read().unique().sort("smiles")
    n_tasks = max(-(-smiles.height // STRUCTURES_PER_TASK), 1)
    tasks = store.scatter(smiles, np.arange(smiles.height) % n_tasks, n_tasks)
    return tasks, cache.describe.n_missing(smiles["smiles"])


def _described(smiles: Piece, store: Store, cache: StructureCache, columns: list[str]) -> Piece:
    structures = with_masses(cache.describe(smiles.read()["smiles"]), cache)
    if "bits" in columns:
        structures = with_bits(structures, cache)
    return store.put(structures.select("smiles", *columns))
