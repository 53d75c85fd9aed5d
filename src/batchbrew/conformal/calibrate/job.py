"""The calibration job: survey the lists, tune on a part, and set thresholds from the rest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.annotations.hits import FORMULA, STRUCTURE, calibration_hits
from batchbrew.conformal.annotations.qvalues import MOST_HITS, Annotator
from batchbrew.conformal.calibrate.summary import summarise
from batchbrew.conformal.calibrate.survey import Survey, surveyed
from batchbrew.conformal.calibrate.tuning import is_tuning, tuned
from batchbrew.conformal.lists.candidates import Candidates
from batchbrew.conformal.lists.form import Lists
from batchbrew.conformal.lists.ranked import Ranked, Ranker
from batchbrew.conformal.provenance import Provenance
from batchbrew.conformal.rule import Rule
from batchbrew.conformal.scores.nonconformity import Nonconformity
from batchbrew.conformal.settings import FEWEST_TO_TUNE, Settings
from batchbrew.conformal.thresholds.groups import Groups, find_groups
from batchbrew.conformal.thresholds.quantiles import clusters_of, group_threshold
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Store
from batchbrew.errors import require
from batchbrew.formats.molecules.candidates import PROBABILITY, CandidateColumns
from batchbrew.stats.grouping import sorting_order
from batchbrew.stats.hashing import seeded, uniform
from batchbrew.stats.quantiles import fewest_scores

_MOLECULES_FOR_QVALUES = (2500, 10_000)
_CANDIDATES_FOR_QVALUES = 250_000
_HITS_TO_SPARE = 4
_SPECTRA_FOR_REPORTING_GROUPS = 5000


def learn_rule(
    engine: Engine,
    candidates: Candidates,
    settings: Settings,
    features: tuple[str, ...],
    named: Mapping[str, str],
    unknowns_in_training: bool = False,
) -> tuple[Rule, dict[str, Any]]:
    remedy = "Add it, or name other columns in `features` or `condition_on`."
    variables, required = dict.fromkeys(settings.given_variables), ("is_correct", *settings.roles)
    columns = CandidateColumns(features or None, variables, required, remedy, named)
    evidence = candidates.read(engine, columns)
    is_probability = evidence == (PROBABILITY,)
    require(
        not (is_probability and (settings.lower_is_better or settings.temperature)),
        "`lower_is_better` and `temperature` apply to scores, and these are probabilities. "
        "Leave them out.",
    )
    survey = surveyed(candidates, settings.sign)
    ranker, score, share = tuned(engine, candidates, settings, survey, is_probability)
    shared = {"ranker": ranker, "score": score, "settings": settings, "survey": survey}
    scored = candidates.each(
        "Scoring", score_truths, ranker.sign(settings.sign), share=share, **shared
    )
    tuning, spectra, tuning_hits, hits = (
        _in_hash_order(parts, settings.seed) for parts in zip(*scored, strict=True)
    )
    annotators: dict[str, Annotator] = {}
    for level in (STRUCTURE, FORMULA):
        own = tuning_hits.filter(level=level), hits.filter(level=level)
        if level == STRUCTURE or own[1].height:
            annotators[level] = Annotator.of(*own, ranker, annotators.get(STRUCTURE))
    groups = _groups(tuning, spectra, settings, survey.n_molecules)
    if settings.method == "cluster":
        spectra = spectra.with_columns(group=groups.assign(spectra))
    clusters = clusters_of(
        spectra.select("^group$", "molecule", "score"), len(groups.centres), settings
    )
    thresholds = tuple(
        engine.actors.map("Thresholds", group_threshold, clusters, settings=settings)
    )
    provenance = Provenance.of(candidates.origin, features, unknowns_in_training)
    rule = Rule(
        settings,
        evidence,
        ranker,
        score,
        groups,
        thresholds,
        survey.ids_are_positions,
        spectra,
        annotators,
        provenance=provenance,
    )
    is_untuned = not (is_probability or settings.temperature or share)
    return rule, summarise(rule, survey, tuning.height, is_untuned)


def score_truths(
    lists: Lists,
    store: Store,
    ranker: Ranker,
    score: Nonconformity,
    settings: Settings,
    survey: Survey,
    share: float,
) -> tuple[pl.DataFrame, ...]:
    """Four tables: tuning spectra, other spectra, tuning hits and other hits.

    The spectra are those that list their truth, with its nonconformity `score`.
    """
    ranked, molecules = Ranked(lists, ranker), lists.molecules(survey.ids_are_positions)
    spectra = ranked.spectra(settings.condition_on)
    spectra = spectra.with_columns(score=score.of_truths(ranked), molecule=molecules)
    tunes = is_tuning(molecules, share, settings.seed)
    is_drawn = uniform(molecules, settings.seed, "hits") < _molecule_share(survey)
    is_drawn &= uniform(lists.keys, settings.seed, "order") < _spectrum_share(survey, share)
    is_wanted = np.where(tunes, ranker.weights is not None, is_drawn)  # probabilities need no fit
    hits = calibration_hits(ranked, molecules, lists.has_truth & is_wanted)
    hit_tunes = is_tuning(hits["molecule"].to_numpy(), share, settings.seed)
    return (
        spectra.filter(lists.is_listed & tunes),
        spectra.filter(lists.is_listed & ~tunes),
        hits.filter(hit_tunes),
        hits.filter(~hit_tunes),
    )


def _molecule_share(survey: Survey) -> float:
    """The share of molecules that q-values rest on. More would only take longer."""
    fewest, most = (count / survey.n_molecules for count in _MOLECULES_FOR_QVALUES)
    return min(max(_CANDIDATES_FOR_QVALUES / survey.n_candidates, fewest), most)


def _spectrum_share(survey: Survey, tuning_share: float) -> float:
    """The share of those molecules' spectra to draw, since only `MOST_HITS` hits are used."""
    n_drawn = survey.n_listed * min(_molecule_share(survey), 1) * (1 - tuning_share)
    return _HITS_TO_SPARE * MOST_HITS / n_drawn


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
