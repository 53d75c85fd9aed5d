"""What `rescore` and `evaluate` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

import polars as pl

from batchbrew.errors import as_percent
from batchbrew.formats.psms.labels import marks_targets
from batchbrew.formats.psms.layout import PsmLayout
from batchbrew.formats.psms.precursors import PRECURSOR_COLUMNS
from batchbrew.formats.tables.frames import (
    Frame,
    Kind,
    PandasFrame,
    feature_table,
    is_pandas,
    like,
)
from batchbrew.rescoring.job import Outcome
from batchbrew.rescoring.levels import LEVEL_NAMES, LEVELS
from batchbrew.rescoring.settings import REPORTED_FDR
from batchbrew.rescoring.training.model import Model

_KEYS = {level.name: list(level.shown) for level in LEVELS}
_ROLES = ("spectrum_id", "run", "is_decoy", "peptidoform", "peptide", "proteins", "group")


@dataclass(repr=False)
class RescoreResult(Generic[Kind]):
    """Tables are of the kind that went in: pandas, Polars, or LazyFrames for paths."""

    psms: Kind
    """The best match of each spectrum, decoys included."""
    peptidoforms: Kind
    peptides: Kind | None
    proteins: Kind | None
    pi0: float
    """The estimated share of wrong matches among the targets of `psms`."""
    n_iterations: list[int]
    feature_weights: pl.DataFrame | PandasFrame
    """Features × folds, on standardised features."""
    runs: Kind | None = None
    run_peptides: Kind | None = None
    """Each run's peptides that pass `fdr` both in the run and in the cohort."""
    model: Model | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    further_tables: dict[str, Kind | None] = field(default_factory=dict)
    """The other tables, such as `genes`. Each is an attribute too."""

    def __getattr__(self, name: str) -> Kind | None:
        if name not in vars(self).get("further_tables", ()):
            raise AttributeError(f"a RescoreResult has no attribute {name!r}")
        return self.further_tables[name]

    def __repr__(self) -> str:
        found = ", ".join(
            f"{n:,} {level}" for level, n in self.summary.get("discoveries", {}).items()
        )
        return (
            f"<RescoreResult: {found} at {as_percent(self.summary.get('fdr', REPORTED_FDR))} FDR>"
        )


def as_result(
    outcome: Outcome, tables: Mapping[str, Frame], kind: Frame | None = None
) -> RescoreResult[Any]:
    model = outcome.model
    weights = (
        feature_table(kind, list(model.features), model.weights_by_fold())
        if model
        else feature_table(kind, [], {})
    )
    return RescoreResult(
        tables["psms"],
        tables["peptidoforms"],
        tables.get("peptides"),
        tables.get("proteins"),
        outcome.summary["pi0"],
        outcome.summary["n_iterations"],
        weights,
        tables["runs"],
        tables.get("run_peptides"),
        model,
        outcome.summary,
        {
            name: tables.get(name)
            for name in (*LEVEL_NAMES, "run_proteins")
            if name not in RescoreResult.__annotations__
        },
    )


def in_callers_terms(
    tables: Mapping[str, pl.LazyFrame],
    given: Frame,
    used: pl.LazyFrame,
    layout: PsmLayout,
) -> dict[str, Frame]:
    """Tables with the caller's column names, key types, row order and kind of frame.

    A frame in a search engine's own layout gets our names, as its file would.
    """
    roles = layout.roles if layout.keeps_rows else {}
    psms = tables["psms"]
    if roles:
        psms = psms if "run" in roles else psms.drop("run_qvalue")
        results = {"psms": _psms(psms, given, used, layout)}
    else:
        results = {"psms": like(given, psms.sort("run", "spectrum_id", "psm_id").collect())}
    keys = {**roles, "protein": roles.get("proteins"), "is_decoy": None, "score": None}
    for name in filter(tables.__contains__, (*_KEYS, "runs", "run_peptides", "run_proteins")):
        table = tables[name].collect().rechunk()
        own = {c: column for c in table.columns if (column := keys.get(c))}
        table = table.with_columns(
            _as_type(table[c], used.collect_schema()[column]) for c, column in own.items()
        )
        order = _KEYS.get(name) or [c for c in ("run", "peptide", "protein") if c in table]
        # Grouped by the caller's 'charge', precursors would get that column twice.
        repeated = [c for c, column in own.items() if column in table and column not in own]
        results[name] = like(given, table.sort(order).drop(repeated).rename(own, strict=False))
    return results


def _as_type(keys: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Numbers again where the caller's keys were numbers, unless several were joined."""
    if keys.dtype != pl.String or not dtype.is_numeric():
        return keys
    numbers = keys.cast(dtype, strict=False)
    return numbers if numbers.count() >= (keys != "").sum() else keys


def _psms(psms: pl.LazyFrame, given: Frame, used: pl.LazyFrame, layout: PsmLayout) -> Frame:
    roles = layout.roles
    named = (roles[role] for role in _ROLES if role in roles)
    identifiers = list(dict.fromkeys((*named, *layout.kept.values())))
    derived = [*["group"] * bool(layout.derived_group), *PRECURSOR_COLUMNS]
    added = psms.select(
        "row",
        pl.selectors.by_name(*(c for c in derived if c not in identifiers), require_all=False),
        "is_decoy",
        "score",
        "qvalue",
        "pep",
        pl.col("^.+_qvalue$", "^(protein|razor|gene)_group$"),
    )
    table = added.collect().sort("row")
    rows, table = table["row"].to_numpy(), table.drop("row")
    # Our label may correct the caller's. It replaces theirs only if that too is true for decoys.
    label = roles.get("is_decoy")
    if label and used.collect_schema()[label] == pl.Boolean and not marks_targets(label):
        table = table.rename({"is_decoy": label})
    if is_pandas(given):
        own = given[
            [label for name in identifiers for label in given.columns if str(label) == name]
        ]
        return own.iloc[rows].assign(**{c.name: c.to_numpy(writable=True) for c in table})
    own = used.select(pl.selectors.by_name(identifiers)).collect()
    return like(given, own[rows].with_columns(table))
