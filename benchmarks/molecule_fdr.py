"""The true error among molecules at q ≤ 0.1, in cohorts made from scored candidates.

Each TABLE has candidates with `is_correct`. A split calibrates on half of the molecules, and makes
cohorts of one spectrum of each other molecule. Every measurement, also of a standard, adds noise of
a tenth of the scores' spread. Counts are per cent of the cohort's true molecules.
"""

import logging
from functools import partial
from pathlib import Path

import click
import numpy as np
import polars as pl
from absent_truths import among, molecule_outcome, summarised, with_molecules
from harness import print_table

import batchbrew as bb

N_RUNS = 20


def measured(rows, n_runs, noise, random):
    """The same spectra in several runs, each time with new noise on the scores."""
    return pl.concat(
        rows.with_columns(
            pl.format(f"{{}} in {run}", "spectrum_id").alias("spectrum_id"),
            pl.col("score") + random.normal(0, noise, rows.height),
        )
        for run in range(n_runs)
    )


def cohorts(single, is_absent, measure):
    listed, absent = single.filter(~is_absent), single.filter(is_absent)
    yield "1 run", measure(single, 1)
    yield f"{N_RUNS} runs", measure(single, N_RUNS)
    if absent.height:
        yield "only listed ones recur", pl.concat([measure(listed, N_RUNS), measure(absent, 1)])
        yield "only absent ones recur", pl.concat([measure(listed, 1), measure(absent, N_RUNS)])


def outcomes(table, seed):
    noise, random = table["score"].std() / 10, np.random.default_rng(seed)
    measure = partial(measured, noise=noise, random=random)
    is_known = among(table, "molecule", 0.5, seed)
    calibration = bb.calibrate(measure(table.filter(is_known), 1), seed=seed)
    new = table.filter(~is_known)
    first = pl.col("spectrum_id").shuffle(seed).first().over("molecule")
    single = new.filter(pl.col("spectrum_id") == first)
    for share in (0.0, 0.5):
        is_absent = among(new, "molecule", share, seed + 1000)
        for name, rows in cohorts(single, is_absent, measure):
            truths = rows.filter("is_correct").select("spectrum_id", top_candidate="candidate_id")
            shown = rows.filter(~(pl.col("is_correct") & is_absent)).drop("is_correct", "molecule")
            n_passed, error = molecule_outcome(calibration.predict(shown), truths)
            passed = n_passed / rows["molecule"].n_unique()
            yield name, {"absent": share, "molecules": passed, "error": error}


@click.command(help=__doc__)
@click.argument("tables", type=Path, nargs=-1, required=True)
@click.option("--splits", default=10)
def main(tables: tuple[Path, ...], splits: int) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    for path in tables:
        table, found = with_molecules(pl.read_parquet(path)), {}
        for name, row in (each for seed in range(splits) for each in outcomes(table, seed)):
            found.setdefault(f"{path.stem}, {name}", []).append(row)
        print_table([row for name, rows in found.items() for row in summarised(name, rows)])


if __name__ == "__main__":
    main()
