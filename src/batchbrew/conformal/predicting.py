"""The prediction job: cut each list, then give the top annotations their q-values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal import metrics, molecules, verdicts
from batchbrew.conformal.annotations import AbsentShare
from batchbrew.conformal.cutting import CONFIDENCE, Cut, Cutter, Kept, cut, place_column
from batchbrew.conformal.fitted import Fitted
from batchbrew.conformal.hits import FORMULA, STRUCTURE
from batchbrew.conformal.lists import Partition, repeat_notes
from batchbrew.conformal.reading import Candidates
from batchbrew.conformal.settings import COMPUTED_VARIABLES
from batchbrew.conformal.shift import SAMPLE_SPECTRA, Shift, find_shift
from batchbrew.conformal.thresholds import TOO_FEW
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, TablePart, by_bucket
from batchbrew.engine.tasks import busy_buckets
from batchbrew.errors import require
from batchbrew.formats.molecules.candidates import CandidateColumns, variable_column
from batchbrew.stats.hashing import uniform
from batchbrew.stats.quantiles import fewest_scores

_NOTABLE_ABSENT_SHARE = 0.2
_QVALUE_COLUMNS = {STRUCTURE: "qvalue", FORMULA: "formula_qvalue"}
_SPECTRUM_COLUMNS = (
    *("run", "spectrum_id", "n_candidates", "set_size", "group", "threshold", "flag"),
    *("top_candidate", "confidence", "qvalue", "formula", "formula_qvalue", "covered"),
)


@dataclass
class Predicted:
    tables: dict[str, list[TablePart]]
    summary: dict[str, Any]
    kept: list[Kept]
    """For arrays, whose table of sets is made only on demand."""


@dataclass
class Finished:
    spectra: TablePart
    totals: pl.DataFrame
    """By group."""
    n_empty: int
    n_flagged: int
    has_formulas: bool
    outcomes: pl.DataFrame | None
    errors: pl.DataFrame | None
    molecules: Scattered | None


def predict(
    engine: Engine,
    fitted: Fitted,
    candidates: Candidates,
    reweight: bool,
    named: Mapping[str, str],
    needs_sets: bool,
) -> Predicted:
    settings = fitted.settings
    require(
        not reweight or (settings.method != "neighbors" and settings.coverage_probability is None),
        "Reweighting needs a marginal or cluster calibration without coverage_probability.",
    )
    over_lists, cutter, shift = _lists(engine, fitted, candidates, named), Cutter.of(fitted), None
    if reweight:
        shift = _shift(engine, fitted, over_lists("Comparing", _variables, cutter=cutter))
        cutter = Cutter.of(fitted, shift)
    cuts: list[Cut] = over_lists("Cutting", cut, cutter=cutter, needs_sets=needs_sets)
    pieces = [part.spectra for part in cuts]
    shift = shift or _shift(engine, fitted, pieces)

    qvalues, accepted, absent = {}, {}, {}
    for level in cuts[0].counts:
        counts = np.sum([part.counts[level] for part in cuts], axis=0)
        qvalues[level], absent[level] = fitted.annotators[level].qvalues(counts)
        accepted[level] = verdicts.accepted(qvalues[level], counts)
    n_buckets = busy_buckets(engine, 2 * sum(piece.size for piece in pieces), len(pieces))
    finished = engine.map(
        "Writing spectra",
        _finish,
        pieces,
        qvalues=qvalues,
        n_buckets=0 if candidates.is_array else n_buckets,
    )
    sent = by_bucket([part.molecules for part in finished if part.molecules])
    tables = {
        "spectra": [part.spectra for part in finished],
        "sets": [part.sets for part in cuts if part.sets],
        "molecules": engine.map("Writing molecules", molecules.finish, sent),
    }
    summary = _summary(fitted, finished, accepted, absent.get(STRUCTURE), shift, reweight)
    summary["notes"] += repeat_notes(sum(part.n_repeats for part in cuts))
    kept = [part.kept for part in cuts if part.kept]
    return Predicted({name: table for name, table in tables.items() if table}, summary, kept)


def _lists(
    engine: Engine, fitted: Fitted, candidates: Candidates, named: Mapping[str, str]
) -> Callable[..., list[Any]]:
    """A function that maps a stage over whole lists, with the arguments of `Engine.map`."""
    if candidates.is_array:
        require(
            len(fitted.evidence) == 1, "This calibration combines several columns. Give a table."
        )
        parts = candidates.array_parts(engine, fitted.settings, salt=2)
        return lambda label, stage, **shared: engine.map(label, stage, parts, **shared)
    axes = [axis for axis in fitted.groups.axes if axis.name not in COMPUTED_VARIABLES]
    columns = CandidateColumns(
        fitted.evidence,
        {axis.name: axis.categories is None for axis in axes},
        ("smiles",) if "similarity" in fitted.settings.condition_on else (),
        "The calibration was made with it. Add it, or calibrate without it.",
        named,
    )
    return lambda label, stage, **shared: candidates.map(engine, label, columns, stage, **shared)[0]


def _variables(partition: Partition, store: Store, cutter: Cutter) -> Piece:
    return store.put(cutter.describe(partition).spectra)


def _shift(engine: Engine, fitted: Fitted, pieces: Sequence[Piece]) -> Shift:
    share = SAMPLE_SPECTRA / sum(piece.rows for piece in pieces)
    samples = engine.map("Comparing", _sample, pieces, share=share, seed=fitted.settings.seed)
    return find_shift(fitted.spectra, pl.concat(samples).sort("key"))


def _sample(piece: Piece, store: Store, share: float, seed: int) -> pl.DataFrame:
    spectra = piece.scan().select("key", pl.selectors.starts_with(variable_column(""))).collect()
    return spectra.filter(uniform(spectra["key"].to_numpy(), seed, "shift") < share)


def _finish(
    piece: Piece, store: Store, qvalues: Mapping[str, np.ndarray], n_buckets: int
) -> Finished:
    spectra = piece.read().rechunk().rename({CONFIDENCE: "confidence"})
    for level, name in _QVALUE_COLUMNS.items():
        if level in qvalues:
            values = pl.Series(name, qvalues[level]).gather(spectra[place_column(level)])
            spectra = spectra.with_columns(values)
        elif level == STRUCTURE or "formula" in spectra:
            spectra = spectra.with_columns(pl.lit(None, pl.Float64).alias(name))
    # Confidence, which is at most 1, decides only among hits of one place.
    merit = pl.col("confidence") - (2 * pl.col(place_column(STRUCTURE)) if qvalues else 0)
    outcomes = errors = None
    if "covered" in spectra:
        outcomes, errors = metrics.count_outcomes(spectra), verdicts.count_errors(spectra)
        spectra = spectra.with_columns(covered=pl.when("has_truth").then("covered"))
    groups, sizes = spectra["group"].to_numpy(), spectra["set_size"].to_numpy()
    terms = {"n_spectra": None, "n_candidates": spectra["n_candidates"].to_numpy(), "n_kept": sizes}
    totals = {name: np.bincount(groups, term).astype(int) for name, term in terms.items()}
    return Finished(
        store.emit(spectra[[name for name in _SPECTRUM_COLUMNS if name in spectra]]),
        pl.DataFrame(totals).with_row_index("group"),
        int(np.count_nonzero(sizes == 0)),
        spectra["flag"].count(),
        "formula" in spectra,
        outcomes,
        errors,
        molecules.send(spectra.with_columns(merit=merit), store, n_buckets) if n_buckets else None,
    )


def _summary(
    fitted: Fitted,
    finished: Sequence[Finished],
    accepted: Mapping[str, Mapping[str, int]],
    absent: AbsentShare | None,
    shift: Shift,
    reweight: bool,
) -> dict[str, Any]:
    settings = fitted.settings
    by_group = pl.concat(part.totals for part in finished).group_by("group").sum().sort("group")
    by_group = by_group.filter(by_group["n_spectra"] > 0)
    total = by_group.drop("group").sum().row(0, named=True)
    outcomes = [part.outcomes for part in finished]
    summary = {
        "job": "predict",
        **total,
        "n_empty": sum(part.n_empty for part in finished),
        "n_flagged": sum(part.n_flagged for part in finished),
        "mean_set_size": total["n_kept"] / total["n_spectra"],
        "group_sizes": by_group["group", "n_spectra", "n_kept"].rows(),
        "accepted": accepted.get(STRUCTURE),
        "formulas_accepted": accepted.get(FORMULA),
        "absent_share": absent and absent.estimate,
        "assumed_absent_share": absent and absent.assumed,
        "measured": verdicts.measured([p.errors for p in finished if p.errors is not None]),
        "shift": {
            "auc": shift.auc,
            "detected": shift.detected,
            "reweighted": reweight,
            "effective_n": shift.effective_size(fitted.spectra) if reweight else None,
        },
        "metrics": metrics.summarise(outcomes, settings.alpha, settings.seed),
        "settings": asdict(settings),
    }
    notes = _notes(fitted, summary) + verdicts.alarms(summary)
    if not fitted.annotators:
        notes.append(
            "The q-values are empty: this calibration is of format version 1, which cannot allow "
            "for truths that are absent from the lists. Calibrate again. The sets are unchanged."
        )
    elif finished[0].has_formulas and FORMULA not in accepted:
        notes.append(
            "formula_qvalue is empty: the calibration had no formulas. Calibrate again, on "
            "candidates with a formula column, or with smiles and the extra `molecules`."
        )
    return summary | {"notes": notes}


def _notes(fitted: Fitted, summary: Mapping[str, Any]) -> list[str]:
    n_flagged, shift = summary["n_flagged"], summary["shift"]
    notes, settings = [], fitted.settings
    if TOO_FEW in (threshold.flag for threshold in fitted.thresholds):
        needed = fewest_scores(settings.alpha, settings.coverage_probability)
        notes.append(
            f"All lists are whole: the calibration needs spectra of at least {needed} molecules."
        )
    elif n_flagged:
        notes.append(f"{n_flagged:,} lists are returned whole. The column flag says why.")
    if shift["detected"]:
        remedy = "Coverage and q-values may not hold. Calibrate on like spectra, or reweight."
        if shift["reweighted"]:
            size = f"an effective n of {shift['effective_n']:,.0f}"
            remedy = f"Sets are reweighted, to {size}; q-values are not."
        if (summary["absent_share"] or 0) >= _NOTABLE_ABSENT_SHARE:
            remedy += " Absent truths, which the q-values allow for, may explain part of it."
        notes.append(
            f"These spectra differ from the calibration set (AUC {shift['auc']:.2f}). {remedy}"
        )
    return notes
