"""The stage that fits each run's context on a sample of its matches, and the step that adds it."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition, Store
from batchbrew.formats.psms.canonical import feature_column, split_features
from batchbrew.rescoring.features.context import CONTEXTS
from batchbrew.rescoring.features.context.fitting import Context, Unfit, with_composition
from batchbrew.rescoring.levels.competition import best_of, compete, with_spectra
from batchbrew.rescoring.levels.confidence import qvalues_of
from batchbrew.rescoring.settings import REPORTED_FDR
from batchbrew.rescoring.training.model import Model
from batchbrew.stats.hashing import uniform

_SAMPLE_ROWS = 60_000
_FEWEST_PEPTIDES = 100
_MOST_PEPTIDES = 4_000
_TOO_FEW = f"fewer than {_FEWEST_PEPTIDES} peptidoforms are confident"


@dataclass
class RunContexts:
    fitted: dict[int, list[Context]] = field(default_factory=dict)
    """By the key of the run."""
    reasons: dict[str, Counter[str]] = field(default_factory=dict)
    """By kind of context, why runs have none, and how many."""

    def kinds(self) -> list[str]:
        names = {context.name for contexts in self.fitted.values() for context in contexts}
        return [kind.name for kind in CONTEXTS if kind.name in names]

    def described(self) -> pl.DataFrame:
        rows = [
            {"run_key": key} | {n: v for context in own for n, v in context.described().items()}
            for key, own in self.fitted.items()
        ]
        names = sorted({name for row in rows for name in row} - {"run_key"})
        return pl.DataFrame(rows, {"run_key": pl.UInt64, **dict.fromkeys(names, pl.Float64)})


def fit_runs(
    matches: Dataset, runs: pl.DataFrame, model: Model, kinds: Collection[str]
) -> RunContexts:
    """`model` has no context, and says which matches are confident."""
    large = runs.filter(pl.col("n_matches") - pl.col("n_decoys") >= _FEWEST_PEPTIDES)
    parts = []
    if large.height:
        shares = large.select("run_key", share=_SAMPLE_ROWS / pl.col("n_matches"))
        drawn = matches.map(_draw, shares=shares, seed=model.seed).by_key("Context", "run_key")
        parts = drawn.each("Context", _fit_partition, model=model, kinds=kinds)
    whole = RunContexts()
    for part in parts:
        whole.fitted |= part.fitted
    for kind in kinds:
        reasons = sum((part.reasons.get(kind, Counter()) for part in parts), Counter[str]())
        n_fitted = sum(any(c.name == kind for c in own) for own in whole.fitted.values())
        whole.reasons[kind] = reasons + Counter(
            {_TOO_FEW: runs.height - n_fitted - reasons.total()}
        )
    return whole


def _draw(matches: pl.LazyFrame, shares: pl.DataFrame, seed: int) -> pl.DataFrame:
    rows = matches.collect(engine="in-memory")
    chances = rows["run_key"].replace_strict(*shares, default=0.0).to_numpy()
    return rows.filter(uniform(rows["scan_key"].to_numpy(), seed, "context") < chances)


def _fit_partition(
    partition: Partition, store: Store, model: Model, kinds: Collection[str]
) -> RunContexts:
    rows, found = partition.read().rechunk(), RunContexts()
    matches, features = split_features(rows)
    matches = with_spectra(matches, model.seed)
    scored = matches.hstack(features.drop("is_decoy")).with_columns(
        score=model.score(matches, features)
    )
    winners = qvalues_of(compete(scored), within="run_key")
    is_wanted = pl.col("is_decoy") | (pl.col("qvalue") <= REPORTED_FDR)
    best = best_of(winners.filter(is_wanted), ["run_key", "peptidoform_key", "is_decoy"])
    # In hash order, the first rows are a fair sample, whatever the order of the input.
    for (key,), own in (
        best.sort("tie", "peptidoform_key").partition_by("run_key", as_dict=True).items()
    ):
        confident, decoys = (
            own.filter(is_decoy=flag).head(_MOST_PEPTIDES) for flag in (False, True)
        )
        if confident.height < _FEWEST_PEPTIDES:
            continue
        confident, decoys = with_composition(confident), with_composition(decoys)
        for kind in (kind for kind in CONTEXTS if kind.name in kinds):
            try:
                context = kind.fit(confident, decoys)
                found.fitted.setdefault(key, []).append(context)
            except Unfit as reason:
                found.reasons.setdefault(kind.name, Counter())[str(reason)] += 1
    return found


def with_context(matches: pl.LazyFrame, fitted: Mapping[int, list[Context]]) -> pl.DataFrame:
    """A feature is NaN in a run that has no such context."""
    rows = matches.collect(engine="in-memory")
    names = [name for kind in CONTEXTS for name in kind.features]
    values = dict(zip(names, np.full((len(names), rows.height), np.nan, np.float32), strict=True))
    places = rows[["run_key"]].with_row_index().group_by("run_key").agg("index")
    for key, own in zip(places["run_key"], places["index"], strict=True):
        if key in fitted:
            is_adjacent = own[-1] - own[0] < len(own)
            taken = slice(own[0], own[-1] + 1) if is_adjacent else own.to_numpy()
            run = with_composition(rows[taken])
            for context in fitted[key]:
                for name, column in zip(context.features, context.columns(run), strict=True):
                    values[name][taken] = column
    return rows.hstack([pl.Series(feature_column(name), column) for name, column in values.items()])
