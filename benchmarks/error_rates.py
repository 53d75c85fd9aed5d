"""True error at q <= 0.01, and mean PEP against true error, over simulated cohorts."""

import logging
from itertools import pairwise

import click
import numpy as np
import polars as pl
from harness import mean_and_error, print_table, scratch

import batchbrew as bb
from batchbrew.simulate import Cohort, true_errors, with_truth


@click.command(help=__doc__)
@click.option("--model", "models", multiple=True, default=["svm"])
@click.option("--runs", "run_counts", multiple=True, default=[20])
@click.option("--matches", "match_counts", multiple=True, default=[1, 3], help="Per spectrum.")
@click.option("--spectra", default=3000, help="Per run.")
@click.option("--seeds", default=20)
def main(
    models: list[str], run_counts: list[int], match_counts: list[int], spectra: int, seeds: int
) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    rows, truths = [], []
    for model, runs, matches in (
        (m, r, n) for m in models for r in run_counts for n in match_counts
    ):
        errors = []
        for seed in range(seeds):
            cohort = Cohort(
                runs, spectra, matches, n_peptides=10_000, seed=seed, curved=model == "boost"
            )
            table = cohort.table()
            with scratch() as folder:
                table.drop("is_correct").write_parquet(folder / "cohort.parquet")
                result = bb.rescore(folder / "cohort.parquet", model=model)
            errors.append(true_errors(result, table))
            truths.append(
                {k: v.select("pep", "is_correct") for k, v in with_truth(result, table).items()}
            )
        levels = {level: mean_and_error([run[level][1] for run in errors]) for level in errors[0]}
        found = round(np.mean([run["peptides"][0] for run in errors]))
        rows.append(
            {"model": model, "runs": runs, "matches": matches, "peptides found": found, **levels}
        )
    print_table(rows)
    pooled = {level: pl.concat(run[level] for run in truths) for level in truths[0]}
    bands = []
    for low, high in pairwise([0, 0.01, 0.05, 0.2, 0.5, 0.8, 1]):
        bands.append({"PEP band": f"{low} to {high}"})
        for level, table in pooled.items():
            band = table.filter(pl.col("pep").is_between(low, high, "right"))
            if band.height:
                bands[-1][level] = f"{band['pep'].mean():.4f} / {1 - band['is_correct'].mean():.4f}"
    print("Mean PEP / true error")
    print_table(bands)


if __name__ == "__main__":
    main()
