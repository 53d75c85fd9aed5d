from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, job_keywords, spectrum_options


@click.command(cls=JobCommand)
@click.option(
    "--scenario", type=click.Choice(["S1", "S2", "S3"]), help="From familiar to new chemistry [S2]."
)
@click.option("--by", metavar="spectrum|molecule|cluster|COLUMN", help="What is never divided.")
@spectrum_options
def split(spectra: tuple[str, ...], **options: Any) -> None:
    """Divide an annotated library into train, val, calibration and test.

    \b
    Examples:
      batchbrew split library.mgf --out folds
      batchbrew split library.tsv --scenario S3 --by contributor --out folds
    """
    folds = batchbrew.split(spectra, **job_keywords(options)).group_by("fold").len().sort("fold")
    click.echo(", ".join(f"{n:,} {fold}" for fold, n in folds.collect().rows()))
    click.echo(f"Written to {options['out']}")
