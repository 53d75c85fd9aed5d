"""The true error of `annotate` within each level, across laboratories.

SPECTRA is a table in MassSpecGym's layout with a column `contributor`, and STRUCTURES a table with
`smiles` and `inchikey14`. Each split draws contributors for the library, takes the study from the
others, and removes a share of the study's molecules from the structures.
"""

import logging
from pathlib import Path

import click
import numpy as np
import polars as pl
from harness import print_table

import batchbrew as bb

LEVELS = ("library", "structure", "formula")
col = pl.col


def split(spectra, seed, n_features, merged):
    random = np.random.default_rng(seed)
    sizes = spectra["contributor"].value_counts().sort("contributor")
    order = sizes[random.permutation(sizes.height)]
    share = random.uniform(0.3, 0.6)
    chosen = order.filter(col("count").cum_sum() - col("count") < share * spectra.height)
    in_library = col("contributor").is_in(chosen["contributor"].implode())
    feature = pl.format("{} {} {}", "contributor", "inchikey", "adduct") if merged else "identifier"
    study = spectra.filter(~in_library).with_columns(feature_id=feature)
    ids = study["feature_id"].unique().sort()
    ids = ids.sample(min(n_features, len(ids)), seed=seed)
    return spectra.filter(in_library), study.filter(col("feature_id").is_in(ids.implode()))


def best_cut(hits):
    """How many a cut on similarity could accept with 10% wrong, if it knew the truth."""
    wrong = hits.sort("similarity", descending=True)["is_right"].not_().cum_sum().to_numpy()
    return max(np.flatnonzero(wrong <= 0.1 * np.arange(1, len(wrong) + 1)) + 1, default=0)


def judged(result, study):
    truths = study.select("feature_id", truth="inchikey", true_formula="formula").unique(
        "feature_id"
    )
    is_right = (pl.when(level="formula").then(col("formula") == col("true_formula"))).otherwise(
        col("inchikey") == col("truth")
    )
    return result.features.join(truths, on="feature_id").with_columns(is_right=is_right)


def measured(library, study, structures, absent, seed, hidden, cache_dir):
    molecules = study["inchikey"].unique().sort().sample(fraction=absent, seed=seed)
    structures = structures.filter(~col("inchikey14").is_in(molecules.implode()))
    unknowns = study.select(
        "feature_id", "identifier", "mzs", "intensities", "precursor_mz", "adduct"
    )
    shared = {"library": library, "polarity": "positive", "cache_dir": cache_dir}
    result = bb.annotate(unknowns.drop(hidden), structures=structures, **shared)
    features = judged(result, study)
    hits = judged(bb.annotate(unknowns.drop(hidden), fdr=0.999999, **shared), study)
    row = {"split": seed}
    for level in LEVELS:
        passing = features.filter(level=level)["is_right"]
        row[level], row[f"{level} wrong"] = (
            len(passing) / features.height,
            1 - (passing.mean() or len(passing) == 0),
        )
    listed = features.filter(col("level") != "library", ~col("truth").is_in(molecules.implode()))
    covered = listed.join(
        result.sets,
        left_on=["feature_id", "truth"],
        right_on=["feature_id", "inchikey"],
        how="semi",
    )
    n_library = features.filter(level="library").height
    return row | {
        "of the best cut": min(n_library / max(best_cut(hits.filter(level="library")), 1), 1),
        "annotated": (features["level"] != "unknown").mean(),
        "coverage": covered.height / max(listed.height, 1),
        "mean set": listed["set_size"].mean() or 0,
    }


@click.command(help=__doc__)
@click.argument("spectra", type=Path)
@click.argument("structures", type=Path)
@click.option("--splits", default=10)
@click.option("--first", default=0, help="The first split's seed.")
@click.option("--features", "n_features", default=1500)
@click.option("--absent", default=0.5)
@click.option("--merged", is_flag=True, help="A molecule's spectra from one source are a feature.")
@click.option("--no-adducts", is_flag=True, help="The study states none.")
@click.option("--cache-dir", type=Path)
def main(spectra, structures, splits, first, n_features, absent, merged, no_adducts, cache_dir):
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    spectra, structures = (
        pl.read_csv(p, separator="\t", infer_schema=False) for p in (spectra, structures)
    )
    hidden = ["adduct"] * no_adducts
    rows = pl.DataFrame(
        measured(
            *split(spectra, seed, n_features, merged), structures, absent, seed, hidden, cache_dir
        )
        for seed in range(first, first + splits)
    ).cast(pl.Float64)
    names = pl.Series("split", [*map(str, range(first, first + splits)), "mean", "standard error"])
    rows = pl.concat([rows, rows.mean(), rows.std() / splits**0.5]).select(pl.all().round(3))
    print_table(rows.with_columns(names).to_dicts())


if __name__ == "__main__":
    main()
