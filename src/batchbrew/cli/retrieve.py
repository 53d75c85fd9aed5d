from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, job_keywords, names, spectrum_options


@click.command(cls=JobCommand)
@click.option(
    "--candidates", required=True, metavar="FILE", help="JSON lists, or a table of SMILES."
)
@click.option("--model", metavar="DIR", help="The result of `train` [fragment evidence alone].")
@click.option("--by", type=click.Choice(["mass", "formula"]), help="How to search a table [mass].")
@click.option("--ppm", type=float, help="For the precursor [10].")
@click.option("--fragment-ppm", type=float, help="For the fragments [15].")
@click.option(
    "--polarity",
    type=click.Choice(["positive", "negative"]),
    help="Of spectra that state no adduct or ion mode.",
)
@click.option(
    "--adducts",
    multiple=True,
    callback=names,
    metavar="ADDUCT,...",
    help="To try for spectra that state none [protons gained or lost].",
)
@click.option("--max-candidates", type=int, metavar="N", help="Keep the N best of each list [all].")
@click.option("--fold", metavar="NAME", help="Take only the spectra of this fold.")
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
