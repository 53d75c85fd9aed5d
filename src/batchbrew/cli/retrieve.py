from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, ion_options, job_keywords, spectrum_options


@click.command(cls=JobCommand)
@click.option(
    "--candidates",
    required=True,
    metavar="FILE",
    help="Structures to search (a table of SMILES, .smi or .sdf), or JSON lists of them.",
)
@click.option(
    "--model",
    metavar="DIR",
    help="The result of `train`, for better scores [fixed rules of fragmentation].",
)
@click.option(
    "--by",
    type=click.Choice(["mass", "formula"]),
    help="What a structure must share with a spectrum to be its candidate [mass].",
)
@ion_options("protons gained or lost")
@click.option("--max-candidates", type=int, metavar="N", help="Keep the N best of each list [all].")
@click.option("--fold", metavar="NAME", help="Take only the spectra of this fold of `split`.")
@spectrum_options
def retrieve(spectra: tuple[str, ...], **options: Any) -> None:
    """Score candidate structures for spectra, for `calibrate` and `predict`.

    \b
    Examples:
      batchbrew retrieve new.mgf --candidates structures.tsv --out new
      batchbrew retrieve library.tsv --candidates lists.json --model model --fold test --out test
    """
    summary = batchbrew.retrieve(spectra, **job_keywords(options)).summary
    click.echo(
        f"Scored {summary['n_candidates']:,} candidates for {summary['n_spectra']:,} spectra.\n"
        f"Written to {options['out']}"
    )
