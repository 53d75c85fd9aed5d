"""From spectra to shortlists in S1, S2 and S3: the paper's cosine beside all our evidence.

SPECTRA and CANDIDATES are in MassSpecGym's layout. Columns fold_s1, fold_s2m and fold_s3 are used
where the table has them; otherwise `batchbrew.split` makes the folds.
"""

import logging
import time
from pathlib import Path

import click
import numpy as np
import polars as pl
from harness import print_table, scratch

import batchbrew as bb

EVIDENCE = {
    "cosine": r"^evidence_cosine$",
    "fixed rules": r"^evidence_(one_cut|two_cuts|subformula|likelihood|rare_formulas)$",
    "score": r"^score$",
    "all": r"^(score|evidence_.*)$",
}
HELD_OUT = pl.col("fold").is_in(["calibration", "test"])


def sets(known, new, evidence, reweight=False, seed=42, **options):
    features = known.select(pl.col(EVIDENCE[evidence])).columns
    calibration = bb.calibrate(known, method="marginal", features=features, seed=seed, **options)
    metrics = calibration.predict(new, reweight=reweight).metrics
    return [metrics[name] for name in ("top_1", "coverage", "mean_set_size", "relative_set_size")]


def row(test, evidence, values):
    names = ("top-1", "coverage", "mean set", "share of list")
    return {
        "test": test,
        "evidence": evidence,
        **dict(zip(names, np.round(values, 3), strict=True)),
    }


def halvings(table, evidence, count):
    molecules = table["molecule"].unique().sort()
    halves = (
        pl.col("molecule").is_in(molecules.sample(fraction=0.5, seed=s).implode())
        for s in range(count)
    )
    return np.mean(
        [sets(table.filter(h), table.filter(~h), evidence, seed=s) for s, h in enumerate(halves)],
        axis=0,
    )


def swapped(spectra):
    """Each molecule gets the peaks of its neighbour in precursor mass."""
    order = spectra.group_by("smiles", "adduct").agg(
        mz=pl.col("precursor_mz").cast(pl.Float64).median()
    )
    order = order.sort("mz", "smiles").with_columns(donor=pl.col("smiles").shift(1).over("adduct"))
    numbered = spectra.with_columns(number=pl.int_range(pl.len()).over("smiles", "adduct"))
    donors = numbered.select("mzs", "intensities", "adduct", "number", donor="smiles")
    return (
        numbered.drop("mzs", "intensities")
        .join(order, on=["smiles", "adduct"])
        .join(donors, on=["donor", "adduct", "number"])
    )


@click.command(help=__doc__)
@click.argument("spectra", type=Path)
@click.argument("candidates", type=Path)
@click.option("--members", default=2)
@click.option("--halvings", "n_halvings", default=20)
def main(spectra: Path, candidates: Path, members: int, n_halvings: int) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    library, started = pl.read_csv(spectra, separator="\t", infer_schema=False), time.perf_counter()
    with scratch() as folder:
        cache = {"cache_dir": folder}
        n_pairs = bb.retrieve(spectra, candidates, **cache).summary["n_candidates"]
        print(
            "Fragment evidence with a cold cache: "
            f"{n_pairs / (time.perf_counter() - started):,.0f} pairs a second"
        )
        rows, models = [], {}
        for scenario, column in {"S1": "fold_s1", "S2": "fold_s2m", "S3": "fold_s3"}.items():
            if column in library:
                folds = library.with_columns(fold=column)
            else:
                made = bb.split(library, scenario=scenario, **cache).select(
                    "fold", identifier="spectrum_id"
                )
                folds = library.drop("fold", strict=False).join(made, on="identifier")
            trained_on = tuple(folds.filter(fold="train")["identifier"].sort())
            if trained_on not in models:
                models[trained_on] = bb.train(folds, members=members, **cache)
            held_out, model = folds.filter(HELD_OUT), models[trained_on]
            labels = held_out.select("fold", pl.col("^contributor$"), spectrum_id="identifier")
            table = bb.retrieve(held_out, candidates, model=model, **cache).candidates.join(
                labels, on="spectrum_id"
            )
            known, new = table.filter(fold="calibration"), table.filter(fold="test")
            familiar = {"unknowns_in_training": scenario == "S1"}
            rows += [row(scenario, name, sets(known, new, name, **familiar)) for name in EVIDENCE]
            if scenario == "S2":
                unseen = table, held_out, model
        table, held_out, model = unseen
        rows += [
            row(f"{n_halvings} halvings", name, halvings(table, name, n_halvings))
            for name in EVIDENCE
        ]
        if "contributor" in table:
            is_known = pl.col("contributor").is_in(
                table["contributor"].unique().sort()[::2].implode()
            )
            for reweight in (False, True):
                values = sets(table.filter(is_known), table.filter(~is_known), "all", reweight)
                rows.append(row("by contributor" + ", reweighted" * reweight, "all", values))
        control = bb.retrieve(swapped(held_out), candidates, model=model, **cache).candidates
        rows += [row("swapped spectra", name, halvings(control, name, 3)) for name in EVIDENCE]
        print_table(rows)
        chance = (1 / control.group_by("spectrum_id").len()["len"]).mean()
        print(f"Top-1 by chance: {chance:.3f}. In all: {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
