"""`train`, `retrieve` and `split`, for paths and frames."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import polars as pl

from batchbrew.engine.job import Job, JobOptions, start_job
from batchbrew.engine.store import Store, TablePart
from batchbrew.errors import listing, require, require_choice
from batchbrew.formats.frames import Frame, is_frame, like
from batchbrew.formats.paths import PathLike
from batchbrew.formats.sources import SPECTRA, find_sources
from batchbrew.formats.spectra import read_spectra
from batchbrew.retrieval import network, splits
from batchbrew.retrieval.adducts import parse_adduct
from batchbrew.retrieval.annotated import Problems, with_truth
from batchbrew.retrieval.fragments import MOST_ATOMS
from batchbrew.retrieval.library import Library
from batchbrew.retrieval.lookup import Search, candidate_lists
from batchbrew.retrieval.network import FingerprintModel
from batchbrew.retrieval.scoring import score_lists

_PAIRS_PER_TASK = 50_000
_HAS_NO_PEAKS = pl.col("intensities").list.sum() == 0


@dataclass(repr=False)
class Retrieval:
    candidates: Frame
    """The table that `calibrate` and `predict` read."""
    problems: Frame
    """Each spectrum or structure that was skipped or changed, and why."""
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"<Retrieval: {self.summary['n_candidates']:,} candidates for "
            f"{self.summary['n_spectra']:,} spectra>"
        )


@dataclass
class _Work:
    """What the three jobs share."""

    job: Job
    given: Any
    spectra: pl.DataFrame
    library: Library
    problems: Problems

    def finish(
        self,
        tables: dict[str, list[TablePart]],
        summary: dict[str, Any],
        files: Mapping[str, bytes],
    ) -> dict[str, Frame]:
        tables["problems"] = [self.job.engine.store.emit(self.problems.table())]
        summary["notes"] = self.problems.notes()
        results = self.job.finish(tables, summary, files)
        if is_frame(self.given):
            return {name: like(self.given, table.collect()) for name, table in results.items()}
        return dict(results)

    def annotated(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The spectra whose structure is known, and those structures."""
        structures = self.library.structures(self.spectra["smiles"]).drop_nulls("inchikey")
        spectra = with_truth(self.spectra, structures, self.problems)
        is_unknown = ~pl.col("smiles").is_in(structures["smiles"].implode()).fill_null(False)
        return self.problems.without(spectra, is_unknown, "it has no structure"), structures


@contextmanager
def _opened(
    given: Any,
    outputs: Sequence[str],
    cache_dir: PathLike | None,
    options: JobOptions,
    extra: Sequence[str] = (),
) -> Iterator[_Work]:
    sources = [] if is_frame(given) else find_sources(given, kinds=SPECTRA)
    with start_job(options, sources, (*outputs, "problems")) as job:
        library = Library(job.engine, cache_dir)
        spectra = read_spectra(given, sources, extra).sort("run", "spectrum_id")
        yield _Work(job, given, spectra, library, Problems())


def _only_fold(spectra: pl.DataFrame, fold: str) -> pl.DataFrame:
    rows = spectra.filter(pl.col("fold").str.to_lowercase() == fold.lower())
    require(
        rows.height,
        f"No spectrum has the fold {fold!r}. The folds are "
        f"{listing(spectra['fold'].unique().sort())}.",
    )
    return rows


