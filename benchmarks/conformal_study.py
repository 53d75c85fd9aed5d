"""The study of Rakhshaninejad et al., on the scores_*.parquet and pool.tsv.gz in FOLDER."""

import logging
from itertools import product
from pathlib import Path

import click
import polars as pl
from harness import print_table

import batchbrew as bb

VARIABLES = ("confidence", "precursor_mz", "n_candidates", "similarity")


def macg(spectra: pl.DataFrame, alpha: float) -> float:
    """Over deciles of confidence, so that every method is judged on the same groups."""
    decile = (pl.col("confidence").rank("ordinal") - 1) * 10 // pl.len()
    return (
        spectra.group_by(decile).agg((pl.col("covered").mean() - 1 + alpha).abs())["covered"].mean()
    )


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@click.option("--alpha", default=0.1)
@click.option("--allow-empty/--keep-top", default=True)
def main(folder: Path, alpha: float, allow_empty: bool) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    pool = pl.read_csv(folder / "pool.tsv.gz", separator="\t", quote_char=None, infer_schema=False)
    smiles = pool.select("smiles", candidate_id="inchikey14").unique("candidate_id", keep="first")
    methods = [("marginal", "confidence"), *product(("cluster", "neighbors"), VARIABLES)]
    rows = {
        (score, method, variable): {
            "score": score,
            "method": method,
            "on": variable * (method != "marginal"),
        }
        for score, (method, variable) in product(("lac", "aps", "raps"), methods)
    }
    for scenario, name in {"S1": "s1", "S2": "s2m", "S3": "s3"}.items():
        table = pl.read_parquet(folder / f"scores_{name}.parquet").join(
            smiles, on="candidate_id", how="left"
        )
        known, new = table.filter(split="calibration"), table.filter(split="test")
        for (score, method, variable), row in rows.items():
            result = bb.calibrate(
                known,
                alpha=alpha,
                nonconformity=score,
                method=method,
                condition_on=variable,
                allow_empty=allow_empty,
            ).predict(new)
            coverage, size = result.metrics["coverage"], result.metrics["mean_set_size"]
            row[f"{scenario} coverage / size / MACG"] = (
                f"{coverage:.3f} / {size:.2f} / {macg(result.spectra, alpha):.3f}"
            )
        print(
            f"{scenario}: top-1 {result.metrics['top_1']:.3f}, mean list "
            f"{result.spectra['n_candidates'].mean():.1f}"
        )
    print_table(list(rows.values()))


if __name__ == "__main__":
    main()
