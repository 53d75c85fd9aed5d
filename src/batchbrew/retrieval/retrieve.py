"""`retrieve`: spectra and structures to scored candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Unpack

import polars as pl

from batchbrew.engine.job import JobOptions
from batchbrew.errors import require, require_choice
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.molecules.origins import IN_TRAINING, SCORED_BY, stamp
from batchbrew.formats.molecules.structure_files import KINDS, LABELS
from batchbrew.formats.tables.frames import Files, Frame, Kind
from batchbrew.retrieval.candidates import Scorer, score_candidates
from batchbrew.retrieval.evidence import rules
from batchbrew.retrieval.evidence.model import FingerprintModel
from batchbrew.retrieval.job import Input, only_fold, opened
from batchbrew.retrieval.problems import Log
from batchbrew.retrieval.spectra.annotated import SPECTRUM, searchable, with_truth
from batchbrew.retrieval.spectra.ions import (
    SPECTRUM_KEY,
    Assumptions,
    find_ions,
    note_contradictions,
)
from batchbrew.retrieval.structures.lookup import Lookup, Search, require_tolerances
from batchbrew.stats.hashing import hash_text, seeded


@dataclass(repr=False)
class Retrieval(Generic[Kind]):
    candidates: Kind
    """The table that `calibrate` and `predict` read."""
    problems: Kind
    """Each spectrum or structure that was skipped or changed, and why."""
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"<Retrieval: {self.summary['n_candidates']:,} candidates for "
            f"{self.summary['n_spectra']:,} spectra>"
        )


def retrieve(
    spectra: Files | Kind,
    candidates: Files | Frame | Mapping[str, Sequence[str]],
    *,
    model: FingerprintModel | PathLike | None = None,
    by: str = "mass",
    ppm: float = 10,
    fragment_ppm: float = 15,
    polarity: str | None = None,
    adducts: str | Sequence[str] | None = None,
    max_candidates: int | None = None,
    fold: str | None = None,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> Retrieval[Kind]:
    """Score each spectrum's candidate structures.

    Parameters
    ----------
    spectra
        MGF, MSP or table files, or a frame.
    candidates
        A JSON file or dict from true SMILES or spectrum id to a list of SMILES; or a table of
        structures, searched `by` "mass" within `ppm`, or by "formula".
    model
        From `train`. It adds evidence, and makes a better `score` than fixed rules do.
    polarity
        "positive" or "negative", for spectra that state no adduct or ion mode.
    adducts
        Those to try for spectra that state none. By default, protons gained or lost.
    max_candidates
        Keep only this many for each spectrum: those with the best `score`. All are scored.
    fold
        Take only the spectra of this fold.
    """
    require_choice("by", by, ("mass", "formula"))
    require_tolerances(ppm, fragment_ppm)
    require(max_candidates is None or max_candidates >= 1, "`max_candidates` must be at least 1.")
    assumed = Assumptions.of(polarity, adducts)
    if not (model is None or isinstance(model, FingerprintModel)):
        model = FingerprintModel.load(model)
    inputs = Input.of(spectra), Input.of(candidates, KINDS)
    search = Search.of(inputs[1], by, ppm)
    scored_by = stamp(
        model=model.digest() if model else "none",
        evidence=rules.REVISION,
        **search.settings,
        fragment_ppm=fragment_ppm,
        max_candidates=max_candidates or "all",
    )
    trained_on = None if model is None or model.molecules is None else pl.Series(model.molecules)
    settings = scored_by, search, assumed, fold, seed
    with opened(inputs, ["candidates"], cache_dir, options, settings) as work:
        is_unknown = pl.all_horizontal(pl.col("smiles", "inchikey").is_null())
        rows = work.read(inputs[0], is_unknown=is_unknown)
        rows = work.require_any(rows, "No spectrum can be used.")
        rows = work.require_any(searchable(work, only_fold(rows, fold) if fold else rows))
        lookup = Lookup.of(work, inputs[1], search)
        rows = work.require_any(find_ions(work, with_truth(work, rows), assumed, lookup.fitting))
        note_contradictions(work, rows, ppm)
        rows = work.require_any(score_candidates(work, rows, lookup, Scorer(model, fragment_ppm)))
        if max_candidates:
            rows = work.apply("Cutting", rows, _best, most=max_candidates, seed=seed)
        counts = rows.select(
            spectra=pl.col(SPECTRUM_KEY).n_unique(),
            known=pl.col("molecule").count(),
            in_runs=(pl.col("run") != "").sum(),
        ).collect("Counting")
        unused = [SPECTRUM_KEY, *(label for label in LABELS if label not in lookup.labels)]
        unused += [] if counts["known"].max() else ["is_correct", "molecule"]
        unused += [] if counts["in_runs"].max() else ["run"]
        summary = {
            "job": "retrieve",
            "n_spectra": counts["spectra"].sum(),
            "n_candidates": rows.rows,
            "scored_by": scored_by,
            "score": "a trained model" if model else "fragment evidence",
        }
        rows = rows.select(pl.exclude(unused))
        rows = rows.map(with_origin, scored_by=scored_by, trained_on=trained_on)
        tables = work.finish({"candidates": work.emit(rows)}, summary, {})
    return Retrieval(tables["candidates"], tables["problems"], summary)


def with_origin(rows: pl.LazyFrame, scored_by: str, trained_on: pl.Series | None) -> pl.LazyFrame:
    """Add the columns by which a calibration knows what it may be applied to."""
    if trained_on is not None:
        is_trained_on = pl.col("candidate_id").is_in(trained_on.implode())
        rows = rows.with_columns(is_trained_on.alias(IN_TRAINING))
    return rows.with_columns(pl.lit(scored_by).alias(SCORED_BY))


def _best(rows: pl.DataFrame, log: Log, most: int, seed: int) -> pl.DataFrame:
    """Keep each spectrum's `most` best. A hash breaks ties, so the order of a list cannot."""
    place = pl.int_range(pl.len()).over(SPECTRUM, order_by=[-pl.col("score"), "draw"])
    draws = seeded(hash_text(rows["candidate_id"]), seed, "cap")
    rows = rows.with_columns(draw=draws).with_columns(place=place)
    log.note(rows.filter(place=most), f"had its list cut to {most}")
    return rows.filter(pl.col("place") < most).drop("draw", "place")
