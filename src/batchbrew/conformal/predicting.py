"""The prediction job: cut each list, then give the top annotations their q-values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal import metrics, molecules
from batchbrew.conformal.calibrating import check_array_variables
from batchbrew.conformal.describe import Described, molecule_keys
from batchbrew.conformal.fitted import Fitted
from batchbrew.conformal.lists import Lists, Partition, load
from batchbrew.conformal.reading import Candidates
from batchbrew.conformal.settings import COMPUTED_VARIABLES
from batchbrew.conformal.shift import SAMPLE_SPECTRA, Shift, find_shift
from batchbrew.conformal.thresholds import (
    TOO_FEW,
    TRUTH_MISSING,
    neighbor_thresholds,
    one_per_molecule,
)
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, TablePart, by_bucket
from batchbrew.errors import require
from batchbrew.formats.candidates import CandidateColumns, variable_column
from batchbrew.stats.hashing import uniform
from batchbrew.stats.quantiles import benjamini_hochberg, fewest_scores, weighted_thresholds

Q_THRESHOLDS = np.arange(1, 51) / 100
_CONFIDENCE = variable_column("confidence")


@dataclass
class Cut:
    spectra: Piece
    wrong_above: np.ndarray
    """How many spectra have each number of wrong calibration hits at or above their confidence."""
    sets: TablePart | None
    kept: np.ndarray | None


@dataclass
class Predicted:
    tables: dict[str, list[TablePart]]
    summary: dict[str, Any]
    kept: list[tuple[Lists, np.ndarray]]
    """For arrays, whose table of sets is made only on demand."""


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
    arrays = _array_parts(engine, fitted, candidates)

    def over_lists(label: str, stage: Any, **shared: Any) -> list[Any]:
        if arrays:
            return engine.map(label, stage, arrays, fitted=fitted, **shared)
        return candidates.map(
            engine, label, _columns(fitted, named), stage, fitted=fitted, **shared
        )[0]

    shift = _shift(engine, fitted, over_lists("Comparing", _variables)) if reweight else None
    cuts: list[Cut] = over_lists("Cutting", _cut, shift=shift, needs_sets=needs_sets or not arrays)
    pieces = [cut.spectra for cut in cuts]
    shift = shift or _shift(engine, fitted, pieces)
    counts = np.sum([cut.wrong_above for cut in cuts], axis=0)
    pvalues = (1 + np.arange(len(counts))) / (fitted.spectra["molecule"].n_unique() + 1)
    qvalues = benjamini_hochberg(pvalues, counts)
    n_buckets = 0 if arrays else engine.buckets_for(2 * sum(piece.size for piece in pieces))
    finished = engine.map("Writing spectra", _finish, pieces, qvalues=qvalues, n_buckets=n_buckets)
    parts, totals, outcomes, sent = zip(*finished, strict=True)
    by_group = pl.concat(totals).group_by("group").sum().sort("group")
    total = by_group.drop("group").sum().row(0, named=True)
    summary = {
        "job": "predict",
        **total,
        "mean_set_size": total["n_kept"] / total["n_spectra"],
        "group_sizes": by_group.select("group", "n_spectra", "n_kept").rows(),
        "accepted": {f"{q:g}": int(counts[qvalues <= q].sum()) for q in Q_THRESHOLDS},
        "shift": {
            "auc": shift.auc,
            "detected": shift.detected,
            "reweighted": reweight,
            "effective_n": shift.effective_size(fitted.spectra) if reweight else None,
        },
        "metrics": metrics.summarise(outcomes, settings.alpha, settings.seed),
        "settings": asdict(settings),
    }
    summary["notes"] = _notes(fitted, summary)
    tables = {"spectra": list(parts), "sets": [cut.sets for cut in cuts if cut.sets]}
    tables["molecules"] = engine.map(
        "Writing molecules", molecules.finish, by_bucket(list(filter(None, sent)))
    )
    kept = [
        (lists, cut.kept) for lists, cut in zip(arrays, cuts, strict=False) if cut.kept is not None
    ]
    return Predicted({name: table for name, table in tables.items() if table}, summary, kept)


def _array_parts(engine: Engine, fitted: Fitted, candidates: Candidates) -> list[Lists]:
    if not candidates.is_array:
        return []
    require(len(fitted.evidence) == 1, "This calibration combines several columns. Give a table.")
    check_array_variables(fitted.settings)
    return candidates.array_parts(engine, salt=2)


def _columns(fitted: Fitted, named: Mapping[str, str]) -> CandidateColumns:
    variables = {
        a.name: a.categories is None for a in fitted.groups.axes if a.name not in COMPUTED_VARIABLES
    }
    required = ("smiles",) if "similarity" in fitted.settings.condition_on else ()
    remedy = "The calibration was made with it. Add it, or calibrate without it."
    return CandidateColumns(fitted.evidence, variables, required, remedy, named)


def _described(partition: Partition, fitted: Fitted) -> Described:
    lists = load(partition, -1 if (fitted.scorer.weights or (1,))[0] < 0 else 1)
    return Described(lists, fitted.scorer, fitted.settings.condition_on)


def _variables(partition: Partition, store: Store, fitted: Fitted) -> Piece:
    return store.put(_described(partition, fitted).spectra)


def _shift(engine: Engine, fitted: Fitted, pieces: Sequence[Piece]) -> Shift:
    share = SAMPLE_SPECTRA / sum(piece.rows for piece in pieces)
    sample = pl.concat(
        engine.map("Comparing", _sample, pieces, share=share, seed=fitted.settings.seed)
    )
    return find_shift(fitted.spectra, sample.sort("key"))


def _sample(piece: Piece, store: Store, share: float, seed: int) -> pl.DataFrame:
    spectra = piece.scan().select("key", pl.selectors.starts_with(variable_column(""))).collect()
    return spectra.filter(uniform(spectra["key"].to_numpy(), seed, "shift") < share)


def _thresholds(
    fitted: Fitted, spectra: pl.DataFrame, groups: np.ndarray, shift: Shift | None
) -> tuple[np.ndarray, pl.Series]:
    """Each spectrum's threshold and, where that is infinite, the reason."""
    settings, calibration = fitted.settings, fitted.spectra
    is_clustered = settings.method == "cluster"
    places = groups if is_clustered else np.zeros_like(groups)
    thresholds = np.array([np.inf if t.score is None else t.score for t in fitted.thresholds])[
        places
    ]
    flags = pl.Series("flag", [t.flag for t in fitted.thresholds], pl.String).gather(places)
    if TOO_FEW in (threshold.flag for threshold in fitted.thresholds):
        return thresholds, flags
    if settings.method == "neighbors":
        thresholds = neighbor_thresholds(calibration, spectra, settings)
        return thresholds, pl.Series("flag", [None, TRUTH_MISSING]).gather(
            np.isinf(thresholds).astype(int)
        )
    if shift is not None:
        weights = shift.weights(spectra)
        for place in np.flatnonzero([t.score is not None for t in fitted.thresholds]):
            members = calibration.filter(group=place) if is_clustered else calibration
            thresholds[places == place] = weighted_thresholds(
                members["score"].to_numpy(),
                shift.weights(members),
                weights[places == place],
                settings.alpha,
            )
        flags = flags.set(
            flags.is_null() & pl.Series(np.isinf(thresholds)), "unlike the calibration spectra"
        )
    return thresholds, flags


