"""Fit the softmax weights and the nonconformity score, on spectra that set no threshold."""

import numpy as np
import polars as pl

from batchbrew.conformal.calibrate.survey import Survey
from batchbrew.conformal.lists.candidates import Candidates
from batchbrew.conformal.lists.form import Lists
from batchbrew.conformal.lists.ranked import Ranked, Ranker
from batchbrew.conformal.lists.tables import adjacent_lists
from batchbrew.conformal.scores import score_named
from batchbrew.conformal.scores.nonconformity import Nonconformity
from batchbrew.conformal.settings import FEWEST_TO_TUNE, Settings
from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Partition, Piece, Store
from batchbrew.formats.molecules.candidates import evidence_column
from batchbrew.stats.hashing import uniform
from batchbrew.stats.logit import fit_conditional_logit

_TUNING_SHARE = 0.25
_MOST_TUNING_MOLECULES = 2500
_MOST_TUNING_CANDIDATES = 500_000
_RIDGE = 0.1
_LARGEST_WEIGHT = 100.0


def tuned(
    engine: Engine, candidates: Candidates, settings: Settings, survey: Survey, is_probability: bool
) -> tuple[Ranker, Nonconformity, float]:
    """The fitted ranker and score, and the share of molecules set aside for tuning.

    Those molecules also define the clusters. The share is 0 if they are too few or not needed.
    """
    score = score_named(settings.nonconformity)(settings.randomized, settings.seed)
    fits_weights = not is_probability and settings.temperature is None
    needs_tuning = fits_weights or score.learns or settings.method == "cluster"
    share = _tuning_share(survey) if needs_tuning and survey.n_molecules >= FEWEST_TO_TUNE else 0.0
    if is_probability and not score.learns:
        return Ranker(None, settings.seed), score, share
    drawing = {"survey": survey, "share": share or min(FEWEST_TO_TUNE / survey.n_molecules, 1)}
    drawn = candidates.each("Tuning", _draw, settings.sign, seed=settings.seed, **drawing)
    facts = {"settings": settings, "is_probability": is_probability, "may_use_truth": share > 0}
    (fit,) = Dataset.of(engine, drawn).gathered("Tuning").each("Tuning", _fit, score=score, **facts)
    return *fit, share


def is_tuning(molecules: np.ndarray, share: float, seed: int) -> np.ndarray:
    return uniform(molecules, seed, "tuning") < share if share else np.zeros(len(molecules), bool)


def _tuning_share(survey: Survey) -> float:
    by_candidates = max(
        _MOST_TUNING_CANDIDATES / survey.n_candidates, FEWEST_TO_TUNE / survey.n_molecules
    )
    return min(_TUNING_SHARE, _MOST_TUNING_MOLECULES / survey.n_molecules, by_candidates)


def _draw(lists: Lists, store: Store, survey: Survey, share: float, seed: int) -> Piece:
    is_drawn = is_tuning(lists.molecules(survey.ids_are_positions), share, seed) & lists.is_listed
    drawn = lists.of_spectra(np.flatnonzero(is_drawn))
    owners = drawn.owners
    columns = {
        "spectrum_key": drawn.keys[owners],
        **{
            evidence_column(str(n)): values.astype(float) for n, values in enumerate(drawn.evidence)
        },
        "is_correct": drawn.is_correct,
        "candidate_key": drawn.candidate_keys(np.arange(len(owners)), owners),
    }
    return store.put(pl.DataFrame(columns))


def _fit(
    drawn: Partition,
    store: Store,
    score: Nonconformity,
    settings: Settings,
    is_probability: bool,
    may_use_truth: bool,
) -> tuple[Ranker, Nonconformity]:
    # In a fixed order, so that the fit does not depend on the input's.
    lists = adjacent_lists(drawn.read().sort(pl.all()).rechunk())
    weights = None if is_probability else tuple(_weights(lists, settings, may_use_truth).tolist())
    ranker = Ranker(weights, settings.seed)
    if score.learns and may_use_truth:
        score = score.fit(Ranked(lists, ranker), settings.alpha)
    return ranker, score


def _weights(lists: Lists, settings: Settings, may_use_truth: bool) -> np.ndarray:
    signs = np.ones(len(lists.evidence))
    signs[0] = settings.sign
    if settings.temperature is not None:
        return signs / settings.temperature
    features = np.column_stack(lists.evidence)
    means = np.add.reduceat(features, lists.starts) / lists.lengths[:, None]
    features = features - np.repeat(means, lists.lengths, axis=0)
    spread = np.sqrt((features**2).mean(axis=0))
    spread[spread <= 1e-12 * np.abs(means).max(axis=0)] = np.inf  # constant within every list
    if not (may_use_truth and len(lists.correct_cells)):
        return signs / spread
    owners = lists.correct_spectra
    n_correct = np.bincount(owners, minlength=len(lists.keys))
    targets = np.zeros(len(features))
    targets[lists.correct_cells] = 1 / n_correct[owners]
    weights = fit_conditional_logit(features / spread, lists.starts, targets, _RIDGE)
    return weights / max(np.abs(weights).max() / _LARGEST_WEIGHT, 1) / spread
