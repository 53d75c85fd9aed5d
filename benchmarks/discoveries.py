"""Discoveries on the public PIN files in FOLDER, each beside a check of its error."""

import logging
from operator import itemgetter
from pathlib import Path

import click
import numpy as np
import polars as pl
from harness import print_table, scratch

import batchbrew as bb
from batchbrew.stats.hashing import hash_text, uniform

PERCOLATOR_PEPTIDOFORMS = {  # version 3.08 with -Y, at 1%
    "tide_phospho_rep1": 19_722,
    "tide_scope2_FP97AA": 2_764,
    "sequest_yeast_percolatorTab": 943,
    "msfragger_nanopots": 1_112,
    "msfragger_msbooster_nanopots": 1_173,
    "maxquant_oktoberfest_plasma": 737,
    "comet_entrap_human": 1_013,
    "comet_entrap_BSA_3runs": 0,
}


def relabelled_decoys(pin: Path, target: Path) -> Path:
    """The decoys alone, half of their peptides called targets."""
    header, *lines = pin.read_text().splitlines()
    place = header.split("\t").index("Peptide")
    rows = [fields for line in lines if (fields := line.split("\t"))[1] == "-1"]
    peptides = pl.Series([row[place] for row in rows]).str.replace_all(
        r"^.\.|\..$|\[.*?\]|[^A-Z]", ""
    )
    for row, draw in zip(rows, uniform(hash_text(peptides), 0, "relabel"), strict=True):
        row[1] = "1" if draw < 0.5 else "-1"
    target.write_text("\n".join([header, *map("\t".join, rows), ""]))
    return target


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@click.option("--seeds", default=5)
def main(folder: Path, seeds: int) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    rows, trapped = [], {}
    with scratch() as work:
        for name, count in filter(itemgetter(1), PERCOLATOR_PEPTIDOFORMS.items()):
            pin, row = folder / f"{name}.pin", {"file": name, "Percolator": count}
            for model in ("svm", "lda", "boost"):
                summaries = [
                    bb.rescore(pin, model=model, seed=s, entrapment="^ENTRAP_").summary
                    for s in range(seeds)
                ]
                row[f"{model} / Percolator"] = round(
                    np.mean([s["discoveries"]["peptidoforms"] for s in summaries]) / count, 3
                )
                if "entrap" in name:
                    trapped[model] = [summary["entrapment"] for summary in summaries]
            null = bb.rescore(relabelled_decoys(pin, work / "null.pin"), model="boost").summary
            rows.append(row | {"passed among relabelled decoys": sum(null["discoveries"].values())})
    print_table(rows)
    print("Entrapment at 1%: lower bound, upper estimate")

    def bounds(runs, level):
        at_one = [row for run in runs for row in run[level] if row["fdr"] == 0.01]
        return ", ".join(
            f"{np.mean([row[n] for row in at_one]):.2%}" for n in ("lower_bound", "upper_estimate")
        )

    print_table(
        [
            {"model": m} | {level: bounds(runs, level) for level in runs[0]}
            for m, runs in trapped.items()
        ]
    )


if __name__ == "__main__":
    main()
