"""Ranks and shortlists on lists of any length, and how quickly a cold cache fills.

SPECTRA have their SMILES, and LISTS is JSON from a spectrum or its SMILES to candidates. Unless
--as-lists is given, the lists are pooled into one table of structures and searched by mass.
--library adds a model, trained without the molecules of SPECTRA, and the control in which each
spectrum gets the peaks of the next heavier molecule of another formula.
"""

import json
import logging
import time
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
        chance=(1 / pl.col("length")).mean().round(3),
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


def swapped(spectra):
    rows = spectra.sort("precursor_mz")
    donors = np.searchsorted(rows["precursor_mz"], rows["precursor_mz"] + 0.01) % rows.height
    return rows.with_columns(rows["mzs", "intensities"][donors])


@click.command(help=__doc__)
@click.argument("spectra", type=Path)
@click.argument("lists", type=Path)
@click.option("--library", type=Path, help="A table in MassSpecGym's layout.")
@click.option("--members", default=0)
@click.option("--as-lists", is_flag=True)
@click.option("--halvings", default=20)
@click.option("--cache-dir", type=Path)
def main(spectra, lists, library, members, as_lists, halvings, cache_dir):
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    candidates = json.loads(read_text(find_sources(lists)[0]))
    if not as_lists:
        candidates = pl.DataFrame({"smiles": sorted(set().union(*candidates.values()))})
    with scratch() as folder:
        cache, started = {"cache_dir": cache_dir or folder}, time.process_time()
        tables = {
            "fixed rules": bb.retrieve(spectra, candidates, n_jobs=1, **cache).candidates.collect()
        }
        n_structures = tables["fixed rules"]["smiles"].n_unique()
        print(f"{n_structures / (time.process_time() - started):,.0f} structures a CPU-second")
        if library:
            own = tables["fixed rules"]["molecule"].unique().implode()
            known = pl.read_csv(library, separator="\t", infer_schema=False).drop("fold")
            known = known.filter(~pl.col("inchikey").str.head(14).is_in(own))
            model = bb.train(known, members=members, **cache)
            rows = bb.split(spectra, scenario="S1", **cache).collect()
            for name, given in {"model": rows, "model, swapped spectra": swapped(rows)}.items():
                tables[name] = bb.retrieve(given, candidates, model=model, **cache).candidates
    print_table([{"score": name} | ranks(t) | sets(t, halvings) for name, t in tables.items()])


if __name__ == "__main__":
    main()
