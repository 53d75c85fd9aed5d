from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, column_options, given


@click.command(cls=JobCommand)
@click.argument("result")
@click.option("--to", required=True, type=click.Choice(["flashlfq", "mztab", "psm-utils"]))
@click.option("--out", required=True, metavar="FILE", help="The file to write.")
@click.option("--fdr", type=float, help="Largest q-value [the result's; none for psm-utils].")
@click.option(
    "--fixed",
    multiple=True,
    metavar="SITE=NAME",
    help="A fixed modification that the peptides do not show, or none.",
)
@click.option(
    "--modification",
    "modifications",
    multiple=True,
    metavar="MARK=NAME",
    help="What a mark such as * means.",
)
@click.option("--spectra-file", metavar="NAME", help="Each run's spectrum file [{run}.mzML].")
@column_options(charge="the charge, if it was kept", retention_time="the time, if it was kept")
@click.option(
    "--time-unit", type=click.Choice(["minutes", "seconds"]), help="Of --retention-time-col."
)
@click.option(
    "--no-mass-check",
    "mass_check",
    flag_value=False,
    default=True,
    help="For an open search or DIA, where precursors differ from the peptides.",
)
def export(result: str, **options: Any) -> None:
    """Write a result for FlashLFQ, as mzTab, or for psm_utils.

    A NAME is from Unimod, or is a mass shift.

    \b
    Examples:
      batchbrew export result --to flashlfq --out ids.tsv
      batchbrew export result --to mztab --fixed C=Carbamidomethyl --out study.mzTab
      batchbrew export result --to psm-utils --modification "*=Phospho" --out psms.tsv
    """
    n_psms = batchbrew.export(result, **given(options))
    click.echo(f"{n_psms:,} PSMs written to {options['out']}")
