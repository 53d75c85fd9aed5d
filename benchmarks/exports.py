"""Each export of a result, beside a plain Polars write of its `psms` as TSV.

Times are of whole processes. Every match passes, so every format gets all the targets.
"""

import sys

import click
import polars as pl
from harness import BATCHBREW, print_table, scratch, side_by_side

import batchbrew as bb
from batchbrew.exporting.api import FORMATS
from batchbrew.exporting.notation import Notation
from batchbrew.exporting.peptidoforms import Peptidoforms
from batchbrew.formats.psms.matches import PROTON
from batchbrew.simulate import Cohort

FIXED = "C=Carbamidomethyl"
FLOOR = """
import sys, polars as pl
psms = pl.scan_parquet(sys.argv[1] + "/psms/*.parquet")
psms.with_columns(pl.col("proteins").list.join(";")).sink_csv(sys.argv[2], separator="\\t")
"""


def search(size: int) -> pl.DataFrame:
    matches = Cohort(1, size, 1, 3, n_peptides=max(size // 10, 500)).table()
    forms = Peptidoforms.read(matches["peptidoform"].unique(), Notation.of(FIXED, None)).table
    masses = forms.select("peptidoform", precursor_mz=pl.col("mass") / 2 + PROTON)
    return matches.join(masses, "peptidoform").with_columns(charge=2, rt_minutes=30.5)


@click.command(help=__doc__)
@click.option("--size", default=200_000, help="PSMs in the result.")
@click.option("--repeats", default=1)
def main(size: int, repeats: int) -> None:
    with scratch() as folder:
        result, out = folder / "result", folder / "out"
        search(size).write_parquet(folder / "run.parquet")
        bb.evaluate(folder / "run.parquet", score_col="feature_0", out=result, report=False)
        export = [*BATCHBREW, "export", result, "--fdr", 1, "--fixed", FIXED, "--out", out, "--to"]
        commands = {"plain Polars": [sys.executable, "-c", FLOOR, result, out]}
        timings = side_by_side(commands | {to: [*export, to] for to in FORMATS}, out, repeats)
    print_table([{"write": name, "s": round(own.seconds, 2)} for name, own in timings.items()])


if __name__ == "__main__":
    main()
