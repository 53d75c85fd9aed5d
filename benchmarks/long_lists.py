"""Ranks and shortlists from fragment evidence alone, on lists of any length.

SPECTRA have their SMILES, and LISTS is JSON from a spectrum or its SMILES to candidates. Unless
--as-lists is given, the lists are pooled into one table of structures and searched by mass.
"""

import json
import logging
from pathlib import Path

import click
import numpy as np
import polars as pl
from harness import print_table, scratch

import batchbrew as bb
from batchbrew.formats.io.sources import find_sources
from batchbrew.formats.io.streams import read_text


def ranks(table):
    """A truth that ties with others has an equal chance of each of their places."""
    true_score = pl.col("score").filter("is_correct").max()
    lists = table.group_by("run", "spectrum_id").agg(
        length=pl.len(),
        above=(pl.col("score") > true_score).sum(),
        tied=(pl.col("score") == true_score).sum(),
    )
    within = {
        f"top-{k}": pl.when(pl.col("tied") > 0)
        .then(((k - pl.col("above").cast(float)) / pl.col("tied")).clip(0, 1))
        .otherwise(0)
        .mean()
        .round(3)
        for k in (1, 10)
    }
    return lists.select(
        spectra=pl.len(),
        listed=(pl.col("tied") > 0).sum(),
        median_list=pl.col("length").median(),
        mean_list=pl.col("length").mean().round(1),
        **within,
    ).row(0, named=True)


def sets(table, n_halvings):
    molecules, found = table["molecule"].unique().sort(), []
    for seed in range(n_halvings):
        is_known = pl.col("molecule").is_in(molecules.sample(fraction=0.5, seed=seed).implode())
        calibration = bb.calibrate(table.filter(is_known), method="marginal", features="score")
        result = calibration.predict(table.filter(~is_known))
        sizes = result.spectra["set_size"]
        found.append((result.metrics["coverage"], sizes.mean(), sizes.median()))
    names = ("coverage", "mean_set", "median_set")
    return dict(zip(names, np.mean(found, axis=0).round(3), strict=True))


@click.command(help=__doc__)
@click.argument("spectra", type=Path)
@click.argument("lists", type=Path)
@click.option("--as-lists", is_flag=True)
@click.option("--halvings", default=20)
@click.option("--cache-dir", type=Path)
def main(spectra, lists, as_lists, halvings, cache_dir):
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    candidates = json.loads(read_text(find_sources(lists)[0]))
    if not as_lists:
        candidates = pl.DataFrame({"smiles": sorted(set().union(*candidates.values()))})
    with scratch() as folder:
        found = bb.retrieve(spectra, candidates, cache_dir=cache_dir or folder, n_jobs=1)
        table = found.candidates.collect()
    print(*found.summary["notes"], sep="\n")
    print_table([ranks(table) | sets(table, halvings)])


if __name__ == "__main__":
    main()
