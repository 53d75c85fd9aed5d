"""The true error of annotations at q ≤ 0.1 when truths are absent from the lists.

Each TABLE has candidates with `is_correct`, and perhaps `formula` and `contributor`. A split
calibrates on half of the molecules, and removes truths from the lists of the others. With no
TABLE, lists are simulated. "The rest" are the spectra that do not pass as structures.
"""

import logging
from pathlib import Path

import click
import numpy as np
import polars as pl
from harness import print_table

import batchbrew as bb
from batchbrew.conformal.datasets import calibrated, shortlisted
from batchbrew.engine.dataset import Dataset
from batchbrew.engine.job import start_job
from batchbrew.simulate import candidate_table

ABSENT_SHARES = (0.0, 0.5, 0.8)
LEVELS = {"structure": ("qvalue", "top_candidate"), "formula": ("formula_qvalue", "formula")}


def among(table, column, share, seed):
    values = table[column].unique().sort()
    return pl.col(column).is_in(values.sample(fraction=share, seed=seed).implode())


def exclusive_levels(known, new, fdr, seed=42):
    """Each spectrum as `annotate` reports it: as a structure, or else as a formula."""
    with start_job({"n_jobs": 1}, [], ()) as job:
        standards, unknowns = (
            Dataset.of(job.engine, [job.engine.store.put(rows)]) for rows in (known, new)
        )
        rule, _ = calibrated(standards, seed=seed)
        return shortlisted(unknowns, rule, fdr).spectra.collect("Levels")


def outcomes(table, split_by, seed):
    truths = table.filter("is_correct").unique("spectrum_id")
    truths = truths.select("spectrum_id", pl.col("^formula$"), top_candidate="candidate_id")
    is_known = among(table, split_by, 0.5, seed)
    known = table.filter(is_known)
    new = table.filter(~is_known).join(known["molecule",].unique(), on="molecule", how="anti")
    calibration = bb.calibrate(known, seed=seed, n_jobs=1)
    for share in ABSENT_SHARES:
        shown = new.filter(~(pl.col("is_correct") & among(new, "molecule", share, seed + 1000)))
        unknowns = shown.drop("is_correct", "molecule")
        prediction = calibration.predict(unknowns, n_jobs=1)
        spectra = prediction.spectra.join(truths, on="spectrum_id", suffix="_true")
        row = {"absent": share, "estimate": prediction.summary["absent_share"]}
        for level, (qvalue, answer) in LEVELS.items():
            if qvalue in spectra:
                passed = spectra.filter(pl.col(qvalue) <= 0.1)
                row[f"{level}s"] = passed.height / new["spectrum_id"].n_unique()
                row[f"{level} error"] = (passed[answer] != passed[f"{answer}_true"]).mean() or 0.0
        if "formula" in spectra:
            levels = exclusive_levels(known, unknowns, 0.1, seed).filter(level="formula")
            rest = levels.join(truths, on="spectrum_id", suffix="_true")
            row["formulas of the rest"] = rest.height / new["spectrum_id"].n_unique()
            row["their error"] = (rest["formula"] != rest["formula_true"]).mean() or 0.0
        row["molecules"], row["molecule error"] = molecule_outcome(prediction, truths)
        row["molecules"] /= new["molecule"].n_unique()
        yield row


def molecule_outcome(prediction, truths):
    """How many molecules pass, and the share for which none of their spectra is right."""
    passed = prediction.molecules.filter(pl.col("qvalue") <= 0.1)["candidate_id"]
    right = prediction.spectra.join(truths, on=["spectrum_id", "top_candidate"])["top_candidate"]
    return len(passed), (~passed.is_in(right.implode())).mean() or 0.0


def summarised(name, rows):
    for (share,), part in pl.DataFrame(rows).group_by("absent", maintain_order=True):
        row = {"lists": name, "absent": f"{share:.0%}"}
        for column in part.drop("absent"):
            values = 100 * column.drop_nulls().cast(pl.Float64).to_numpy()
            error = values.std() / np.sqrt(len(values)) if len(values) else None
            row[column.name] = "" if error is None else f"{values.mean():.1f} ± {error:.1f}"
        yield row


def with_molecules(table):
    truth = pl.col("candidate_id").filter("is_correct").first().over("spectrum_id")
    return table.with_columns(molecule=truth).drop_nulls("molecule")


@click.command(help=__doc__)
@click.argument("tables", type=Path, nargs=-1)
@click.option("--splits", default=20)
@click.option("--by", "split_by", default="molecule", help="Or contributor.")
def main(tables: tuple[Path, ...], splits: int, split_by: str) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    for path in tables or [None]:
        given = path and with_molecules(pl.read_parquet(path))
        rows = []
        for seed in range(splits):
            table = given if path else with_molecules(candidate_table(4000, seed=seed))
            rows += outcomes(table, split_by, seed)
        print_table(list(summarised(path.stem if path else "simulated", rows)))


if __name__ == "__main__":
    main()
