"""The library search and the structure search, each with its passing features and shortlists."""

from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any

import polars as pl

from batchbrew.conformal.datasets import calibrated, shortlisted
from batchbrew.conformal.lists.form import SHOWN
from batchbrew.engine.dataset import Dataset
from batchbrew.retrieval.annotation import notes
from batchbrew.retrieval.annotation.inputs import References
from batchbrew.retrieval.annotation.settings import Settings
from batchbrew.retrieval.candidates import Scorer, score_candidates
from batchbrew.retrieval.job import Work
from batchbrew.retrieval.learning import LEARNED_FROM, learn
from batchbrew.retrieval.library import search_library
from batchbrew.retrieval.problems import Problems
from batchbrew.retrieval.spectra.adducts import POLARITIES, protonated
from batchbrew.retrieval.spectra.annotated import SPECTRUM, sampled, with_truth
from batchbrew.retrieval.spectra.ions import SPECTRUM_KEY, find_ions
from batchbrew.retrieval.structures.lookup import Lookup
from batchbrew.stats.hashing import uniform
from batchbrew.stats.molecule_fdr import molecule_qvalues, simes

_NAME = "Annotating"
_CALIBRATION_MOLECULES, _SPECTRA_PER_MOLECULE = 2000, 3
col = pl.col


@dataclass(frozen=True)
class Findings:
    """The result of one search. Its tables have some of the columns of the final ones."""

    features: Dataset
    sets: Dataset
    molecules: Dataset | None
    source: str
    """The library, or a polarity."""
    summary: dict[str, Any] | None
    notes: list[str] = field(default_factory=list)


def by_library(
    study: Dataset, references: References, settings: Settings
) -> tuple[Findings, Dataset]:
    """The library matches that pass, and the features that are left for the structure search."""
    assert references.library
    tolerances = settings.ppm, settings.fragment_ppm
    hits, summary = search_library(
        study, references.library, references.standards, *tolerances, settings.seed
    )
    hits = hits.select(pl.all(), identifier="library_id").checkpoint(_NAME)
    passing = hits.filter(col("qvalue") <= settings.fdr)
    shown = (*SPECTRUM, "inchikey", *SHOWN)
    features = passing.select(
        *shown,
        "qvalue",
        "similarity",
        "matched_mzs",
        level=pl.lit("library"),
        set_size=1,
        merit="similarity",
    )
    molecules = (
        hits.select(pl.exclude("matched_mzs"))
        .gathered(_NAME)
        .map(_library_molecules, wrong_share=summary["wrong_share"])
    )
    rest = study.join(_NAME, passing.select(*SPECTRUM, "qvalue"), SPECTRUM)
    rest = rest.filter(col("qvalue").is_null()).select(pl.exclude("qvalue")).checkpoint(_NAME)
    sets = passing.select(*shown, rank=1)
    best = hits.select(col("qvalue").min()).collect(_NAME).min().item()
    remarks = summary["notes"] + notes.of_library_hits(best, summary["n_hits"], settings.fdr)
    return Findings(features, sets, molecules, "library", summary, remarks), rest


def _library_molecules(hits: pl.LazyFrame, wrong_share: float) -> pl.DataFrame:
    molecules = (
        hits.sort("qvalue", -col("similarity"), *SPECTRUM)
        .group_by("truth", maintain_order=True)
        .agg(
            col("inchikey", "name", "identifier", "smiles", "formula", "qvalue").first(),
            simes(col("pvalue")),
            n_hits=pl.len(),
        )
        .collect()
    )
    qvalues = molecule_qvalues(molecules["pvalue"], molecules["n_hits"], wrong_share)
    # A molecule passes only if one of its features does.
    return molecules.with_columns(
        qvalue=pl.max_horizontal("qvalue", pl.Series(qvalues)), level=pl.lit("library")
    )


def by_structures(
    work: Work, study: Dataset, references: References, lookup: Lookup, settings: Settings
) -> list[Findings]:
    """Rank structures for the features, and calibrate each polarity apart.

    Ions of the two polarities break differently. Each is calibrated on the standards, or on the
    library if the standards lack it.
    """
    ions = find_ions(work, with_truth(work, study), settings.assumed)
    counts = (
        ions.filter(col("adduct_place") == 0).select("is_negative", "is_assumed").collect(_NAME)
    )
    if counts.is_empty():
        return []
    is_usable = col("fits") & col("is_negative").is_in(counts["is_negative"].unique().to_list())
    given = {"standards": references.standards, "library": references.library}
    known = {source: spectra.filter(is_usable) for source, spectra in given.items() if spectra}
    training = reduce(
        add, (replace(k.select(LEARNED_FROM), whole=frozenset()) for k in known.values())
    )
    scorer = Scorer(
        learn(work, training, settings.fragment_ppm, settings.seed), settings.fragment_ppm
    )
    found = []
    for negative, assumed_share in counts.group_by("is_negative").mean().sort("is_negative").rows():
        is_own, polarity = col("is_negative") == negative, POLARITIES[negative]
        unknowns = _candidates(work, ions.filter(is_own), lookup, scorer)
        if not unknowns.rows:
            continue
        for source, spectra in known.items():
            drawn = _sampled_like_the_study(work, spectra.filter(is_own), assumed_share, settings)
            calibrating = _candidates(_unlogged(work), drawn, lookup, scorer, add_truths=True)
            if calibrating.select(col("is_correct").any()).collect(_NAME).to_series().any():
                found.append(
                    _calibrated_findings(unknowns, calibrating, polarity, source, settings)
                )
                break
        else:
            found.append(_uncalibrated_findings(unknowns, polarity, " or the ".join(known)))
    return found


