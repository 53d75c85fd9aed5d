"""The true error and the speed of library search.

SPECTRA is a table in MassSpecGym's columns, with a `contributor`.
"""

import json
import subprocess
import time
import timeit
from pathlib import Path

import click
import numpy as np
import polars as pl
from harness import mean_and_error, print_table, scratch

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.job import start_job
from batchbrew.retrieval.library import search_library

FDR, PPM, FRAGMENT_PPM = 0.1, 10, 15
PEAKS = ("mzs", "intensities")
PIECE_ROWS = 20_000


def read(path):
    return pl.read_csv(path, separator="\t", infer_schema=False).select(
        "contributor",
        "adduct",
        pl.col(PEAKS).str.split(",").cast(pl.List(pl.Float64)),
        pl.col("precursor_mz").cast(pl.Float64),
        **dict.fromkeys(("name", "smiles", "inchikey", "formula", "instrument"), pl.lit(None)),
        run=pl.lit("spectra"),
        spectrum_id="identifier",
        is_negative=pl.col("adduct").str.ends_with("-"),
        truth="inchikey",
    )


def search(study, library, standards=None, **options):
    with start_job({"n_jobs": 1, **options}, [], ()) as job:
        datasets = [
            None
            if rows is None
            else Dataset.of(job.engine, [*map(job.engine.store.put, rows.iter_slices(PIECE_ROWS))])
            for rows in (study, library, standards)
        ]
        return search_library(*datasets, PPM, FRAGMENT_PPM, seed=42)[0].collect("Hits")


def merged(spectra):
    features = spectra.group_by("truth", "contributor", "adduct", maintain_order=True)
    return features.agg(pl.col(PEAKS).explode(), pl.exclude(PEAKS).first())


def designs(spectra, seed):
    """By name: the study, the library, and perhaps standards."""
    rng = np.random.default_rng(seed)

    def among(rows, column, n):
        return pl.col(column).is_in(rng.permutation(rows[column].unique().sort())[:n].tolist())

    def share(rows, column, fraction):
        return among(rows, column, round(fraction * rows[column].n_unique()))

    is_library = share(spectra, "contributor", rng.uniform(0.25, 0.7))
    library, study = spectra.filter(is_library), spectra.filter(~is_library)
    is_listed = pl.col("truth").is_in(library["truth"].implode())
    absent, listed = study.filter(~is_listed), study.filter(is_listed)
    tenth = listed.filter(among(listed, "truth", absent["truth"].n_unique() // 9))
    is_known, is_half = share(study, "truth", 0.5), share(library, "truth", 0.5)
    is_asked = share(library, "spectrum_id", 0.5)
    return {
        "other contributors": (study, library),
        "the same, merged into features": (merged(study), library),
        "300 of those features": (merged(study).sample(300, seed=seed), library),
        "with standards": (study.filter(~is_known), library, study.filter(is_known)),
        "90% of the molecules absent": (pl.concat([absent, tenth]), library),
        "all absent": (absent, library),
        "same contributors, half absent": (
            library.filter(is_asked),
            library.filter(~is_asked & is_half),
        ),
        "same contributors, all absent": (library.filter(~is_half), library.filter(is_half)),
        "30% of the study copied in": (
            study,
            pl.concat([library, study.filter(share(study, "truth", 0.3))]),
        ),
        "one spectrum per molecule": (
            study,
            library.sample(fraction=1, shuffle=True, seed=seed).unique("truth", keep="first"),
        ),
        "library of 50 molecules": (study, library.filter(among(library, "truth", 50))),
        "library of 5 molecules": (study, library.filter(among(library, "truth", 5))),
    }


def outcome(study, library, standards=None):
    truths = study.select("spectrum_id", own="truth")
    hits = search(study, library, standards).join(truths, "spectrum_id")
    hits = hits.with_columns(is_wrong=pl.col("own") != pl.col("truth"))
    cuts = hits.group_by("similarity").agg(pl.len(), pl.col("is_wrong").sum())
    cuts = cuts.sort("similarity", descending=True).select(pl.col("len", "is_wrong").cum_sum())
    best = cuts.filter(pl.col("is_wrong") <= FDR * pl.col("len"))["len"].max() or 0
    accepted = hits.filter(pl.col("qvalue") <= FDR)
    return accepted.height, best, accepted["is_wrong"].mean() or 0.0


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("spectra", type=Path)
@click.option("--splits", default=20)
@click.option("--seed", default=1000, help="Of the first split.")
def errors(spectra: Path, splits: int, seed: int) -> None:
    """At q ≤ 0.1, beside the best cut on similarity that knowing the truth allows."""
    table, outcomes = read(spectra), {}
    for split in range(seed, seed + splits):
        for name, design in designs(table, split).items():
            outcomes.setdefault(name, []).append(outcome(*design))
    rows = []
    for name, found in outcomes.items():
        accepted, best, wrong = np.transpose(found)
        ratios = np.minimum(accepted[best > 0] / best[best > 0], 1)
        rows.append(
            {
                "design": name,
                "accepted": round(accepted.mean()),
                "best cut": round(best.mean()),
                "% of the best cut": mean_and_error(ratios) if len(ratios) > 1 else "",
                "% wrong": mean_and_error(wrong),
            }
        )
    print_table(rows)


def copies(spectra, n):
    """Each copy is a molecule of its own, and every third moves the precursors on by 1."""
    return pl.concat(
        spectra.with_columns(
            pl.col("spectrum_id", "truth") + f" {copy}", pl.col("precursor_mz") + copy // 3
        )
        for copy in range(n)
    )


@main.command()
@click.argument("spectra", type=Path)
@click.option(
    "--copies", "sizes", type=(int, int), default=(1, 1), help="Of the study and of the library."
)
@click.option("--matchms", type=Path, help="A Python that has matchms, to compare with.")
def speed(spectra: Path, sizes: tuple[int, int], matchms: Path | None) -> None:
    """The least CPU seconds of three tries, with every other spectrum as the library."""
    table = read(spectra)
    sides = [copies(table.gather_every(2, side), n) for side, n in enumerate(sizes)]
    seconds = timeit.repeat(lambda: search(*sides), timer=time.process_time, number=1, repeat=3)
    row = {"study": sides[0].height, "library": sides[1].height}
    row["batchbrew"] = round(min(seconds), 2)
    if matchms:
        with scratch() as folder:
            paths = [folder / "study.npz", folder / "library.npz"]
            for path, rows in zip(paths, sides, strict=True):
                rows = rows.sort("precursor_mz")
                flat = {name: rows[name].explode() for name in (*PEAKS, "precursor_mz")}
                np.savez(path, **flat, lengths=rows["mzs"].list.len())
            command = [matchms, Path(__file__).with_name("matchms_cosine.py"), *paths]
            row |= json.loads(subprocess.check_output(command).splitlines()[-1])
    print_table([row])


if __name__ == "__main__":
    main()
