"""Check that new scores were made like the calibration's, since it holds only for those.

Tables that do not say how they were made, such as another tool's, are never refused.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from batchbrew.errors import listing, require
from batchbrew.formats.molecules.origins import MODEL_EVIDENCE, Marks, by_spectrum, settings_of

_TOLERATED_DROP = 0.1
_SIGNIFICANCE = 0.001


@dataclass
class InputOrigin:
    """What the input says of how it was scored."""

    marks: list[Marks] = field(default_factory=list)
    evidence_columns: tuple[str, ...] | None = None
    """Every `evidence_*`, used or not. None for an array."""

    def stamps(self) -> list[str]:
        return sorted({stamp for marks in self.marks for stamp in marks.stamps})

    def training(self) -> pl.DataFrame | None:
        parts = [m.training for m in self.marks if m.training is not None and m.training.height]
        return by_spectrum(pl.concat(parts)) if parts else None


@dataclass(frozen=True)
class Provenance:
    scored_by: str | None = None
    uses_model: bool = True
    """False if the features are fragment evidence alone, on which the model has no bearing."""
    evidence_columns: tuple[str, ...] | None = None
    """None if the features were named, so that other columns do not matter."""
    trained_truths: tuple[int, ...] = (0, 0)
    """How many spectra's true molecule the model was trained on, and of how many spectra."""
    trained_lists: tuple[int, ...] = (0, 0)
    """How many lists hold any molecule that it was trained on, and of how many lists."""

    @classmethod
    def of(
        cls, origin: InputOrigin, features: Sequence[str], unknowns_in_training: bool
    ) -> "Provenance":
        uses_model = not features or any(
            name in MODEL_EVIDENCE or not name.startswith("evidence_") for name in features
        )
        stamps = origin.stamps()
        for stamp in stamps[1:]:
            differences = _differences(stamps[0], stamp, uses_model)
            require(
                not differences,
                f"The candidates were not all scored alike: {differences}. Retrieve them all with "
                "the same model and options.",
            )
        stated = next(iter(stamps), None), uses_model, None if features else origin.evidence_columns
        if not uses_model or (spectra := origin.training()) is None:
            return cls(*stated)
        spectra = spectra.filter("has_truth")
        trained = spectra.filter("trained_truth")["spectrum_id"].sort()
        require(
            unknowns_in_training or trained.is_empty(),
            f"The model was trained on the molecules of {len(trained):,} of the {spectra.height:,} "
            f"calibration spectra ({listing(trained, 3)}). It knows those far better than new "
            "molecules, for which sets and q-values would be wrong. Leave out the spectra whose "
            "correct candidate is 'in_training', or `split` with `scenario=\"S2\"` and train "
            "again. Only if the model was trained on the unknowns' molecules too, give "
            "`unknowns_in_training=True`.",
        )
        return cls(*stated, _count(spectra["trained_truth"]), _count(spectra["trained_candidate"]))

    def notes(self) -> list[str]:
        model = settings_of(self.scored_by or "").get("model", "none")
        if self.trained_truths[0]:
            return [
                "With `unknowns_in_training=True`, sets and q-values hold only for molecules that "
                "the model was trained on. For new ones, calibrate on molecules it has not seen."
            ]
        if self.uses_model and model != "none" and not self.trained_lists[1]:
            return [
                "It is not known which molecules the model was trained on. If the calibration has "
                "any of them, it does not hold for new molecules. Train and retrieve again, and "
                "keep the column 'in_training', to have this checked."
            ]
        return []

    def check(self, origin: InputOrigin) -> list[str]:
        """Refuse new scores that are known to be of another kind. Returns notes."""
        stamps = origin.stamps()
        for stamp in stamps:
            differences = _differences(stamp, self.scored_by or stamp, self.uses_model)
            require(
                not differences,
                f"These candidates were not scored as the calibration's were: {differences}. "
                "Retrieve both with the same model and options.",
            )
        if self.evidence_columns is not None and origin.evidence_columns is not None:
            extra = sorted(set(origin.evidence_columns) - set(self.evidence_columns))
            require(
                not extra,
                f"These candidates have {listing(extra)}, and the calibration's had not, so they "
                "were scored otherwise. Calibrate on candidates like these. If the other columns "
                "were made alike, name them in `features` when you calibrate.",
            )
        if self.trained_truths[0] and (spectra := origin.training()) is not None:
            _require_as_often_trained_on(
                spectra["trained_truth"], self.trained_truths, "the true molecule"
            )
            unknown = spectra.filter(~pl.col("has_truth"))
            _require_as_often_trained_on(
                unknown["trained_candidate"], self.trained_lists, "any candidate"
            )
        if self.scored_by and not stamps:
            return [
                *self.notes(),
                "These candidates do not say how they were scored, and sets and q-values hold only "
                f"for scores by {self.scored_by}. Keep the column 'scored_by' to have it checked.",
            ]
        return self.notes()


def _differences(first: str, second: str, uses_model: bool) -> str:
    ours, theirs = settings_of(first), settings_of(second)
    return "; ".join(
        f"`{name}` is {ours.get(name, 'not set')} against {theirs.get(name, 'not set')}"
        for name in {**ours, **theirs}
        if ours.get(name) != theirs.get(name) and (uses_model or name != "model")
    )


def _count(flags: pl.Series) -> tuple[int, int]:
    return int(flags.sum()), flags.count()


def _require_as_often_trained_on(flags: pl.Series, calibrated: Sequence[int], what: str) -> None:
    """Refuse new spectra whose molecules the model knows less often than the calibration's.

    The drop must pass Fisher's exact test and a margin, as spectra of one molecule are dependent.
    """
    from scipy.stats import hypergeom

    (n_trained, n), (n_trained_before, n_before) = _count(flags), calibrated
    if not n:
        return
    share, before = n_trained / n, n_trained_before / n_before
    chance = hypergeom.cdf(n_trained, n + n_before, n_trained + n_trained_before, n)
    require(
        share >= before - _TOLERATED_DROP or chance > _SIGNIFICANCE,
        "The calibration was made with `unknowns_in_training=True`, but the model was trained on "
        f"{what} for only {share:.0%} of {n:,} new spectra, against {before:.0%} in the "
        "calibration. Calibrate on molecules that the model was not trained on.",
    )