def _sampled_like_the_study(
    work: Work, known: Dataset, assumed_share: float, settings: Settings
) -> Dataset:
    """A sample of known ions, whose adduct is hidden as often as the study's features lack one."""
    drawn = sampled(known, ["truth"], _CALIBRATION_MOLECULES, _SPECTRA_PER_MOLECULE, settings.seed)
    drawn = drawn.map(_with_hidden_adducts, share=assumed_share, seed=settings.seed)
    return find_ions(_unlogged(work), drawn, settings.assumed)


def _with_hidden_adducts(ions: pl.LazyFrame, share: float, seed: int) -> pl.DataFrame:
    rows = ions.drop("is_bare", "slope", "n_adducts", "adduct_place").collect()
    is_hidden = uniform(rows[SPECTRUM_KEY].to_numpy(), seed, "adducts") < share
    return rows.with_columns(pl.when(pl.Series(~is_hidden)).then("adduct"))


def _unlogged(work: Work) -> Work:
    """Work whose problems are discarded. They concern copies, and not the user's files."""
    return replace(work, problems=Problems(work.engine))


def _candidates(
    work: Work, ions: Dataset, lookup: Lookup, scorer: Scorer, add_truths: bool = False
) -> Dataset:
    scored = score_candidates(work, ions, lookup, scorer, add_truths)
    is_usual = col("adduct").is_in([protonated(charge) for charge in (1, -1, 2, -2)] + ["[M]+"])
    unused = ["is_added"] if add_truths else ["is_correct", "molecule"]
    return scored.select(pl.exclude(unused), evidence_protonated=is_usual.cast(pl.Float64))


def _calibrated_findings(
    unknowns: Dataset, standards: Dataset, polarity: str, source: str, settings: Settings
) -> Findings:
    rule, calibration = calibrated(standards, settings.alpha, settings.seed)
    found = shortlisted(unknowns, rule, settings.fdr)
    is_structure, is_formula = col("level") == "structure", col("level") == "formula"
    of_structure = (pl.when(is_structure).then(col(c)) for c in ("name", "identifier", "smiles"))
    features = found.spectra.select(
        *SPECTRUM,
        "level",
        "set_size",
        *of_structure,
        *(
            pl.when(is_structure).then(name).when(is_formula).then(f"formula_{name}")
            for name in ("qvalue", "adduct", "mass_error_ppm")
        ),
        pl.when(is_structure | is_formula).then("formula"),
        inchikey=pl.when(is_structure).then("top_candidate"),
        merit="confidence",
    )
    sets = found.sets.select(pl.all(), inchikey="candidate_id")
    molecules = found.molecules.select(
        pl.all(), truth="candidate_id", inchikey="candidate_id", level=pl.lit("structure")
    )
    shift = found.summary["shift"]
    shift = shift | {"variables": [notes.VARIABLES.get(name, name) for name in shift["variables"]]}
    summary = found.summary | {"calibration": calibration, "shift": shift}
    del summary["notes"], calibration["notes"]  # they speak of `predict` and `calibrate`
    remarks = notes.of_calibration(rule, summary, polarity, source)
    return Findings(features, sets, molecules, polarity, summary, remarks)


def _uncalibrated_findings(unknowns: Dataset, polarity: str, source: str) -> Findings:
    rank = col("score").rank("min", descending=True).over(SPECTRUM)
    sets = unknowns.select(*SPECTRUM, *SHOWN, inchikey="candidate_id", rank=rank).map(_by_rank)
    note = notes.of_no_calibration(polarity, source)
    return Findings(sets.map(_set_sizes), sets, None, polarity, None, [note])


def _by_rank(sets: pl.LazyFrame) -> pl.LazyFrame:
    return sets.sort(*SPECTRUM, "rank", "inchikey")


def _set_sizes(sets: pl.LazyFrame) -> pl.LazyFrame:
    return sets.group_by(SPECTRUM).len("set_size")
