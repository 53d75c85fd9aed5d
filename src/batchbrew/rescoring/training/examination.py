"""Checks of a model on its training sample: which features leak the label, and what it gains."""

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
from batchbrew.rescoring.training.single_features import (
    EVEN_SHARE,
    best_single_features,
    explained_decoy_share,
    leaking_feature,
)
from batchbrew.stats.linear import weighted_sum

AT_ONE_PERCENT, NEAR_ONE_PERCENT = np.s_[9:10], np.s_[4:30]
"""The places of 1% FDR, and of 0.5% to 3%, in the counts of `Findings.gain`."""
_FILTERED_SHARE = 0.8  # with more decoys than this among wrong matches, the targets were filtered
_CONTEXT_FEATURES = {*protein.FEATURES, *(name for kind in CONTEXTS for name in kind.features)}


@dataclass
class Findings:
    leaking: list[int]
    """Places among the model's features."""
    is_complete: bool
    """False if the input looks filtered, so that a leak could go unseen."""
    notes: list[str]
    gain: dict[str, Any]
    """What the sample accepts before and after rescoring, by level and FDR."""


@dataclass(frozen=True)
class Subject:
    """A model, and the sample to examine it on."""

    model: Model
    sample: Piece
    trainer: Trainer
    looks_filtered: bool
    incomplete: tuple[int, ...]
    """The places of the features that have missing cells."""


def examine(engine: Engine, data: Input, model: Model, sample: Piece, trainer: Trainer) -> Findings:
    incomplete = tuple(
        place for place, name in enumerate(model.features) if name in data.filled_cells
    )
    subject = Subject(model, sample, trainer, data.looks_filtered, incomplete)
    first, second = engine.map("Checking", _assess, [True, False], subject=subject)
    used = [name for name, weight in zip(model.features, model.start, strict=True) if weight]
    gain = {"n_matches": sample.rows, "start": " and ".join(used)} | first.gain | second.gain
    leaking = first.leaking or ([] if first.notes else second.leaking)
    return Findings(leaking, first.is_complete and not data.looks_filtered, first.notes, gain)


def _assess(is_before: bool, store: Store, subject: Subject) -> Findings:
    """The features before rescoring, or else the model: two tasks that can run side by side."""
    sample = subject.sample.read()
    columns, sample = sample_columns(sample), split_features(sample)[0]
    if is_before:
        before = accepted_by(sample, weighted_sum(columns, subject.model.start))
        separating, notes = _copies_of_the_label(sample, columns, subject.trainer)
        return Findings(separating, not notes, notes, {"before": before})
    scores = subject.model.score_columns(sample, columns)
    leak = _leak_in_use(subject, sample, columns, scores)
    return Findings(
        [] if leak is None else [leak], True, [], {"after": accepted_by(sample, scores)}
    )


def _copies_of_the_label(
    sample: pl.DataFrame, columns: np.ndarray, trainer: Trainer
) -> tuple[list[int], list[str]]:
    """The features that nearly separate the labels, or a note if filtered input explains that."""
    labels = trainer.labels(sample)
    separating = leaks.separating_features(columns, labels.n_targets)
    if not leaks.are_many(separating, len(columns)) or any(
        single.is_balanced for single in best_single_features(sample, columns, labels, separating)
    ):
        return separating, []
    names = listing(trainer.features[place] for place in separating)
    return [], [
        f"The targets look filtered already: in {names}, hardly any is as poor as the median "
        "decoy. A feature that favours targets unfairly can then go unnoticed and make q-values "
        "too low. Give the unfiltered search if you can."
    ]


def _leak_in_use(
    subject: Subject, sample: pl.DataFrame, columns: np.ndarray, scores: np.ndarray
) -> int | None:
    """The place of a feature that tells wrong targets from decoys under the model's ranking."""
    model, ranking = subject.model, Ranking.of(sample, scores)
    if model.reset:  # only the decoys that it was not trained on are a fair test
        ranking = ranking.among(~is_training_decoy(sample, model.seed))
    # That a cell is missing can leak too, so rows with and without a value are also tested apart.
    parts = []
    for place in subject.incomplete:
        is_filled = columns[place] == np.float32(model.preparation.median[place])
        parts += [(place, ranking.among(is_filled)), (place, ranking.among(~is_filled))]

    def excess(part: Ranking, share: float) -> float:
        # RESET has dropped half of the decoys.
        return part.decoy_excess(share / (2 - share) if model.reset else share)

    tested = [ranking, *(part for _, part in parts)]
    if any(excess(part, EVEN_SHARE) > CLEAR_EXCESS for part in tested):
        # Only the search's own features can show that an excess comes from the search.
        derived = [place for place, name in enumerate(model.features) if name in _CONTEXT_FEATURES]
        singles = best_single_features(sample, columns, subject.trainer.labels(sample), derived)
        if (share := explained_decoy_share(singles, ranking)) < _FILTERED_SHARE:
            if excess(ranking, share) > CLEAR_EXCESS:
                return leaking_feature(model, sample, columns, singles)
            for place, part in parts:
                if excess(part, share) > CLEAR_EXCESS + 0.5:  # stricter, for the many tests
                    return place
    # The last test needs a sample of wrong targets. In filtered input even the lowest are right.
    if subject.looks_filtered or model.reset:
        return None
    rows = leaks.lowest_rows(sample, ranking)
    return leaks.worst_leak(columns.take(rows, axis=1), sample["is_decoy"].to_numpy()[rows])
