"""The calibration job: survey the lists, tune on a part, and set thresholds from the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.describe import Described, molecule_keys
from batchbrew.conformal.fitted import Fitted
from batchbrew.conformal.groups import find_groups
from batchbrew.conformal.lists import Lists, Partition, adjacent_lists, load
from batchbrew.conformal.reading import Candidates, keep
from batchbrew.conformal.scorer import Scorer
from batchbrew.conformal.settings import COMPUTED_VARIABLES, FEWEST_TO_TUNE, Settings
from batchbrew.conformal.thresholds import TOO_FEW, TRUTH_MISSING, group_threshold
from batchbrew.conformal.tuning import tune
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Store, read_all
from batchbrew.errors import require
from batchbrew.formats.candidates import PROBABILITY, CandidateColumns, evidence_column
from batchbrew.stats.hashing import seeded, uniform
from batchbrew.stats.quantiles import fewest_scores

_TUNING_SHARE = 0.25
_MOST_TUNING_MOLECULES = 2500
_MOST_TUNING_CANDIDATES = 500_000
_LONGEST_LIST_OF_POSITIONS = 20_000
_FEWEST_FOR_QVALUES = 100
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
    surveys, ids = zip(
        *engine.map("Surveying", _survey, partitions, settings=settings), strict=True
    )
    survey = pl.concat(surveys)
    n_unknown, survey = int((~survey["has_truth"]).sum()), survey.filter("has_truth")
    _check_truth(survey, settings.alpha)
    # Identifiers such as 1, 2, 3 in every list say nothing about which spectra share a molecule.
    ids_are_positions = bool(
        len(np.unique(np.concatenate(ids))) <= survey["length"].to_numpy().max()
    )
    n_molecules = survey["named" if ids_are_positions else "molecule"].n_unique()

    fits_weights = not is_probability and settings.temperature is None
    fits_scorer = fits_weights or settings.nonconformity == "raps"
    share = 0.0
    if n_molecules >= FEWEST_TO_TUNE and (fits_scorer or settings.method == "cluster"):
        by_candidates = max(
            _MOST_TUNING_CANDIDATES / int(survey["length"].sum()), FEWEST_TO_TUNE / n_molecules
        )
        share = min(_TUNING_SHARE, _MOST_TUNING_MOLECULES / n_molecules, by_candidates)
    shared = {"settings": settings, "ids_are_positions": ids_are_positions}
    scorer = Scorer(settings.nonconformity, settings.randomized, settings.seed)
    if fits_scorer or not is_probability:
        drawn = engine.map(
            "Tuning",
            _draw,
            partitions,
            share=share or min(FEWEST_TO_TUNE / n_molecules, 1),
            **shared,
        )
        (scorer,) = engine.map(
            "Tuning",
            _tune,
            [drawn],
            settings=settings,
            is_probability=is_probability,
            may_use_truth=share > 0,
        )

    spectra = pl.concat(engine.map("Scoring", _describe, partitions, scorer=scorer, **shared))
    spectra = spectra[np.argsort(seeded(spectra["key"].to_numpy(), settings.seed, "order"))]
    is_tuning = uniform(spectra["molecule"].to_numpy(), settings.seed, "tuning") < share
    tuning, spectra = spectra.filter(is_tuning), spectra.filter(~is_tuning)
    smallest = max(
        settings.group_size, fewest_scores(settings.alpha, settings.coverage_probability)
    )
    is_clustered = settings.method == "cluster"
    members = spectra if is_clustered else spectra.head(_SPECTRA_FOR_REPORTING_GROUPS)
    groups = find_groups(
        settings.condition_on,
        tuning if share else members,
        members,
        smallest if n_molecules >= FEWEST_TO_TUNE else np.inf,
        settings.seed,
    )
    clusters = [spectra]
    if is_clustered:
        spectra = spectra.with_columns(group=groups.assign(spectra))
        clusters = [spectra.filter(group=group) for group in range(len(groups.centres))]
    thresholds = tuple(engine.map("Thresholds", group_threshold, clusters, settings=settings))
    fitted = Fitted(settings, evidence, scorer, groups, thresholds, ids_are_positions, spectra)
    return fitted, _summary(
        fitted, tuning.height, _notes(fitted, n_unknown, fits_weights and not share)
    )


def _partitions(
    engine: Engine,
    candidates: Candidates,
    settings: Settings,
    features: tuple[str, ...] | None,
    named: Mapping[str, str],
) -> tuple[Sequence[Partition], tuple[str, ...]]:
    if candidates.is_array:
        require(candidates.labels is not None, "To calibrate on an array, give its labels.")
        check_array_variables(settings)
        return candidates.array_parts(engine, salt=1), (PROBABILITY,)
    variables = dict.fromkeys(
        name for name in settings.condition_on if name not in COMPUTED_VARIABLES
    )
    required = ("is_correct", *(["smiles"] if "similarity" in settings.condition_on else []))
    remedy = "Add it, or name other columns as features or to condition on."
    partitions, layout = candidates.map(
        engine, "Reading", CandidateColumns(features, variables, required, remedy, named), keep
    )
    return partitions, tuple(layout.evidence)


def check_array_variables(settings: Settings) -> None:
    require(
        set(settings.condition_on) <= {"confidence", "n_candidates"},
        "An array has only confidence and n_candidates to condition on. Give a table.",
    )


def _load(partition: Partition, settings: Settings) -> Lists:
    return load(partition, -1 if settings.lower_is_better else 1)


def _survey(
    partition: Partition, store: Store, settings: Settings
) -> tuple[pl.DataFrame, np.ndarray]:
    lists = _load(partition, settings)
    survey = {
        "length": lists.lengths,
        "has_truth": lists.has_truth,
        "is_listed": np.bincount(lists.spectra_of(lists.correct_cells), minlength=len(lists.keys))
        > 0,
        "molecule": molecule_keys(lists, False),
        "named": molecule_keys(lists, True),
    }
    ids: Any = (
        []
        if lists.table is None
        else lists.table["candidate_key"].unique().head(_LONGEST_LIST_OF_POSITIONS)
    )
    return pl.DataFrame(survey), np.array(ids, np.uint64)


def _check_truth(survey: pl.DataFrame, alpha: float) -> None:
    require(
        survey.height,
        "No spectrum has a known truth: is_correct is empty, or the truth file names other "
        "spectra.",
    )
    missing = int((~survey["is_listed"]).sum()) / survey.height
    require(
        missing <= alpha,
        f"The truth is missing from {missing:.1%} of the {survey.height:,} lists (no row has "
        f"is_correct), so coverage cannot exceed {1 - missing:.1%}. Raise alpha above "
        f"{missing:.3f}, "
        "or widen the candidate search. Where the truth is not known, leave is_correct empty.",
    )


def _draw(
    partition: Partition, store: Store, settings: Settings, ids_are_positions: bool, share: float
) -> Piece:
    lists = _load(partition, settings)
    is_drawn = uniform(molecule_keys(lists, ids_are_positions), settings.seed, "tuning") < share
    is_drawn &= lists.has_truth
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
    partition: Partition, store: Store, scorer: Scorer, settings: Settings, ids_are_positions: bool
) -> pl.DataFrame:
    lists = _load(partition, settings)
    spectra = Described(lists, scorer, settings.condition_on, with_scores=True).spectra
    return (
        spectra.with_columns(molecule=molecule_keys(lists, ids_are_positions))
        .filter("has_truth")
        .drop("has_truth")
    )


def _notes(fitted: Fitted, n_unknown: int, is_untuned: bool) -> list[str]:
    settings, notes = fitted.settings, []
    n_molecules = fitted.spectra["molecule"].n_unique()
    flags = [threshold.flag for threshold in fitted.thresholds]
    if n_unknown:
        notes.append(f"{n_unknown:,} spectra have no known truth, and take no part.")
    if TOO_FEW in flags:
        needed = fewest_scores(settings.alpha, settings.coverage_probability)
        notes.append(
            f"Every list will be returned whole: alpha {settings.alpha:g} needs calibration "
            "spectra "
            f"of at least {needed} molecules, and there are {n_molecules}."
        )
    if TRUTH_MISSING in flags:
        notes.append(
            f"In {flags.count(TRUTH_MISSING)} of {len(flags)} groups the truth is missing from too "
            "many lists to reach the coverage. Their lists will be returned whole, and flagged."
        )
    if is_untuned:
        notes.append(
            f"With under {FEWEST_TO_TUNE} molecules nothing is fitted: the temperature is the "
            "spread of the scores."
        )
    weights = fitted.scorer.weights
    if (
        weights
        and len(weights) == 1
        and (weights[0] < 0) != settings.lower_is_better
        and weights[0]
    ):
        notes.append(
            f"{'Lower' if weights[0] < 0 else 'Higher'} scores proved better, and are ranked so."
        )
    if n_molecules < _FEWEST_FOR_QVALUES:
        notes.append(
            f"q-values rest on only {n_molecules} molecules. They need {_FEWEST_FOR_QVALUES} "
            "or more."
        )
    return notes


def _summary(fitted: Fitted, n_tuning: int, notes: list[str]) -> dict[str, Any]:
    weights = fitted.scorer.weights
    return {
        "job": "calibrate",
        "n_spectra": fitted.spectra.height,
        "n_molecules": fitted.spectra["molecule"].n_unique(),
        "n_tuning_spectra": n_tuning,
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