def train(
    spectra: Any,
    *,
    members: int = 2,
    epochs: int = 20,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> FingerprintModel:
    """Learn to predict fingerprints from annotated spectra: the `train` fold, if there is one."""
    require(members >= 1 and epochs >= 1, "members and epochs must be at least 1.")
    with _opened(spectra, network.FILES, cache_dir, options) as work:
        if work.spectra["fold"].count():
            work.spectra = _only_fold(work.spectra, "train")
        table, structures = work.annotated()
        table = work.problems.without(table, _HAS_NO_PEAKS, "it has no peaks")
        table = table.join(structures.select("smiles", "bits"), on="smiles", maintain_order="left")
        peaks, fingerprints = network.binned(table), splits.fingerprint_matrix(table["bits"])
        bins, bits = np.unique(peaks.indices), np.unique(fingerprints.indices)
        require(len(bins), "No spectrum has a peak below m/z 1005.")
        sizes = np.diff(fingerprints.indptr)
        fingerprints.data *= np.repeat(np.sqrt(sizes.mean() / sizes), sizes)
        fitted = work.job.engine.map(
            "Training",
            _fit_member,
            range(seed, seed + members),
            peaks=peaks[:, bins],
            fingerprints=fingerprints[:, bits],
            epochs=epochs,
        )
        model = network.joined(fitted, bins, bits)
        summary = {
            "job": "train",
            "n_spectra": table.height,
            "n_molecules": table["truth"].n_unique(),
        }
        work.finish(
            {}, summary | {"members": members, "epochs": epochs, "seed": seed}, model.encode()
        )
    return model


def _fit_member(
    seed: int, store: Store, peaks: Any, fingerprints: Any, epochs: int
) -> list[np.ndarray]:
    return network.fit_member(peaks, fingerprints, epochs, seed)


def retrieve(
    spectra: Any,
    candidates: Any,
    *,
    model: FingerprintModel | PathLike | None = None,
    by: str = "mass",
    ppm: float = 10,
    fragment_ppm: float = 15,
    max_candidates: int | None = None,
    fold: str | None = None,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> Retrieval:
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
    max_candidates
        By default 256 for a search, and no limit for given lists.
    fold
        Take only the spectra of this fold.
    """
    require_choice("by", by, ("mass", "formula"))
    require(
        0 < ppm <= 1000 and 0 < fragment_ppm <= 1000,
        "ppm and fragment_ppm must be above 0 and at most 1000.",
    )
    require(max_candidates is None or max_candidates >= 1, "max_candidates must be at least 1.")
    model = (
        model
        if model is None or isinstance(model, FingerprintModel)
        else FingerprintModel.load(model)
    )
    with _opened(spectra, ["candidates"], cache_dir, options) as work:
        engine, problems = work.job.engine, work.problems
        table = _with_neutral_mass(
            _only_fold(work.spectra, fold) if fold else work.spectra, problems
        )
        table, lists = candidate_lists(
            table, candidates, Search(by, ppm, max_candidates, seed), work.library, problems
        )
        structures = work.library.structures(pl.concat([lists["smiles"], table["smiles"]]))
        _note_structures(structures.join(lists, on="smiles", how="semi"), problems)
        # Stereoisomers and salts of one structure are one candidate.
        lists = lists.join(structures.select("smiles", "inchikey").drop_nulls(), on="smiles").sort(
            "list", "inchikey", "smiles"
        )
        lists = lists.unique(["list", "inchikey"], keep="first", maintain_order=True)
        is_unmatched = ~pl.col("list").is_in(lists["list"].implode())
        table = problems.without(
            with_truth(table, structures, problems), is_unmatched, "it has no candidates"
        )
        tasks = _tasks(table, lists, structures.drop("inchikey"))
        with engine.in_processes(len(tasks) > 1) as pool:
            scored = pool.map("Scoring", score_lists, tasks, model=model, fragment_ppm=fragment_ppm)
        unknown = [] if table["truth"].count() else ["is_correct", "molecule"]
        unknown += ["run"] if (table["run"] == "").all() else []
        summary = {
            "job": "retrieve",
            "n_spectra": table.height,
            "n_candidates": sum(part.height for part in scored),
            "score": "cosine" if model else "fragment evidence",
        }
        tables = work.finish(
            {"candidates": [engine.store.emit(part.drop(unknown)) for part in scored]}, summary, {}
        )
    return Retrieval(tables["candidates"], tables["problems"], summary)


def _with_neutral_mass(spectra: pl.DataFrame, problems: Problems) -> pl.DataFrame:
    spectra = problems.without(spectra, _HAS_NO_PEAKS, "it has no peaks")
    is_missing = ~(pl.col("precursor_mz").fill_nan(None) > 0).fill_null(False)
    spectra = problems.without(spectra, is_missing, "it has no precursor m/z")
    masses = [
        adduct.neutral_mass(mz) if (adduct := parse_adduct(name, is_negative)) else None
        for name, is_negative, mz in spectra.select(
            "adduct", "is_negative", "precursor_mz"
        ).iter_rows()
    ]
    spectra = spectra.with_columns(neutral_mass=pl.Series(masses, dtype=pl.Float64))
    problems.note(
        spectra.filter(pl.col("adduct").is_null()), "has no adduct, so [M+H]+ or [M-H]- is assumed"
    )
    return problems.without(
        spectra, pl.col("neutral_mass").is_null(), "its adduct is not understood"
    )


def _note_structures(structures: pl.DataFrame, problems: Problems) -> None:
    is_parsed = pl.col("inchikey").is_not_null()
    for condition, problem in [
        (~is_parsed, "skipped: it does not parse"),
        (
            is_parsed & pl.col("smiles").str.contains(".", literal=True),
            "is a salt, so its largest part is used",
        ),
        (pl.col("masses").bin.size() == 0, f"has over {MOST_ATOMS} atoms, so it is not fragmented"),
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


def split(
    spectra: Any,
    *,
    scenario: str = "S2",
    by: str | None = None,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> Frame:
    """Annotated spectra with a `fold` of train, val, calibration or test.

    `by` is the unit that is never divided: "spectrum" (the default in S1), "molecule", "cluster"
    of like structures (the default otherwise), or a column. In S2 it separates only the held-out
    spectra from training, and they are then halved by molecule.
    """
    require_choice("scenario", scenario, splits.SCENARIOS)
    by = by or ("spectrum" if scenario == "S1" else "cluster")
    units = {"spectrum": pl.format("{}:{}", "run", "spectrum_id"), "molecule": pl.col("truth")}
    extra = [] if by in (*units, "cluster") else [by]
    with _opened(spectra, ["spectra"], cache_dir, options, extra) as work:
        table, structures = work.annotated()
        if by == "cluster":
            table = table.join(
                splits.structure_clusters(structures), on="truth", maintain_order="left"
            )
        else:
            table = table.with_columns(unit=units.get(by, pl.col(by).cast(pl.String).fill_null("")))
        table = table.with_columns(splits.assign_folds(table, scenario, seed)).select(
            pl.exclude("truth", "unit", "is_negative"),
            ionmode=pl.when("is_negative").then(pl.lit("negative")),
        )
        require(
            {"train", "calibration", "test"} <= set(table["fold"]),
            f"There are too few units of the kind {by!r} to fill the folds. Split by a finer one.",
        )
        summary = {"job": "split", "folds": dict(sorted(table["fold"].value_counts().rows()))}
        return work.finish({"spectra": [work.job.engine.store.emit(table)]}, summary, {})["spectra"]
