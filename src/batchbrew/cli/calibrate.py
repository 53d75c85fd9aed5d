from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, candidate_options, job_keywords, names, seed_option
from batchbrew.conformal.scores import NONCONFORMITIES


@click.command(cls=JobCommand)
@click.argument("tables", nargs=-1, required=True, metavar="TABLE...")
@click.option("--alpha", type=float, help="The share of sets that may miss the truth [0.1].")
@click.option("--nonconformity", type=click.Choice(list(NONCONFORMITIES)), help="[lac]")
@click.option("--method", type=click.Choice(["marginal", "cluster", "neighbors"]), help="[cluster]")
@click.option(
    "--condition-on",
    callback=names,
    multiple=True,
    metavar="NAME,...",
    help="confidence, precursor_mz, n_candidates, similarity or any column [confidence].",
)
@click.option(
    "--features", callback=names, multiple=True, metavar="COLUMN,...", help="[score and evidence_*]"
)
@click.option("--allow-empty", is_flag=True, help="A set need not hold the top candidate.")
@click.option("--randomized", is_flag=True, help="For aps and raps: smaller sets, by chance.")
@click.option("--lower-is-better", is_flag=True, help="For the first feature.")
@click.option("--temperature", type=float, help="Of the softmax [fitted].")
@click.option(
    "--coverage-probability",
    type=float,
    metavar="P",
    help="Make coverage hold with this probability.",
)
@click.option(
    "--unknowns-in-training",
    is_flag=True,
    help="The model was trained on the unknowns' molecules too.",
)
@seed_option
@candidate_options
def calibrate(tables: tuple[str, ...], **options: Any) -> None:
    """Learn where to cut candidate lists, from spectra with known truth.

    A TABLE has scored candidates, or is the output folder of `retrieve`.

    \b
    Examples:
      batchbrew calibrate known.parquet --out calibration
      batchbrew calibrate known.tsv --out calibration --alpha 0.05 --condition-on precursor_mz
    """
    summary = batchbrew.calibrate(tables, **job_keywords(options)).summary
    click.echo(
        f"Calibrated for {1 - summary['settings']['alpha']:.4g} coverage, if the truth is "
        f"listed, on {summary['n_spectra']:,} spectra of {summary['n_molecules']:,} molecules. "
        f"Thresholds: {len(summary['groups'])}.\nWritten to {options['out']}"
    )
