"""The columns in which a table of candidates says how its scores were made.

They are columns, not metadata, so that they survive filters, concatenation and any file format.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

SCORED_BY, IN_TRAINING = "scored_by", "in_training"
MODEL_EVIDENCE = ("evidence_cosine", "evidence_learned", "evidence_analogues")
"""The evidence that depends on the model of `retrieve`."""
_PREFIX = "batchbrew "


def stamp(**settings: str | float) -> str:
    """A value of `scored_by`. No setting may hold a blank."""
    return _PREFIX + " ".join(
        f"{name}={value if isinstance(value, str) else format(value, 'g')}"
        for name, value in settings.items()
    )


def settings_of(text: str) -> Mapping[str, str]:
    return {name: value for name, _, value in (w.partition("=") for w in text.split()[1:])}


@dataclass(frozen=True)
class Marks:
    """What a batch of candidates says about how it was scored."""

    stamps: frozenset[str]
    training: pl.DataFrame | None
    """For each spectrum, whether the model was trained on its candidates. None if not stated."""


def by_spectrum(rows: pl.DataFrame) -> pl.DataFrame:
    """Any flag of a spectrum's rows. Apply it again to merge batches that share a spectrum."""
    return rows.group_by("spectrum_key").max()


def take_marks(rows: pl.DataFrame) -> tuple[pl.DataFrame, Marks | None]:
    """The rows without `scored_by` and `in_training`, and what those columns said."""
    if SCORED_BY not in rows:
        return rows, None
    ours, training = rows.filter(pl.col(SCORED_BY).str.starts_with(_PREFIX)), None
    if IN_TRAINING in rows:
        is_correct = pl.col("is_correct") if "is_correct" in rows else pl.lit(None, pl.Boolean)
        training = by_spectrum(
            ours.drop_nulls(IN_TRAINING).select(
                "spectrum_key",
                pl.col("spectrum_id").cast(pl.String),
                has_truth=is_correct.is_not_null(),
                trained_truth=pl.when(is_correct).then(IN_TRAINING),
                trained_candidate=IN_TRAINING,
            )
        )
    marks = Marks(frozenset(ours[SCORED_BY].unique()), training)
    return rows.drop(SCORED_BY, IN_TRAINING, strict=False), marks