def _cut(
    partition: Partition, store: Store, fitted: Fitted, shift: Shift | None, needs_sets: bool
) -> Cut:
    described = _described(partition, fitted)
    lists, spectra = described.lists, described.spectra
    groups = fitted.groups.assign(spectra)
    thresholds, flags = _thresholds(fitted, spectra, groups, shift)
    kept, cutoffs = np.empty(lists.lengths.sum(), bool), np.empty(len(groups))
    sizes = np.empty(len(groups), np.int64)
    for block, probabilities in described.blocks:
        rows = block.spectra
        cutoffs[rows] = fitted.scorer.cutoffs(probabilities, thresholds[rows], lists.keys[rows])
        if not fitted.settings.allow_empty:
            cutoffs[rows] = np.minimum(cutoffs[rows], described.confidence[rows])
        is_kept = probabilities >= cutoffs[rows, None]
        kept[block.cells] = is_kept.ravel()
        sizes[rows] = np.bitwise_count(np.packbits(is_kept, axis=1)).sum(axis=1)
    wrong = np.sort(
        one_per_molecule(fitted.spectra).filter(~pl.col("top_correct"))[_CONFIDENCE].to_numpy()
    )
    wrong_above = len(wrong) - np.searchsorted(wrong, described.confidence)
    spectra = (
        lists.identifiers(described.top_cells)
        .rename({"candidate_id": "top_candidate"})
        .hstack(spectra)
    )
    spectra = spectra.with_columns(
        flags,
        n_candidates=lists.lengths,
        set_size=sizes,
        group=groups,
        threshold=1 + thresholds,
        wrong_above=wrong_above,
    )
    if lists.has_truth.any() or (lists.table is not None and "is_correct" in lists.table):
        spectra = spectra.with_columns(
            covered=described.true_probability >= cutoffs,
            true_rank=described.rank_truths(),
            molecule=molecule_keys(lists, fitted.ids_are_positions),
        )
    sets = store.emit(set_table(described, sizes)) if needs_sets else None
    counts = np.bincount(wrong_above, minlength=len(wrong) + 1)
    return Cut(store.put(spectra), counts, sets, kept if lists.table is None else None)


