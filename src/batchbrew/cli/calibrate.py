from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, candidate_options, job_keywords, names, seed_option
from batchbrew.conformal.scores import NONCONFORMITIES
from batchbrew.conformal.settings import METHODS
from batchbrew.errors import as_percent


@click.command(cls=JobCommand)
@click.argument("tables", nargs=-1, required=True, metavar="TABLE...")
@click.option("--alpha", type=float, help="The share of sets that may miss the truth [0.1].")
@click.option(
    "--nonconformity",
    type=click.Choice(list(NONCONFORMITIES)),
    help="How candidates are rated. lac gives the smallest sets. aps adapts their size to each "
    "spectrum's difficulty, and raps also holds back long ones [lac].",
)
@click.option(
    "--method",
    type=click.Choice(METHODS),
    help="cluster sets one threshold for each group of like spectra, so that coverage holds for "
    "easy and hard ones alike. marginal sets one for all. neighbors sets one for each spectrum, "
    "without a guarantee [cluster].",
)
@click.option(
    "--condition-on",
    callback=names,
    multiple=True,
    metavar="NAME,...",
    help="What makes spectra alike: confidence (the top candidate's probability), precursor_mz, "
    "n_candidates, similarity (among the candidates) or any column [confidence].",
)
@click.option(
    "--features",
    callback=names,
    multiple=True,
    metavar="COLUMN,...",
    help="The columns to rank candidates by [probability, or score and evidence_*].",
)
@click.option("--allow-empty", is_flag=True, help="Let a set leave out even the top candidate.")
@click.option(
    "--randomized",
    is_flag=True,
    help="With aps or raps: smaller sets, whose last candidate a random draw decides.",
)
@click.option(
    "--lower-is-better",
    is_flag=True,
    help="Low values of the score, or of the first feature, are the better ones.",
)
@click.option(
    "--temperature",
    type=float,
    help="Divide scores by this to turn them into probabilities by a softmax [fitted].",
)
@click.option(
    "--coverage-probability",
    type=float,
    metavar="P",
    help="Reach the coverage with this probability, and not just on average. Sets grow.",
)
@click.option(
    "--unknowns-in-training",
    is_flag=True,
    help="State that the model of `retrieve` was trained on the unknowns' molecules too.",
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
        f"Calibrated for {as_percent(1 - summary['settings']['alpha'])} coverage, if the truth is "
        f"listed, on {summary['n_spectra']:,} spectra of {summary['n_molecules']:,} molecules. "
        f"Thresholds: {len(summary['groups'])}.\nWritten to {options['out']}"
    )
