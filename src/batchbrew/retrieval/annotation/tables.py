"""The findings of all levels as the tables that a user reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import TablePart
from batchbrew.retrieval.annotation.levels import Findings
from batchbrew.retrieval.job import Work
from batchbrew.retrieval.spectra.annotated import SPECTRUM

LEVELS = ("library", "structure", "formula", "unknown")
_NAME = "Tables"
_TEXT, _NUMBER, _COUNT = pl.String(), pl.Float64(), pl.Int64()
_KEYS = dict.fromkeys(SPECTRUM, _TEXT)
_MOLECULE = dict.fromkeys(("name", "identifier", "smiles", "inchikey", "formula"), _TEXT)
_ION = {"adduct": _TEXT, "mass_error_ppm": _NUMBER}
_VERDICT = {"level": _TEXT, "qvalue": _NUMBER}
_FOR_THE_REPORT = {"merit": _NUMBER, "matched_mzs": pl.List(_NUMBER)}
_FOUND = _VERDICT | _MOLECULE | _ION | {"similarity": _NUMBER, "set_size": _COUNT}
_SETS = {"rank": _COUNT, "probability": _NUMBER} | _MOLECULE | _ION
_MEASURED = ("precursor_mz", "retention_time", "n_spectra")
col = pl.col


@dataclass(frozen=True)
class Results:
    features: Dataset
    sets: Dataset
    molecules: Dataset


def assembled(features: Dataset, found: Sequence[Findings]) -> Results:
    engine = features.engine
    annotations = _stacked(engine, (f.features for f in found), _KEYS | _FOUND | _FOR_THE_REPORT)
    rows = features.select(*SPECTRUM, *_MEASURED, stated_adduct="adduct")
    rows = rows.join(_NAME, annotations, SPECTRUM).map(_completed).checkpoint(_NAME)
    named = (f.molecules for f in found if f.molecules)
    molecules = _stacked(engine, named, {"truth": _TEXT} | _VERDICT | _MOLECULE).gathered(_NAME)
    molecules = molecules.map(_merged_molecules).checkpoint(_NAME)
    naming = rows.map(_naming_features).by_key(_NAME, "truth").map(_per_molecule)
    molecules = molecules.join(_NAME, naming, ["truth"]).map(_with_features)
    return Results(rows, _stacked(engine, (f.sets for f in found), _KEYS | _SETS), molecules)


def emitted(work: Work, results: Results, summary: Mapping[str, Any]) -> dict[str, list[TablePart]]:
    run, unused = (["run"], []) if summary["has_runs"] else ([], ["runs"])
    ids = [*run, col("spectrum_id").alias("feature_id")]
    found = [name for name in _FOUND if name != "set_size"]
    return {
        "features": work.emit(results.features.select(*ids, *found, *_MEASURED, "set_size")),
        "sets": work.emit(results.sets.select(*ids, *_SETS)),
        "molecules": work.emit(results.molecules.select(pl.exclude(unused))),
    }


def _stacked(engine: Engine, parts: Iterable[Dataset], schema: Mapping[str, Any]) -> Dataset:
    empty = Dataset.of(engine, [engine.store.put(pl.DataFrame(schema=schema))])
    alike = [replace(part.map(_with_schema, schema=schema), whole=frozenset()) for part in parts]
    return reduce(add, alike) if alike else empty


def _with_schema(rows: pl.LazyFrame, schema: Mapping[str, Any]) -> pl.LazyFrame:
    lacking = [name for name in schema if name not in rows.collect_schema()]
    rows = rows.with_columns(pl.lit(None).alias(name) for name in lacking)
    return rows.select(col(name).cast(dtype) for name, dtype in schema.items())


def _completed(features: pl.LazyFrame) -> pl.LazyFrame:
    number = col("spectrum_id").str.extract(r"^(\d{1,18})").cast(pl.Int64)
    return features.with_columns(
        col("level").fill_null("unknown"),
        col("set_size").fill_null(0),
        col("adduct").fill_null(col("stated_adduct")),
    ).sort("run", number, "spectrum_id", nulls_last=True)


def _merged_molecules(molecules: pl.LazyFrame) -> pl.LazyFrame:
    """Join the searches' molecules, keeping each one's lowest q-value.

    A true molecule may pass in several searches, while false ones may all differ. So q-values are
    multiplied by the rows per distinct molecule up to them.
    """
    rows = molecules.sort("qvalue", "level", "truth", *_MOLECULE)
    per_molecule = pl.int_range(1, pl.len() + 1) / col("truth").is_first_distinct().cum_sum()
    rows = rows.with_columns(inflation=per_molecule)
    qvalue = (col("qvalue") * col("inflation").last().over("qvalue")).cum_min(reverse=True)
    rows = rows.with_columns(qvalue.clip(upper_bound=1)).drop("inflation")
    return rows.unique("truth", keep="first", maintain_order=True)


def _naming_features(features: pl.LazyFrame) -> pl.LazyFrame:
    named = features.filter(col("level").is_in(LEVELS[:2]))
    return named.select("run", truth=pl.coalesce("inchikey", "name"))


def _per_molecule(naming: pl.LazyFrame) -> pl.LazyFrame:
    runs = col("run").unique().sort()
    return naming.group_by("truth").agg(n_features=pl.len().cast(pl.Int64), runs=runs)


def _with_features(molecules: pl.LazyFrame) -> pl.LazyFrame:
    return molecules.drop_nulls("n_features").drop("truth")
