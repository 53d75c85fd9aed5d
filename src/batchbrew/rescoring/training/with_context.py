"""Training again with context, and the small model that re-ranks the levels above PSMs.

Each is kept only if it accepts more held-out matches and shows no leak.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.errors import listing, require
from batchbrew.formats.psms.canonical import feature_column, split_features
from batchbrew.rescoring.features.context import CONTEXTS, protein
from batchbrew.rescoring.features.context.fitting import Unfit
from batchbrew.rescoring.features.context.runs import RunContexts, fit_runs, with_context
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.settings import Settings, Training
from batchbrew.rescoring.training.examination import AT_ONE_PERCENT, NEAR_ONE_PERCENT
from batchbrew.rescoring.training.model import Model
from batchbrew.rescoring.training.stages import Trained, check_saved, train
from batchbrew.stats.hashing import combine

_PROBED_RUNS = 12
_WORTHWHILE_GAIN = 1.002
_NO_HELP = "it did not help on held-out matches"
_MATCH_SCORE = "match_score"


@dataclass
class ContextUse:
    """For the summary: in how many runs each kind of context was used, or why it was not."""

    kinds: dict[str, dict[str, Any]] = field(default_factory=dict)
    gain: float = 1.0
    """The factor by which context raises the training sample's discoveries at 1% FDR."""

    def add(self, kind: str, n_runs: int, reason: str | None = None) -> None:
        self.kinds[kind] = {"used": n_runs > 0, "n_runs": n_runs, "reason": reason}

    def add_stored(self, stored: dict[str, dict[str, Any]]) -> None:
        """Count in the runs of the cohort that is being extended."""
        for kind, old in stored.items():
            new = self.kinds.get(kind, {"n_runs": 0, "reason": None})
            self.add(kind, old["n_runs"] + new["n_runs"], old["reason"] or new["reason"])

    def add_runs(self, contexts: RunContexts, n_runs: int, used: list[str]) -> None:
        for kind, reasons in contexts.reasons.items():
            commonest = max(sorted(reasons), key=reasons.__getitem__, default=None)
            n_fitted = n_runs - reasons.total()
            if kind in used or not n_fitted:
                self.add(kind, n_fitted, commonest)
            else:
                self.add(kind, 0, _NO_HELP)


def train_with_context(
    data: Input, plain: Trained, settings: Settings, estimator: Any, use: ContextUse
) -> tuple[Input, Trained]:
    first, kinds = plain.model, [kind.name for kind in CONTEXTS]
    if data.runs.height > 2 * _PROBED_RUNS:  # try only the kinds that fit one of the largest runs
        largest = data.runs.sort("n_matches", "run", descending=True).head(_PROBED_RUNS)
        probed = fit_runs(data.matches, largest, first, kinds)
        use.add_runs(probed, largest.height, [])
        kinds = probed.kinds()
    contexts = fit_runs(data.matches, data.runs, first, kinds) if kinds else RunContexts()
    use.add_runs(contexts, data.runs.height, [])
    if not contexts.fitted:
        return data, plain
    added = [name for kind in CONTEXTS if kind.name in contexts.kinds() for name in kind.features]
    wider = replace(
        _with_features_of(contexts, data),
        features=(*first.features, *added),
        guessed_features=False,
    )
    trained = train(wider, settings, estimator)
    used = _kinds_in(trained.model)
    if not used or _gain(plain, trained, NEAR_ONE_PERCENT) < _WORTHWHILE_GAIN:
        return data, plain
    use.add_runs(contexts, data.runs.height, used)
    use.gain = _gain(plain, trained, AT_ONE_PERCENT)
    return wider, replace(
        trained,
        model=replace(trained.model, first=first),
        leaks=list(dict.fromkeys(plain.leaks + trained.leaks)),
        feature_notes=list(dict.fromkeys(plain.feature_notes + trained.feature_notes)),
    )


