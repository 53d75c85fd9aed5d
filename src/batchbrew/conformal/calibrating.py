"""The calibration job: survey the lists, tune on a part, and set thresholds from the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.annotations import Annotator
from batchbrew.conformal.describe import Described, molecule_keys
from batchbrew.conformal.fitted import Fitted
from batchbrew.conformal.groups import Groups, find_groups
from batchbrew.conformal.hits import FORMULA, STRUCTURE, calibration_hits
from batchbrew.conformal.lists import Lists, Partition, adjacent_lists, load, repeat_notes
from batchbrew.conformal.reading import Candidates, keep
from batchbrew.conformal.scorer import Scorer
from batchbrew.conformal.settings import COMPUTED_VARIABLES, FEWEST_TO_TUNE, Settings
from batchbrew.conformal.survey import Survey, surveyed
from batchbrew.conformal.thresholds import TOO_FEW, group_threshold
from batchbrew.conformal.tuning import tune
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Store, read_all
from batchbrew.errors import require
from batchbrew.formats.molecules.candidates import PROBABILITY, CandidateColumns, evidence_column
from batchbrew.stats.grouping import sorting_order
from batchbrew.stats.hashing import seeded, uniform
from batchbrew.stats.quantiles import fewest_scores
from batchbrew.stats.segments import count_distinct

_TUNING_SHARE = 0.25
_MOST_TUNING_MOLECULES = 2500
_MOST_TUNING_CANDIDATES = 500_000
_FEWEST_FOR_QVALUES = 100
_MOLECULES_FOR_QVALUES = (2500, 10_000)
_CANDIDATES_FOR_QVALUES = 250_000
_SPECTRA_FOR_REPORTING_GROUPS = 5000


def fit(
    engine: Engine,
    candidates: Candidates,
    settings: Settings,
    features: tuple[str, ...] | None,
    named: Mapping[str, str],
) -> tuple[Fitted, dict[str, Any]]:
    partitions, evidence = _partitions(engine, candidates, settings, features, named)
    is_probability = evidence == (PROBABILITY,)
    require(
        not (is_probability and (settings.lower_is_better or settings.temperature)),
        "Probabilities are taken as they are: lower_is_better and temperature apply to scores.",
    )
    survey = surveyed(engine, partitions, settings)
    share = _tuning_share(survey, settings, is_probability)
    shared = {"settings": settings, "ids_are_positions": survey.ids_are_positions}
    scorer = Scorer(settings.nonconformity, settings.randomized, settings.seed)
    if not is_probability or settings.nonconformity == "raps":
        drawn_share = share or min(FEWEST_TO_TUNE / survey.n_molecules, 1)
        drawn = engine.map("Tuning", _draw, partitions, share=drawn_share, **shared)
        facts = {"is_probability": is_probability, "may_use_truth": share > 0}
        (scorer,) = engine.map("Tuning", _tune, [drawn], settings=settings, **facts)

    shares = {"share": share, "hit_share": _hit_share(survey)}
    described = engine.map("Scoring", _describe, partitions, scorer=scorer, **shares, **shared)
    tuning, spectra, tuning_hits, hits = (
        _in_hash_order(parts, settings.seed) for parts in zip(*described, strict=True)
    )
    annotators = {
        level: Annotator.of(tuning_hits.filter(level=level), hits.filter(level=level), scorer)
        for level in (STRUCTURE, FORMULA)
        if level == STRUCTURE or (hits["level"] == level).any()
    }
    groups = _groups(tuning, spectra, settings, survey.n_molecules)
    clusters = [spectra]
    if settings.method == "cluster":
        spectra = spectra.with_columns(group=groups.assign(spectra))
        members = spectra["group", "molecule", "score"]
        clusters = [members.filter(group=group) for group in range(len(groups.centres))]
    thresholds = tuple(
        engine.actors.map("Thresholds", group_threshold, clusters, settings=settings)
    )
    fitted = Fitted(
        settings,
        evidence,
        scorer,
        groups,
        thresholds,
        survey.ids_are_positions,
        spectra,
        annotators,
    )
    n_molecules = count_distinct(spectra["molecule"].to_numpy())
    is_untuned = not (is_probability or settings.temperature or share)
    notes = repeat_notes(survey.n_repeats) + _notes(fitted, n_molecules, survey, is_untuned)
    return fitted, _summary(fitted, n_molecules, tuning.height, survey.n_unlisted, notes)


def _tuning_share(survey: Survey, settings: Settings, is_probability: bool) -> float:
    """The share of molecules that tune, and so set no threshold."""
    fits_weights = not is_probability and settings.temperature is None
    has_use = fits_weights or settings.nonconformity == "raps" or settings.method == "cluster"
    if not has_use or survey.n_molecules < FEWEST_TO_TUNE:
        return 0.0
    by_candidates = max(
        _MOST_TUNING_CANDIDATES / survey.n_candidates, FEWEST_TO_TUNE / survey.n_molecules
    )
    return min(_TUNING_SHARE, _MOST_TUNING_MOLECULES / survey.n_molecules, by_candidates)


def _hit_share(survey: Survey) -> float:
    """The share of molecules that q-values rest on. More would only take longer."""
    fewest, most = (count / survey.n_molecules for count in _MOLECULES_FOR_QVALUES)
    return min(max(_CANDIDATES_FOR_QVALUES / survey.n_candidates, fewest), most)


def _in_hash_order(parts: Sequence[pl.DataFrame], seed: int) -> pl.DataFrame:
    spectra = pl.concat(parts, rechunk=True)
    return spectra[sorting_order(seeded(spectra["key"].to_numpy(), seed, "order"))]


def _groups(
    tuning: pl.DataFrame, spectra: pl.DataFrame, settings: Settings, n_molecules: int
) -> Groups:
    fewest = fewest_scores(settings.alpha, settings.coverage_probability)
    smallest = max(settings.group_size, fewest) if n_molecules >= FEWEST_TO_TUNE else np.inf
    if settings.method != "cluster":
        spectra = spectra.head(_SPECTRA_FOR_REPORTING_GROUPS)
    drawn_from = tuning if tuning.height else spectra
    return find_groups(settings.condition_on, drawn_from, spectra, smallest, settings.seed)


def _partitions(
    engine: Engine,
    candidates: Candidates,
    settings: Settings,
    features: tuple[str, ...] | None,
    named: Mapping[str, str],
) -> tuple[Sequence[Partition], tuple[str, ...]]:
    if candidates.is_array:
        require(candidates.labels is not None, "To calibrate on an array, give its labels.")
        return candidates.array_parts(engine, settings, salt=1), (PROBABILITY,)
    variables = dict.fromkeys(
        name for name in settings.condition_on if name not in COMPUTED_VARIABLES
    )
    required = ("is_correct", *(["smiles"] if "similarity" in settings.condition_on else []))
    remedy = "Add it, or name other columns as features or to condition on."
    partitions, layout = candidates.map(
        engine, "Reading", CandidateColumns(features, variables, required, remedy, named), keep
    )
    return partitions, tuple(layout.evidence)


def _draw(
    partition: Partition, store: Store, settings: Settings, ids_are_positions: bool, share: float
) -> Piece:
    lists = load(partition, settings.sign)
    is_drawn = _is_tuning(lists, molecule_keys(lists, ids_are_positions), share, settings.seed)
    is_drawn &= lists.is_listed
    is_correct = np.zeros(lists.lengths.sum(), bool)
    is_correct[lists.correct_cells] = True
    cells = np.flatnonzero(np.repeat(is_drawn, lists.lengths))
    columns = {
        "spectrum_key": np.repeat(lists.keys[is_drawn], lists.lengths[is_drawn]),
        **{
            evidence_column(str(n)): values[cells].astype(float)
            for n, values in enumerate(lists.evidence)
        },
        "is_correct": is_correct[cells],
    }
    return store.put(pl.DataFrame(columns))


def _tune(
    drawn: Sequence[Piece],
    store: Store,
    settings: Settings,
    is_probability: bool,
    may_use_truth: bool,
) -> Scorer:
    rows = read_all(drawn)
    # In a fixed order, so that the fit does not depend on the input's.
    return tune(
        adjacent_lists(rows.sort(rows.columns).rechunk()), settings, is_probability, may_use_truth
    )


def _describe(
    partition: Partition,
    store: Store,
    scorer: Scorer,
    share: float,
    hit_share: float,
    settings: Settings,
    ids_are_positions: bool,
) -> tuple[pl.DataFrame, ...]:
    """The spectra that list their truth, and then top hits: those that tune, and the others."""
    lists = load(partition, scorer.sign(settings.sign))
    described = Described(lists, scorer, settings.condition_on)
    molecules = molecule_keys(lists, ids_are_positions)
    spectra = described.spectra.drop("has_truth")
    spectra = spectra.with_columns(score=described.true_scores(), molecule=molecules)
    is_tuning = _is_tuning(lists, molecules, share, settings.seed)
    is_drawn = lists.has_truth & (uniform(molecules, settings.seed, "hits") < hit_share)
    tunes_hits = is_tuning & (scorer.weights is not None)  # probabilities need no fit
    hits = calibration_hits(described, scorer, molecules, tunes_hits | (is_drawn & ~is_tuning))
    of_tuning = uniform(hits["molecule"].to_numpy(), settings.seed, "tuning") < share
    return (
        spectra.filter(lists.is_listed & is_tuning),
        spectra.filter(lists.is_listed & ~is_tuning),
        hits.filter(of_tuning),
        hits.filter(~of_tuning),
    )


def _is_tuning(lists: Lists, molecules: np.ndarray, share: float, seed: int) -> np.ndarray:
    return lists.has_truth & (uniform(molecules, seed, "tuning") < share if share else False)


def _notes(fitted: Fitted, n_molecules: int, survey: Survey, is_untuned: bool) -> list[str]:
    settings, notes = fitted.settings, []
    flags = [threshold.flag for threshold in fitted.thresholds]
    if survey.n_unknown:
        notes.append(f"{survey.n_unknown:,} spectra have no known truth, and take no part.")
    if survey.n_unlisted:
        notes.append(
            f"{survey.n_unlisted:,} spectra do not list their truth. They inform the q-values and "
            "set no threshold, since a set's guarantee is for truths that are listed."
        )
    if TOO_FEW in flags:
        needed = fewest_scores(settings.alpha, settings.coverage_probability)
        notes.append(
            f"Every list will be returned whole: alpha {settings.alpha:g} needs calibration "
            f"spectra of at least {needed} molecules, and there are {n_molecules}."
        )
    if is_untuned:
        notes.append(
            f"With under {FEWEST_TO_TUNE} molecules nothing is fitted: the temperature is the "
            "spread of the scores."
        )
    weights = fitted.scorer.weights or ()
    if len(weights) == 1 and weights[0] * settings.sign < 0:
        notes.append(
            f"{'Lower' if weights[0] < 0 else 'Higher'} scores proved better, and are ranked so."
        )
    if n_molecules < _FEWEST_FOR_QVALUES:
        notes.append(
            f"q-values rest on only {n_molecules} molecules. They need {_FEWEST_FOR_QVALUES} "
            "or more."
        )
    else:
        notes += [
            f"Few {level}s can pass an FDR: only {len(annotator.hidden)} spectra have a wrong "
            f"{level} on their list, to show what a hit looks like when the truth is absent. "
            "Keep the lower hits, or "
            + ("search by mass." if level == FORMULA else "add standards that are not listed.")
            for level, annotator in fitted.annotators.items()
            if len(annotator.hidden) < _FEWEST_FOR_QVALUES / 2
        ]
    return notes


def _summary(
    fitted: Fitted, n_molecules: int, n_tuning: int, n_unlisted: int, notes: list[str]
) -> dict[str, Any]:
    weights = fitted.scorer.weights
    return {
        "job": "calibrate",
        "n_spectra": fitted.spectra.height,
        "n_molecules": n_molecules,
        "n_tuning_spectra": n_tuning,
        "n_unlisted": n_unlisted,
        "top_1": fitted.spectra["top_correct"].mean(),
        "weights": weights and dict(zip(fitted.evidence, weights, strict=True)),
        "groups": [
            {
                "threshold": None if t.score is None else 1 + t.score,
                "flag": t.flag,
                "n_spectra": t.n_spectra,
                "n_molecules": t.n_molecules,
            }
            for t in fitted.thresholds
        ],
        "settings": asdict(fitted.settings),
        "notes": notes,
    }
