from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, job_keywords, names
from batchbrew.cli.psms import print_summary, psm_options
from batchbrew.errors import require


@click.command(cls=JobCommand)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--model",
    metavar="svm|lda|boost|DIR",
    help="The kind of model to train, or an earlier result whose model to apply [svm].",
)
@click.option(
    "--no-context",
    "context",
    flag_value=False,
    default=True,
    help="Learn from the input's features alone: no elution, mass or protein context.",
)
@click.option(
    "--keep-leaks",
    is_flag=True,
    help="Keep features that tell decoys from wrong targets. The q-values may then be too low.",
)
@click.option(
    "--per-run", is_flag=True, help="Train a model for each run, as for mixed instruments."
)
@click.option("--extend", metavar="DIR", help="A finished result to add these runs to.")
@click.option(
    "--features",
    "feature_cols",
    callback=names,
    multiple=True,
    metavar="COLUMN,...",
    help="The columns to learn from [all numeric ones].",
)
@click.option("--folds", "n_folds", type=int, metavar="N", help="Cross-validation folds [3].")
@click.option(
    "--train-fdr",
    type=float,
    metavar="Q",
    help="Targets that pass this FDR are the good examples in training [0.01].",
)
@click.option("--max-iter", type=int, metavar="N", help="The most rounds of training [10].")
@psm_options
def rescore(inputs: tuple[str, ...], **options: Any) -> None:
    """Learn a score for peptide matches, and give q-values and PEPs.

    \b
    Examples:
      batchbrew rescore run.pin --out result
      batchbrew rescore 'runs/*.pin.gz' --out result --format tsv
      batchbrew rescore runs --out result --ray local --memory-limit 4GB
      batchbrew rescore new_runs --extend result --out result
    """
    # Python cannot tell an explicit "svm" from its default, so the command checks this itself.
    require(
        not (options["extend"] and options["model"]),
        "`extend` uses the cohort's own model. Leave out `model`.",
    )
    print_summary(batchbrew.rescore(inputs, **job_keywords(options)).summary, options["out"])