def apply_with_context(
    data: Input, model: Model, keep_leaks: bool, use: ContextUse
) -> tuple[Input, Trained]:
    if model.first is not None:
        check_saved(data, model.first, keep_leaks)
        contexts = fit_runs(data.matches, data.runs, model.first, used := _kinds_in(model))
        use.add_runs(contexts, data.runs.height, used)
        data = _with_features_of(contexts, data)
    return data, check_saved(data, model, keep_leaks)


def _with_features_of(contexts: RunContexts, data: Input) -> Input:
    taken = [name for kind in CONTEXTS for name in kind.features if name in data.features]
    require(
        not taken,
        f"The input has a column {listing(taken)}, but batchbrew adds a feature of that name. "
        "Rename the column, or leave it out of `feature_cols`.",
    )
    runs = data.runs.join(contexts.described(), "run_key", "left", maintain_order="left")
    return replace(data, runs=runs, derive=partial(with_context, fitted=contexts.fitted))


def _kinds_in(model: Model) -> list[str]:
    return [kind.name for kind in CONTEXTS if set(kind.features) & set(model.features)]


def _gain(before: Trained, after: Trained, cuts: slice) -> float:
    gains = before.findings.gain, after.findings.gain
    old, new = (sum(gain["after"]["peptidoforms"][cuts]) / gain["n_matches"] for gain in gains)
    return new / old if old else 1.0


def rerank(
    winners: Dataset, data: Input, model: Model, settings: Settings, use: ContextUse
) -> tuple[Dataset, Model]:
    """Score the winners again with protein context, and add that model as `model.reranker`."""
    try:
        if "proteins" not in data.roles:
            raise Unfit("there is no protein column")
        if model.reset:
            raise Unfit("RESET allows no training on the decoys that estimate the error")
        evidence = protein.protein_evidence(winners, settings)
        peptides = replace(
            data,
            matches=evidence.map(_as_matches),
            features=(_MATCH_SCORE, *protein.FEATURES),
            guessed_features=False,
            derive=None,
        )
        # Any leak rules out protein context as a whole, so no feature is dropped for a refit.
        if model.reranker is not None:
            trained = check_saved(peptides, model.reranker, keep_leaks=True)
        else:
            own = Settings(settings.seed, keep_leaks=True, training=Training())
            trained = train(peptides, own)
            before, after = _peptides_accepted(trained, NEAR_ONE_PERCENT)
            if after < _WORTHWHILE_GAIN * max(before, 1):
                raise Unfit(_NO_HELP)
        if trained.leaks:
            raise Unfit("it told wrong targets from decoys")
    except Unfit as reason:
        use.add("protein", 0, str(reason))
        return winners, model
    use.add("protein", data.runs.height)
    before, after = _peptides_accepted(trained, AT_ONE_PERCENT)
    use.gain *= after / before if before else 1
    features = evidence.select(*protein.KEY, *map(feature_column, protein.FEATURES))
    reranked = winners.join("Protein context", features, protein.KEY).map(
        _rescored, model=trained.model
    )
    return reranked.checkpoint("Protein context"), replace(model, reranker=trained.model)


def _peptides_accepted(trained: Trained, cuts: slice) -> list[int]:
    """Before and after rescoring, summed over these FDRs."""
    return [sum(trained.findings.gain[side]["peptides"][cuts]) for side in ("before", "after")]


def _as_matches(peptides: pl.LazyFrame) -> pl.DataFrame:
    """Each peptide of a run as a spectrum with one match, for the trainer."""
    rows = peptides.collect(engine="in-memory").rename({"score": feature_column(_MATCH_SCORE)})
    keys = combine(rows["run_key"].to_numpy(), rows["peptide_key"].to_numpy())
    return rows.with_columns(scan_key=keys, peptidoform_key="peptide_key")


def _rescored(winners: pl.LazyFrame, model: Model) -> pl.DataFrame:
    rows = winners.with_columns(pl.col("score").alias(feature_column(_MATCH_SCORE)))
    matches, features = split_features(rows.collect(engine="in-memory"))
    return matches.with_columns(match_score="score", score=model.score(matches, features))
