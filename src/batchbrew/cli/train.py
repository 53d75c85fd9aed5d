from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, job_keywords, spectrum_options


@click.command(cls=JobCommand)
@click.option(
    "--members",
    type=int,
    metavar="N",
    help="Neural networks that predict fingerprints. With 0, training is quickest and the same "
    "library can calibrate [2].",
)
@click.option(
    "--epochs", type=int, metavar="N", help="Each network's passes over the spectra [20]."
)
@spectrum_options
def train(spectra: tuple[str, ...], **options: Any) -> None:
    """Learn from annotated spectra how to rank candidates.

    \b
    Examples:
      batchbrew train library.mgf --out model
      batchbrew train MassSpecGym.tsv --out model --members 8 --ray local
    """
    click.echo(
        f"Trained {batchbrew.train(spectra, **job_keywords(options))}\nWritten to {options['out']}"
    )
