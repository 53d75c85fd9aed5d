"""Options and error handling that the commands share."""

import io
import logging
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click

from batchbrew.cli.flags import as_flags
from batchbrew.cli.process import tune
from batchbrew.engine.budget import is_low
from batchbrew.errors import SPELLING, InputError, JobError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class JobCommand(click.Command):
    """Ends with one message and status 2 when the user can mend the failure."""

    def invoke(self, ctx: click.Context) -> Any:
        threads = None if ctx.params.get("ray") else ctx.params.get("n_jobs")
        tune(threads, is_low(ctx.params.get("memory_limit")))
        if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be UTF-8
            sys.stdout.reconfigure(errors="backslashreplace")
        handler = logging.StreamHandler()
        handler.addFilter(partial(self._as_note, set()))
        logger = logging.getLogger("batchbrew")
        logger.addHandler(handler)
        spelling = SPELLING.set(self.with_flags)
        try:
            return super().invoke(ctx)
        except (InputError, JobError, OSError) as error:
            click.echo(f"Error: {self.with_flags(str(error))}", err=True)
            ctx.exit(2)
        finally:
            SPELLING.reset(spelling)
            logger.removeHandler(handler)

    def _as_note(self, shown: set[str], record: logging.LogRecord) -> bool:
        """Rewords the record, and lets each note through once."""
        record.msg, record.args = f"Note: {self.with_flags(record.getMessage())}", ()
        is_new = record.msg not in shown
        shown.add(record.msg)
        return is_new

    def with_flags(self, message: str) -> str:
        from batchbrew.cli import main  # which imports this module

        return as_flags(message, [self, *main.commands.values()])


def options(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were set, so that defaults live in the Python API alone."""
    return {name: value for name, value in values.items() if value is not None}


def job_keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    return given(values) | {"report": True}


def names(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> list[str] | None:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()] or None


def column_options(**meanings: str) -> Decorator:
    flags = {f"--{role.replace('_', '-')}-col": meaning for role, meaning in meanings.items()}
    return options(
        *(
            click.option(flag, metavar="COLUMN", help=f"The column with {meaning}.")
            for flag, meaning in flags.items()
        )
    )


def ion_options(usual_adducts: str) -> Decorator:
    return options(
        click.option("--ppm", type=float, help="Mass tolerance of the precursor, in ppm [10]."),
        click.option(
            "--fragment-ppm", type=float, help="Mass tolerance of fragments, in ppm [15]."
        ),
        click.option(
            "--polarity",
            type=click.Choice(["positive", "negative"]),
            help="The polarity of spectra that state no adduct or ion mode.",
        ),
        click.option(
            "--adducts",
            multiple=True,
            callback=names,
            metavar="ADDUCT,...",
            help=f"Adducts to try for spectra that state none [{usual_adducts}].",
        ),
    )


job_options = options(
    click.option("--out", required=True, metavar="DIR", help="Folder for the result."),
    click.option(
        "--format",
        type=click.Choice(["parquet", "tsv"]),
        help="File format of the tables [parquet].",
    ),
    click.option(
        "--ray",
        metavar="local|auto|ADDRESS",
        help="Run on Ray: start one here, or join the cluster that this machine is part of.",
    ),
    click.option(
        "--workers", "n_jobs", type=click.IntRange(1), metavar="N", help="Cores to use [all]."
    ),
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="Memory to use on each machine, such as 4GB [60% of it].",
    ),
    click.option("--work-dir", metavar="DIR", help="Folder for temporary files [inside --out]."),
    click.option(
        "--partitions",
        "n_partitions",
        type=click.IntRange(1),
        metavar="N",
        help="How many parts to divide the work into [set by the memory limit].",
    ),
)
seed_option = click.option(
    "--seed", type=int, metavar="N", help="Seed for folds, samples and ties [42]."
)
candidate_options = options(
    click.option(
        "--truth",
        metavar="FILE",
        help="A table of the known spectra: spectrum_id, and inchikey or smiles.",
    ),
    column_options(
        spectrum_id="the spectrum's identifier",
        candidate_id="the candidate's identifier",
        is_correct="whether the candidate is the right one",
        run="the run",
    ),
    job_options,
)
spectrum_options = options(
    click.argument("spectra", nargs=-1, required=True, metavar="SPECTRA..."),
    click.option(
        "--cache-dir",
        metavar="DIR",
        help="Folder that keeps prepared structures for later jobs [~/.cache/batchbrew].",
    ),
    seed_option,
    job_options,
)
