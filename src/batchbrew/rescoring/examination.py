"""A trained model on its own sample: what leaks the label, and what rescoring gains."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Store
from batchbrew.errors import listing
from batchbrew.rescoring.charts import accepted_by
from batchbrew.rescoring.ingest import Input
from batchbrew.rescoring.leaks import are_many
from batchbrew.rescoring.model import Model, feature_columns
from batchbrew.rescoring.sample import Start, Trainer
from batchbrew.stats.linear import weighted_sum


@dataclass
class Findings:
    leaking: list[int]
    """Places among the model's features."""
    is_complete: bool
    notes: list[str]
    gain: dict[str, Any]
    """What the sample accepts before and after rescoring."""


def examine(
    engine: Engine, data: Input, model: Model, start: Start, sample: Piece, trainer: Trainer
) -> Findings:
    (_, before), (worst, after) = engine.map(
        "Checking", _assess, [None, model], start=model.start, sample=sample, trainer=trainer
    )
    used = [name for name, weight in zip(model.features, model.start, strict=True) if weight]
    gain = {"n_matches": sample.rows, "start": " and ".join(used), "before": before, "after": after}
    if are_many(start.separating, len(model.features)):
        names = listing(model.features[place] for place in start.separating)
        note = (
            f"Hardly any target is as poor as the median decoy in {names}. The targets look "
            "filtered beforehand, which makes the q-values unreliable. Give the unfiltered search."
        )
        return Findings([], False, [note], gain)
    # In filtered input even the lowest targets are right, so only a copy of the label shows.
    subtle = [] if worst is None or data.looks_filtered else [worst]
    return Findings(start.separating or subtle, not data.looks_filtered, [], gain)


def _assess(
    model: Model | None, store: Store, start: np.ndarray, sample: Piece, trainer: Trainer
) -> tuple[int | None, dict[str, list[int]]]:
    """Without a model, for the starting direction."""
    rows = sample.read()
    if model is None:
        return None, accepted_by(rows, weighted_sum(feature_columns(rows, trainer.features), start))
    scores = model.score(rows, rows)
    return trainer.worst_leak(rows, scores), accepted_by(rows, scores)