def set_table(described: Described, sizes: np.ndarray) -> pl.DataFrame:
    """The kept candidates, best first within each list. Tied candidates share a rank."""
    lists = described.lists
    firsts = np.cumsum(sizes) - sizes
    cells, shares = np.empty(sizes.sum(), np.int64), np.empty(sizes.sum())
    for block, probabilities in described.blocks:
        rows, places = np.nonzero(np.arange(block.width) < sizes[block.spectra, None])
        columns = np.argsort(probabilities)[rows, block.width - 1 - places]
        targets = firsts[block.spectra][rows] + places
        cells[targets], shares[targets] = block.starts[rows] + columns, probabilities[rows, columns]
    positions, own_first = np.arange(len(cells)), np.repeat(firsts, sizes)
    is_new = (positions == own_first) | (shares != np.roll(shares, 1))
    ranks = np.maximum.accumulate(positions * is_new) - own_first + 1
    return lists.identifiers(cells).with_columns(rank=ranks, probability=shares)


def _finish(
    piece: Piece, store: Store, qvalues: np.ndarray, n_buckets: int
) -> tuple[TablePart, pl.DataFrame, pl.DataFrame | None, Scattered | None]:
    spectra = piece.read().rechunk()
    spectra = spectra.with_columns(
        qvalue=qvalues[spectra["wrong_above"].to_numpy()], confidence=_CONFIDENCE
    )
    columns = [
        pl.col("^run$"),
        "spectrum_id",
        "n_candidates",
        "set_size",
        "group",
        "threshold",
        "flag",
    ]
    columns += ["top_candidate", "confidence", "qvalue"]
    has_outcomes = "covered" in spectra.columns
    if has_outcomes:
        columns.append(pl.when("has_truth").then("covered").alias("covered"))
    totals = (
        spectra.group_by("group")
        .agg(
            n_spectra=pl.len(),
            n_candidates=pl.col("n_candidates").sum(),
            n_kept=pl.col("set_size").sum(),
            n_empty=(pl.col("set_size") == 0).sum(),
            n_flagged=pl.col("flag").count(),
        )
        .cast(pl.Int64)
    )
    return (
        store.emit(spectra.select(columns)),
        totals,
        metrics.count_outcomes(spectra) if has_outcomes else None,
        molecules.send(spectra, store, n_buckets) if n_buckets else None,
    )


def _notes(fitted: Fitted, summary: Mapping[str, Any]) -> list[str]:
    notes, shift, settings = [], summary["shift"], fitted.settings
    if TOO_FEW in (threshold.flag for threshold in fitted.thresholds):
        needed = fewest_scores(settings.alpha, settings.coverage_probability)
        notes.append(
            f"All lists are whole: the calibration needs spectra of at least {needed} molecules."
        )
    elif summary["n_flagged"]:
        notes.append(
            f"{summary['n_flagged']:,} lists are returned whole. The column flag says why."
        )
    if shift["detected"]:
        remedy = (
            f"Sets are reweighted, to an effective n of {shift['effective_n']:,.0f}; q-values "
            "are not."
            if shift["reweighted"]
            else "Coverage and q-values may not hold. Calibrate on like spectra, or reweight."
        )
        notes.append(
            f"These spectra differ from the calibration set (AUC {shift['auc']:.2f}). {remedy}"
        )
    return notes
