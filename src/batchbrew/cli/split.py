from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, job_keywords, spectrum_options


@click.command(cls=JobCommand)
@click.option(
    "--scenario",
    type=click.Choice(["S1", "S2", "S3"]),
    help="S1: calibration and test are like the training spectra. S2: they are like each other, "
    "but new chemistry. S3: they are also unlike each other [S2].",
)
@click.option(
    "--by",
    metavar="spectrum|molecule|cluster|COLUMN",
    help="The unit that stays within one fold. A cluster holds like structures [spectrum in S1, "
    "otherwise cluster].",
)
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
