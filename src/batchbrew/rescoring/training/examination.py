"""A trained model on its own sample: what leaks the label, and what rescoring gains."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Store
from batchbrew.errors import listing
from batchbrew.formats.psms.canonical import split_features
from batchbrew.rescoring.features.context import CONTEXTS, protein
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.summary.charts import accepted_by
from batchbrew.rescoring.training import leaks
from batchbrew.rescoring.training.leaks import CLEAR_EXCESS, Ranking
from batchbrew.rescoring.training.model import Model, is_training_decoy
from batchbrew.rescoring.training.sample import Trainer, sample_columns
from batchbrew.rescoring.training.witnesses import (
    EVEN_SHARE,
    call_witnesses,
    culprit,
    innocent_share,
)
from batchbrew.stats.linear import weighted_sum

_FILTERED_SHARE = 0.8
_CONTEXT_FEATURES = {*protein.FEATURES, *(name for kind in CONTEXTS for name in kind.features)}


@dataclass
class Findings:
    leaking: list[int]
    """Places among the model's features."""
    is_complete: bool
    notes: list[str]
    gain: dict[str, Any]
    """What the sample accepts before and after rescoring."""


@dataclass(frozen=True)
class Case:
    model: Model
    sample: Piece
    trainer: Trainer
    looks_filtered: bool
    holed: tuple[int, ...]
    """The features that have missing cells."""


def examine(engine: Engine, data: Input, model: Model, sample: Piece, trainer: Trainer) -> Findings:
    holed = tuple(place for place, name in enumerate(model.features) if name in data.filled_cells)
    case = Case(model, sample, trainer, data.looks_filtered, holed)
    first, second = engine.map("Checking", _assess, [True, False], case=case)
    used = [name for name, weight in zip(model.features, model.start, strict=True) if weight]
    gain = {"n_matches": sample.rows, "start": " and ".join(used)} | first.gain | second.gain
    leaking = first.leaking or ([] if first.notes else second.leaking)
    return Findings(leaking, first.is_complete and not data.looks_filtered, first.notes, gain)


def _assess(is_before: bool, store: Store, case: Case) -> Findings:
    """Two halves that can run side by side: the features on their own, and the model."""
    sample = case.sample.read()
    columns, sample = sample_columns(sample), split_features(sample)[0]
    if is_before:
        before = accepted_by(sample, weighted_sum(columns, case.model.start))
        separating, notes = _copies_of_the_label(sample, columns, case.trainer)
        return Findings(separating, not notes, notes, {"before": before})
    scores = case.model.score_columns(sample, columns)
    leak = _leak_in_use(case, sample, columns, scores)
    return Findings(
        [] if leak is None else [leak], True, [], {"after": accepted_by(sample, scores)}
    )


def _copies_of_the_label(
    sample: pl.DataFrame, columns: np.ndarray, trainer: Trainer
) -> tuple[list[int], list[str]]:
    """The features that all but separate the labels, or a note if a filter made them do so."""
    labels = trainer.labels(sample)
    separating = leaks.separating_features(columns, labels.n_targets)
    if not leaks.are_many(separating, len(columns)) or any(
        witness.is_balanced for witness in call_witnesses(sample, columns, labels, separating)
    ):
        return separating, []
    names = listing(trainer.features[place] for place in separating)
    return [], [
        f"Hardly any target is as poor as the median decoy in {names}. The targets look "
        "filtered beforehand, so leaks cannot be seen. Give the unfiltered search."
    ]


def _leak_in_use(
    case: Case, sample: pl.DataFrame, columns: np.ndarray, scores: np.ndarray
) -> int | None:
    model, ranking = case.model, Ranking.of(sample, scores)
    if model.reset:  # it has seen its training decoys, and the others count twice
        ranking = ranking.among(~is_training_decoy(sample, model.seed))
    # Filling hides which cells were missing, so the rows with and without them stand alone too.
    parts = []
    for place in case.holed:
        is_filled = columns[place] == np.float32(model.preparation.median[place])
        parts += [(place, ranking.among(is_filled)), (place, ranking.among(~is_filled))]

    def excess(part: Ranking, share: float) -> float:
        return part.decoy_excess(share / (2 - share) if model.reset else share)

    if (
        max(excess(part, EVEN_SHARE) for part in [ranking, *(part for _, part in parts)])
        > CLEAR_EXCESS
    ):
        # Context is no part of the search, so it cannot vouch that the search is at fault.
        derived = [place for place, name in enumerate(model.features) if name in _CONTEXT_FEATURES]
        witnesses = call_witnesses(sample, columns, case.trainer.labels(sample), derived)
        if (share := innocent_share(witnesses, ranking)) < _FILTERED_SHARE:
            if excess(ranking, share) > CLEAR_EXCESS:
                return culprit(model, sample, columns, witnesses)
            for place, part in parts:
                if excess(part, share) > CLEAR_EXCESS + 0.5:  # there may be many parts
                    return place
    if case.looks_filtered or model.reset:  # then even the lowest targets are right
        return None
    rows = leaks.lowest_rows(sample, ranking)
    return leaks.worst_leak(columns.take(rows, axis=1), sample["is_decoy"].to_numpy()[rows])
