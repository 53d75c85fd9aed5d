import tempfile
from pathlib import Path

import click

import batchbrew
from batchbrew.cli.common import JobCommand


@click.command(cls=JobCommand)
@click.option("--out", metavar="DIR", help="Keep the result in this folder.")
def demo(out: str | None) -> None:
    """Run on simulated data, and compare what is reported with the truth.

    \b
    Examples:
      batchbrew demo
      batchbrew demo --out demo-output
    """
    with tempfile.TemporaryDirectory() as scratch:
        _rescoring(Path(scratch), out)
    if out:
        click.echo(f"\nWritten to {out}")


def _rescoring(scratch: Path, out: str | None) -> None:
    from batchbrew.simulate import Cohort, true_errors

    cohort = Cohort(n_spectra=20_000, n_peptides=40_000)
    result = batchbrew.rescore(cohort.write_pins(scratch / "runs"), out=out)
    click.echo(
        f"Peptides: {cohort.n_runs} simulated runs of {cohort.n_spectra:,} spectra, at 1% FDR\n"
    )
    click.echo(f"  {'level':<14}{'discoveries':>12}{'true error':>12}")
    for level, (count, error) in true_errors(result, cohort.table()).items():
        click.echo(f"  {level:<14}{count:>12,}{error:>12.2%}")
