"""True error at q <= 0.01, and mean PEP against true error, over simulated cohorts."""

import logging
from collections import Counter
from functools import partial
from itertools import pairwise, product

import click
import numpy as np
import polars as pl
from harness import mean_and_error, print_table, scratch

import batchbrew as bb
from batchbrew.simulate import Cohort, true_errors, with_truth
from batchbrew.simulate.proteome import Proteome


@click.command(help=__doc__)
@click.option("--model", "models", multiple=True, default=["svm"])
@click.option("--runs", "run_counts", multiple=True, default=[20])
@click.option("--matches", "match_counts", multiple=True, default=[1, 3], help="Per spectrum.")
@click.option("--spectra", default=3000, help="Per run.")
@click.option("--peptides", default=10_000, help="In the sample.")
@click.option(
    "--proteome",
    "decoy_kinds",
    multiple=True,
    type=click.Choice(["reversed", "shuffled"]),
    help="Simulate elution, mass errors and protein abundance too, with these decoys.",
)
@click.option("--peptide-fdr", default="best")
@click.option("--seeds", default=20)
def main(
    models: list[str],
    run_counts: list[int],
    match_counts: list[int],
    spectra: int,
    peptides: int,
    decoy_kinds: list[str],
    peptide_fdr: str,
    seeds: int,
) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    rows, truths = [], []
    for model, decoys, runs, matches in product(
        models, decoy_kinds or [None], run_counts, match_counts
    ):
        simulate = partial(Proteome, decoys=decoys) if decoys else Cohort
        errors, used = [], Counter[str]()
        for seed in range(seeds):
            cohort = simulate(
                runs, spectra, matches, n_peptides=peptides, seed=seed, curved=model == "boost"
            )
            table = cohort.table()
            with scratch() as folder:
                table.drop("is_correct").write_parquet(folder / "cohort.parquet")
                result = bb.rescore(folder / "cohort.parquet", model=model, peptide_fdr=peptide_fdr)
            errors.append(true_errors(result, table))
            used.update(kind for kind, use in result.summary["context"].items() if use["used"])
            truths.append(
                {k: v.select("pep", "is_correct") for k, v in with_truth(result, table).items()}
            )
        levels = {level: mean_and_error([run[level][1] for run in errors]) for level in errors[0]}
        found = round(np.mean([run["peptides"][0] for run in errors]))
        shape = {"model": model, "decoys": decoys, "runs": runs, "matches": matches}
        context = ", ".join(f"{kind} {n}" for kind, n in used.items())
        rows.append(shape | {"peptides found": found, **levels, "cohorts with context": context})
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
