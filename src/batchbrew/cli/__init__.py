"""The command line. Commands import their job only when they run, so that help is instant."""

import click

from batchbrew import __version__
from batchbrew.cli.annotate import annotate
from batchbrew.cli.calibrate import calibrate
from batchbrew.cli.demo import demo
from batchbrew.cli.evaluate import evaluate
from batchbrew.cli.export import export
from batchbrew.cli.predict import predict
from batchbrew.cli.rescore import rescore
from batchbrew.cli.retrieve import retrieve
from batchbrew.cli.split import split
from batchbrew.cli.train import train


@click.group(
    commands=[
        demo,
        rescore,
        evaluate,
        export,
        annotate,
        calibrate,
        predict,
        train,
        retrieve,
        split,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="batchbrew")
def main() -> None:
    """How far mass-spectrometry identifications can be trusted.

    Try `batchbrew demo`. Every command has --help, with examples.
    """
