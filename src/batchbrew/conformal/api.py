"""`calibrate`, for paths, frames and arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from batchbrew.conformal.calibrating import fit
from batchbrew.conformal.calibration import Calibration, named_columns
from batchbrew.conformal.fitted import FILES
from batchbrew.conformal.provenance import Provenance
from batchbrew.conformal.reading import Candidates
from batchbrew.conformal.settings import Settings
from batchbrew.engine.job import JobOptions, start_job
from batchbrew.formats.io.paths import PathLike


def calibrate(
    table: Any,
    labels: Any = None,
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
        "lac", "aps" or "raps". `randomized` draws the last two at random within a candidate.
    method
        "marginal", "cluster" or "neighbors".
    condition_on
        "confidence", "precursor_mz", "n_candidates", "similarity", any column, or several.
    features
        The evidence to combine. By default `probability`, or else `score` and every `evidence_*`.
    allow_empty
        Give the textbook sets, which need not hold the top candidate.
    lower_is_better, temperature
        For the first feature, and for a softmax that is not to be fitted.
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
    candidates = Candidates.of(table, labels, truth)
    named = named_columns(spectrum_id_col, candidate_id_col, is_correct_col, run_col)
    with start_job(
        options, candidates.sources, FILES, lambda: (settings, features, named, candidates.truth)
    ) as job:
        fitted, summary = fit(
            job.engine, candidates, settings, _names(features or ()) or None, named
        )
        provenance = Provenance.of(candidates.found, _names(features or ()), unknowns_in_training)
        fitted, summary["scored_by"] = replace(fitted, provenance=provenance), provenance.scored_by
        summary["notes"] += provenance.notes()
        job.finish({}, summary, fitted.encode() if job.output else {})
    return Calibration(fitted, summary)


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
