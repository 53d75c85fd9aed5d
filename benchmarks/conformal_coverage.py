"""Mean coverage, and the true error of accepted annotations, over simulated draws."""

import logging
from collections import defaultdict
from itertools import product

import click
import numpy as np
import polars as pl
from harness import mean_and_error, print_table

import batchbrew as bb
from batchbrew.simulate import candidate_table

SCORES = [("lac", False), ("aps", False), ("aps", True), ("raps", False), ("raps", True)]


@click.command(help=__doc__)
@click.option("--draws", default=200)
def main(draws: int) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    coverage, errors = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for seed in range(draws):
        new = candidate_table(2000, list_length=4, skill=2, seed=2 * seed + 1)
        truths = new.filter("is_correct")["candidate_id"].implode()
        for molecules, copies in [(30, 1), (30_000, 1), (300, 10)]:
            known = candidate_table(molecules, copies, list_length=4, skill=2, seed=2 * seed)
            # With 30 spectra there is one cluster, so the two methods are the same.
            methods = ("marginal", "cluster") if molecules > 30 else ("cluster",)
            for (score, randomized), method in (
                product(SCORES, methods) if copies == 1 else [(SCORES[0], "cluster")]
            ):
                calibration = bb.calibrate(
                    known,
                    nonconformity=score,
                    randomized=randomized,
                    method=method,
                    allow_empty=True,
                )
                result = calibration.predict(new.drop("is_correct"))
                spectra = result.spectra.with_columns(
                    covered=pl.col("spectrum_id").is_in(
                        result.sets.filter(pl.col("candidate_id").is_in(truths))[
                            "spectrum_id"
                        ].implode()
                    )
                )
                series = coverage[
                    f"{molecules} × {copies}", score + ", randomised" * randomized, method
                ]
                series["all"].append(spectra["covered"].mean())
                for group, share in spectra.group_by("group").agg(pl.col("covered").mean()).rows():
                    series[group].append(share)
            accepted = spectra.filter(pl.col("qvalue") <= 0.1)["top_candidate"]
            errors[f"{molecules} × {copies}"].append((~accepted.is_in(truths)).mean() or 0)
    print_table(
        [
            {
                **dict(zip(("molecules × spectra", "score", "method"), key, strict=True)),
                "coverage": mean_and_error(series["all"]),
                "worst group": mean_and_error(min(series.values(), key=np.mean)),
            }
            for key, series in coverage.items()
        ]
    )
    print_table(
        [
            {"molecules × spectra": key, "error at q <= 0.1": mean_and_error(v)}
            for key, v in errors.items()
        ]
    )


if __name__ == "__main__":
    main()
