from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, job_keywords
from batchbrew.cli.psms import print_summary, psm_options


@click.command(cls=JobCommand)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--score", "score_col", required=True, metavar="COLUMN", help="The score to rank by.")
@click.option("--lower-is-better", is_flag=True, help="Rank low scores first, as for an E-value.")
@psm_options
def evaluate(inputs: tuple[str, ...], **options: Any) -> None:
    """Give q-values and PEPs for a score that the matches already have.

    \b
    Examples:
      batchbrew evaluate run.pin --score Xcorr --out baseline
      batchbrew evaluate runs --score lnExpect --lower-is-better --out baseline
    """
    print_summary(batchbrew.evaluate(inputs, **job_keywords(options)).summary, options["out"])
