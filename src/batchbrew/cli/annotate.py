from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, ion_options, job_keywords, spectrum_options


@click.command(cls=JobCommand)
@click.option(
    "--library", multiple=True, metavar="FILE", help="Reference spectra to match. Can be repeated."
)
@click.option(
    "--structures",
    multiple=True,
    metavar="FILE",
    help="Structures to rank for features without a match: a table of SMILES, .smi or .sdf.",
)
@click.option(
    "--standards",
    multiple=True,
    metavar="FILE",
    help="Known spectra, measured like the study, to calibrate on [the library].",
)
@click.option(
    "--fdr", type=float, help="The share of wrong annotations to allow within each level [0.1]."
)
@click.option("--alpha", type=float, help="The share of shortlists that may miss the truth [0.1].")
@ion_options("H, Na and NH4; or -H, Cl and formate")
@spectrum_options
def annotate(spectra: tuple[str, ...], **options: Any) -> None:
    """Give each feature of a study a library match, a structure or a formula, at a chosen FDR.

    SPECTRA are the study's MS2 spectra: MGF, MSP, mzML, GNPS JSON or tables.

    \b
    Examples:
      batchbrew annotate study.mgf --library library.msp --structures structures.tsv --out annotated
      batchbrew annotate study.mgf --library library.msp --polarity negative --out annotated
    """
    from batchbrew.report.annotation import headline

    options |= {name: options[name] or None for name in ("library", "structures", "standards")}
    summary = batchbrew.annotate(spectra, **job_keywords(options)).summary
    click.echo(f"{headline(summary)}\nWritten to {options['out']}")
