"""`calibrate`, the `Calibration` that it returns, and the `Prediction` that this makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Unpack, overload

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from batchbrew.conformal.calibrate.job import learn_rule
from batchbrew.conformal.lists.candidates import candidates_of
from batchbrew.conformal.predict.job import apply_rule
from batchbrew.conformal.rule import FILES, Rule
from batchbrew.conformal.settings import Settings
from batchbrew.engine.job import JobOptions, start_job
from batchbrew.errors import as_percent, require
from batchbrew.formats.io.paths import PathLike, as_path
from batchbrew.formats.results import documents, output
from batchbrew.formats.tables.frames import Files, Frame, Kind

Scores = np.ndarray | Sequence[Sequence[float]]
_OUTPUTS = ("sets", "spectra", "molecules")


@dataclass(repr=False)
class Prediction(Generic[Kind]):
    summary: dict[str, Any]
    spectra: Kind
    """One row per spectrum, also where its set is empty."""
    _sets: Kind | Callable[[], Kind]
    mask: np.ndarray | None = None
    """For an array: which of its cells are kept."""
    molecules: Kind | None = None
    """One row per top candidate: its q-value, best annotation, runs and number of spectra."""

    @property
    def sets(self) -> Kind:
        """One row per kept candidate."""
        if callable(self._sets):
            self._sets = self._sets()
        return self._sets

    @property
    def metrics(self) -> dict[str, Any] | None:
        """Coverage, size and accuracy with 95% intervals, where the truth was given."""
        return self.summary["metrics"]

    def __getstate__(self) -> dict[str, Any]:
        """With the rows themselves, since the files behind lazy tables may not last."""
        state = vars(self) | {"_sets": self.sets}
        lazy = {name: table for name, table in state.items() if isinstance(table, pl.LazyFrame)}
        return state | {name: table.collect().lazy() for name, table in lazy.items()}

    def __repr__(self) -> str:
        coverage = f", coverage {self.metrics['coverage']:.1%}" if self.metrics else ""
        size = self.summary["mean_set_size"]
        return f"<Prediction: {self.summary['n_spectra']:,} spectra, mean set {size:.2f}{coverage}>"


@dataclass(repr=False)
class Calibration:
    rule: Rule
    summary: dict[str, Any]

    @overload
    def predict(
        self,
        table: Scores,
        labels: ArrayLike | None = None,
        *,
        reweight: bool = False,
        **options: Unpack[JobOptions],
    ) -> Prediction[pl.DataFrame]: ...

    @overload
    def predict(
        self,
        table: Files | Kind,
        labels: ArrayLike | None = None,
        *,
        reweight: bool = False,
        truth: PathLike | None = None,
        spectrum_id_col: str | None = None,
        candidate_id_col: str | None = None,
        is_correct_col: str | None = None,
        run_col: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Prediction[Kind]: ...

    def predict(
        self,
        table: Files | Scores | Frame,
        labels: ArrayLike | None = None,
        *,
        reweight: bool = False,
        truth: PathLike | None = None,
        spectrum_id_col: str | None = None,
        candidate_id_col: str | None = None,
        is_correct_col: str | None = None,
        run_col: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Prediction[Any]:
        """A shortlist for each spectrum, and a q-value for its top candidate.

        `table` and `labels` are as for `calibrate`; the truth is optional and gives metrics.
        `reweight` corrects the thresholds for spectra that differ from the calibration set.
        """
        candidates = candidates_of(table, labels, truth)
        named = _named_columns(spectrum_id_col, candidate_id_col, is_correct_col, run_col)
        out = options.get("out")
        require(
            out is None or not (as_path(out) / FILES[0]).exists(),
            f"{out} holds a calibration, which the result would replace. Choose another `out`.",
        )

        def recipe() -> object:
            return self.rule.encode(), reweight, named, candidates.truth

        with start_job(options, candidates.sources, _OUTPUTS, recipe) as job:
            applied = apply_rule(job.engine, self.rule, candidates, reweight, named)
            tables: dict[str, Any] = job.finish(applied.written(), applied.summary, {})
            if not candidates.sources:
                tables, job.lends_work_files = {n: t.collect() for n, t in tables.items()}, False
        return Prediction(applied.summary, **candidates.present(tables, applied.kept))

    def save(self, folder: PathLike) -> None:
        with start_job({"out": folder, "report": False}, [], FILES) as job:
            job.finish({}, self.summary, self.rule.encode())

    @classmethod
    def load(cls, folder: PathLike) -> "Calibration":
        rule = Rule.load(path := as_path(folder))
        return cls(rule, documents.load(path / output.SUMMARY, "result", output.FORMAT_VERSION))

    def __repr__(self) -> str:
        settings = self.rule.settings
        return (
            f"<Calibration: {as_percent(1 - settings.alpha)} coverage by {settings.nonconformity} "
            f"and {settings.method}, from {self.rule.spectra.height:,} spectra>"
        )


def calibrate(
    table: Files | Scores | Frame,
    labels: ArrayLike | None = None,
    *,
    alpha: float = 0.1,
    nonconformity: str = "lac",
    method: str = "cluster",
    condition_on: str | Sequence[str] = "confidence",
    features: str | Sequence[str] | None = None,
    allow_empty: bool = False,
    randomized: bool = False,
    lower_is_better: bool = False,
    temperature: float | None = None,
    coverage_probability: float | None = None,
    unknowns_in_training: bool = False,
    truth: PathLike | None = None,
    spectrum_id_col: str | None = None,
    candidate_id_col: str | None = None,
    is_correct_col: str | None = None,
    run_col: str | None = None,
    seed: int = 42,
    **options: Unpack[JobOptions],
) -> Calibration:
    """Learn, from spectra with known truth, where to cut candidate lists.

    Parameters
    ----------
    table
        Files or a frame with one row per spectrum and candidate; or a spectra × candidates array
        of probabilities, in which NaN pads short lists.
    labels
        With an array: each row's true column, or -1 if the truth is not listed.
    alpha
        The share of sets that may miss the truth.
    nonconformity
        "lac" gives the smallest sets. "aps" adapts their size to each spectrum's difficulty, and
        "raps" also holds back long ones. `randomized` makes these two smaller by a random draw.
    method
        One threshold for each "cluster" of like spectra, one for all ("marginal"), or one from
        each spectrum's nearest "neighbors", which has no guarantee.
    condition_on
        "confidence", "precursor_mz", "n_candidates", "similarity", any column, or several.
    features
        The evidence to combine. By default `probability`, or else `score` and every `evidence_*`.
    allow_empty
        Give the textbook sets, which need not hold the top candidate.
    lower_is_better
        Whether a low value of the first feature is the better one.
    temperature
        Divide the scores by this before the softmax, in place of fitting their weights.
    coverage_probability
        Make coverage hold with this probability over calibration sets, not just on average.
    unknowns_in_training
        State that the model of `retrieve` was trained on the unknowns' molecules. Only then may
        it have been trained on those of the calibration.
    truth
        A table of `spectrum_id` and `inchikey` or `smiles`, in place of `is_correct`.
    options
        `out`, `format`, `ray`, `n_jobs`, `memory_limit`, `work_dir`, `n_partitions`, `progress`.
    """
    settings = Settings(
        float(alpha),
        nonconformity,
        method,
        _names(condition_on),
        allow_empty,
        randomized,
        lower_is_better,
        temperature,
        coverage_probability,
        seed,
    )
    candidates = candidates_of(table, labels, truth)
    named = _named_columns(spectrum_id_col, candidate_id_col, is_correct_col, run_col)
    with start_job(
        options, candidates.sources, FILES, lambda: (settings, features, named, candidates.truth)
    ) as job:
        evidence = _names(features or ())
        rule, summary = learn_rule(
            job.engine, candidates, settings, evidence, named, unknowns_in_training
        )
        job.finish({}, summary, rule.encode() if job.output else {})
    return Calibration(rule, summary)


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _named_columns(*columns: str | None) -> Mapping[str, str]:
    roles = ("spectrum_id", "candidate_id", "is_correct", "run")
    return {role: name for role, name in zip(roles, columns, strict=True) if name is not None}
