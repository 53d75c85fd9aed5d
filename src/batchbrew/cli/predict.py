from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, candidate_options, job_keywords


@click.command(cls=JobCommand)
@click.argument("tables", nargs=-1, required=True, metavar="TABLE...")
@click.option("--calibration", required=True, metavar="DIR", help="The result of `calibrate`.")
@click.option(
    "--reweight",
    is_flag=True,
    help="Correct the sets, but not the q-values, for spectra unlike the calibration set.",
)
@candidate_options
def predict(tables: tuple[str, ...], calibration: str, **options: Any) -> None:
    """Cut candidate lists to shortlists, and give each top candidate a q-value.

    A TABLE has scored candidates, or is the output folder of `retrieve`.

    \b
    Examples:
      batchbrew predict new.parquet --calibration calibration --out sets
      batchbrew predict new.tsv --calibration calibration --out sets --format tsv --reweight
    """
    from batchbrew.report.molecules import headline

    summary = (
        batchbrew.Calibration.load(calibration).predict(tables, **job_keywords(options)).summary
    )
    click.echo(
        f"{summary['n_spectra']:,} spectra keep {summary['mean_set_size']:.2f} of "
        f"{summary['n_candidates'] / summary['n_spectra']:.1f} candidates on average.\n"
        + headline(summary)
    )
    if metrics := summary["metrics"]:
        low, high = metrics["coverage_interval"]
        click.echo(
            f"Coverage is {metrics['coverage']:.1%} ({low:.1%} to {high:.1%}) of listed truths."
        )
    click.echo(f"Written to {options['out']}")
