"""`retrieve`: spectra and structures to scored candidates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Unpack

import polars as pl

from batchbrew.engine.job import JobOptions
from batchbrew.errors import require, require_choice
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.io.sources import find_sources
from batchbrew.formats.molecules.origins import IN_TRAINING, SCORED_BY, stamp
from batchbrew.formats.tables.frames import Files, Frame, Kind, is_frame
from batchbrew.retrieval.evidence import peaks as evidence
from batchbrew.retrieval.evidence.fragments import MOST_ATOMS
from batchbrew.retrieval.evidence.network import FingerprintModel
from batchbrew.retrieval.evidence.scoring import score_lists
from batchbrew.retrieval.job import HAS_NO_PEAKS, Work, only_fold, opened
from batchbrew.retrieval.spectra.annotated import SPECTRUM, Problems, with_truth
from batchbrew.retrieval.spectra.ions import Assumptions, find_ions, gathered, note_contradictions
from batchbrew.retrieval.structures.description import IS_TOO_LARGE
from batchbrew.retrieval.structures.lookup import Lookup, Search
from batchbrew.stats.hashing import hash_text, seeded

_PAIRS_PER_TASK = 50_000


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
        From `train`. Its cosine is the `score`; without it, fragment evidence is.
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
    require(
        0 < ppm <= 1000 and 0 < fragment_ppm <= 1000,
        "ppm and fragment_ppm must be above 0 and at most 1000.",
    )
    require(max_candidates is None or max_candidates >= 1, "max_candidates must be at least 1.")
    assumed = Assumptions.of(polarity, adducts)
    if not (model is None or isinstance(model, FingerprintModel)):
        model = FingerprintModel.load(model)
    candidates = list(candidates) if isinstance(candidates, Iterator) else candidates
    with opened(spectra, ["candidates"], cache_dir, options) as work:
        engine = work.job.engine
        table = only_fold(work.spectra, fold) if fold else work.spectra
        table, tasks = _matched(work, table, candidates, Search(by, ppm), assumed)
        with engine.in_processes(len(tasks) > 1) as pool:
            scored = pool.map("Scoring", score_lists, tasks, model=model, fragment_ppm=fragment_ppm)
        scored = gathered(scored, table, work.library)
        if max_candidates:
            scored = _best(scored, max_candidates, seed, work.problems)
        scored_by = stamp(
            model=model.digest() if model else "none",
            evidence=evidence.REVISION,
            **_search_settings(candidates, by, ppm),
            fragment_ppm=fragment_ppm,
            max_candidates=max_candidates or "all",
        )
        scored = [_with_origin(part, scored_by, model) for part in scored]
        unknown = [] if table["truth"].count() else ["is_correct", "molecule"]
        unknown += ["run"] if (table["run"] == "").all() else []
        summary = {
            "job": "retrieve",
            "n_spectra": table.n_unique(SPECTRUM),
            "n_candidates": sum(part.height for part in scored),
            "scored_by": scored_by,
            "score": "cosine" if model else "fragment evidence",
        }
        tables = work.finish(
            {"candidates": [engine.store.emit(part.drop(unknown)) for part in scored]}, summary, {}
        )
    return Retrieval(tables["candidates"], tables["problems"], summary)


def _search_settings(candidates: Any, by: str, ppm: float) -> dict[str, str | float]:
    """Only those that had a part in making the lists."""
    if isinstance(candidates, Mapping) or (
        not is_frame(candidates)
        and find_sources(candidates, note=lambda _: None)[0].extension == "json"
    ):
        return {"by": "lists"}
    return {"by": by, "ppm": ppm} if by == "mass" else {"by": by}


def _with_origin(
    part: pl.DataFrame, scored_by: str, model: FingerprintModel | None
) -> pl.DataFrame:
    if model and model.molecules is not None:
        part = part.with_columns(
            pl.col("candidate_id").is_in(pl.Series(model.molecules).implode()).alias(IN_TRAINING)
        )
    return part.with_columns(pl.lit(scored_by).alias(SCORED_BY))


def _best(
    scored: list[pl.DataFrame], most: int, seed: int, problems: Problems
) -> list[pl.DataFrame]:
    """A hash settles ties, so that neither the order of a list nor the truth can."""
    place = pl.int_range(pl.len()).over("run", "spectrum_id", order_by=[-pl.col("score"), "draw"])
    ranked = [
        part.with_columns(draw=seeded(hash_text(part["candidate_id"]), seed, "cap")).with_columns(
            place=place
        )
        for part in scored
    ]
    problems.note(
        pl.concat(part.filter(place=most) for part in ranked), f"had its list cut to {most}"
    )
    return [part.filter(pl.col("place") < most).drop("draw", "place") for part in ranked]


def _matched(
    work: Work, spectra: pl.DataFrame, candidates: Any, search: Search, assumed: Assumptions
) -> tuple[pl.DataFrame, list[tuple[pl.DataFrame, pl.DataFrame]]]:
    """The spectra that have candidates, once for each adduct, and the tasks that score them."""
    problems = work.problems
    spectra = _searchable(spectra, problems)
    lookup = Lookup.of(candidates, search, work.library, problems)
    spectra = find_ions(spectra, assumed, lookup.fitting, work.library, problems)
    note_contradictions(spectra, search.ppm, work.library, problems)
    spectra, lists = lookup.lists(spectra)
    structures = work.library.structures(pl.concat([lists["smiles"], spectra["smiles"]]))
    _note_structures(structures.join(lists, on="smiles", how="semi"), problems)
    # Stereoisomers and salts of one structure are one candidate.
    lists = (
        lists.join(structures["smiles", "inchikey"].drop_nulls(), on="smiles")
        .sort("list", "inchikey", "smiles")
        .unique(["list", "inchikey"], keep="first", maintain_order=True)
    )
    spectra = with_truth(spectra, structures, problems)
    is_unmatched = ~pl.col("list").is_in(lists["list"].implode())
    spectra = problems.without(spectra, is_unmatched.all().over(SPECTRUM), "it has no candidates")
    spectra = spectra.filter(~is_unmatched)
    return spectra, _tasks(spectra, lists, structures.drop("inchikey"))


def _searchable(spectra: pl.DataFrame, problems: Problems) -> pl.DataFrame:
    spectra = problems.without(spectra, HAS_NO_PEAKS, "it has no peaks")
    is_missing = ~(pl.col("precursor_mz").fill_nan(None) > 0).fill_null(False)
    return problems.without(spectra, is_missing, "it has no precursor m/z")


def _note_structures(structures: pl.DataFrame, problems: Problems) -> None:
    is_parsed = pl.col("inchikey").is_not_null()
    for condition, problem in [
        (~is_parsed, "skipped: it does not parse"),
        (
            is_parsed & pl.col("smiles").str.contains(".", literal=True),
            "is a salt, so its largest part is used",
        ),
        (IS_TOO_LARGE, f"has over {MOST_ATOMS} atoms, so it is not fragmented"),
    ]:
        problems.add(structures.filter(condition)["smiles"], "structure", problem)


def _tasks(
    spectra: pl.DataFrame, lists: pl.DataFrame, structures: pl.DataFrame
) -> list[tuple[pl.DataFrame, pl.DataFrame]]:
    """Whole lists with their spectra, in bundles of about equal work."""
    sizes = (
        spectra.group_by("list")
        .len()
        .join(lists.group_by("list").len("width"), on="list")
        .sort("list")
    )
    work = (pl.col("len").cast(pl.Int64) + 2) * pl.col("width")
    tasks = sizes.select("list", task=work.cum_sum() // _PAIRS_PER_TASK)
    lists = lists.join(structures, on="smiles", maintain_order="left")
    own_spectra, own_lists = (
        t.join(tasks, on="list", maintain_order="left").partition_by("task", as_dict=True)
        for t in (spectra, lists)
    )
    return [(own_spectra[task], own_lists[task]) for task in sorted(own_spectra)]
