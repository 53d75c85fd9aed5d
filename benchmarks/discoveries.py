"""Discoveries at 1% in FILES of search results, with and without context."""

import logging
from collections import Counter
from pathlib import Path

import click
import numpy as np
from harness import print_table

import batchbrew as bb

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


def counts(summaries: list[dict], level: str) -> np.ndarray:
    return np.array([summary["discoveries"].get(level, 0) for summary in summaries])


def with_range(found: np.ndarray) -> str:
    return f"{found.mean():,.0f} ({found.min():,} to {found.max():,})"


@click.command(help=__doc__)
@click.argument("files", type=Path, nargs=-1, required=True)
@click.option("--seeds", default=5)
@click.option("--model", default="svm")
def main(files: list[Path], seeds: int, model: str) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    rows, ratios = [], []
    for file in files:
        plain, full = (
            [bb.rescore(file, model=model, seed=s, context=context).summary for s in range(seeds)]
            for context in (False, True)
        )
        before, after = counts(plain, "peptidoforms"), counts(full, "peptidoforms")
        row = {"file": file.stem, "without": with_range(before), "with context": with_range(after)}
        if before.any():
            row["gain"] = f"{after.mean() / before.mean() - 1:.1%}"
        if reference := PERCOLATOR_PEPTIDOFORMS.get(file.stem):
            ratios.append(np.array([before.mean(), after.mean()]) / reference)
            row["÷ Percolator"] = "{:.3f}, {:.3f}".format(*ratios[-1])
        for level in ("psms", "proteins"):
            row[level] = " to ".join(f"{counts(own, level).mean():,.0f}" for own in (plain, full))
        used = Counter(kind for s in full for kind, use in s["context"].items() if use["used"])
        row["seeds with context"] = ", ".join(f"{kind} {n}" for kind, n in used.items())
        rows.append(row | {"leak alarms": sum(bool(s["leaks"]) for s in plain + full)})
    print_table(rows)
    if ratios:
        print("Mean ratio to Percolator: {:.3f} without, {:.3f} with".format(*np.mean(ratios, 0)))


if __name__ == "__main__":
    main()
