"""What the commands on peptide-spectrum matches share."""

from collections.abc import Mapping
from typing import Any

import click

from batchbrew.cli.common import column_options, job_options, names, options, seed_option
from batchbrew.errors import counted

psm_options = options(
    click.option(
        "--fdr",
        type=float,
        metavar="Q",
        help="The FDR at which results count as accepted. It changes no q-value [0.01].",
    ),
    click.option(
        "--decoy-pattern",
        metavar="REGEX",
        help="The tag that marks decoy proteins, such as rev_ [inferred].",
    ),
    click.option(
        "--pair-pattern",
        metavar="REGEX",
        help="Text to remove from run names, so that searches of the same spectra compete.",
    ),
    click.option(
        "--group-col",
        metavar="COLUMN",
        help="Also give q-values within groups: by charge, modifications or any column.",
    ),
    click.option(
        "--keep",
        metavar="COLUMN,...",
        callback=names,
        multiple=True,
        help="Further input columns to copy into the table psms.",
    ),
    click.option(
        "--multi-rank",
        "multi_rank_rescoring",
        is_flag=True,
        help="Keep every match of a spectrum, not just the best. The q-values may then be too low.",
    ),
    click.option(
        "--peptide-fdr",
        type=click.Choice(["best", "paired", "reset"]),
        help="best takes each peptide's best match; paired also lets it compete with its own "
        "decoy; reset trains by the RESET method [best].",
    ),
    click.option(
        "--pairs",
        metavar="FILE",
        help="For --peptide-fdr paired: each target peptide with its decoy [paired by "
        "composition].",
    ),
    click.option(
        "--fasta",
        multiple=True,
        metavar="FILE",
        help="The searched database. Adds genes and sequence coverage.",
    ),
    click.option(
        "--entrapment",
        metavar="REGEX",
        help="A pattern for proteins known to be absent. Their matches measure the true error.",
    ),
    click.option(
        "--entrapment-ratio",
        type=float,
        metavar="R",
        help="Entrapment sequences in the database for each real one [1].",
    ),
    column_options(
        is_decoy="the target or decoy label",
        spectrum_id="the spectrum's identifier",
        run="the run",
        peptidoform="the modified peptide",
        peptide="the bare sequence",
        protein="the proteins",
    ),
    seed_option,
    job_options,
)


def print_summary(summary: Mapping[str, Any], out: str) -> None:
    from batchbrew.report.peptides import context_line, fdr_words, headline_counts

    runs, counts, fdr = summary["n_runs"], headline_counts(summary), fdr_words(summary)
    click.echo(
        f"{summary['n_rows']:,} rows gave {summary['n_matches']:,} matches to "
        f"{summary['n_spectra']:,} spectra in {counted(runs, 'run')}. At {fdr}:"
    )
    for level, count in counts["discoveries"].items():
        rows = [
            row
            for row in (counts["entrapment"] or {}).get(level, ())
            if row["fdr"] == summary["fdr"]
        ]
        check = "".join(
            f" (error by entrapment: {r['lower_bound']:.2%} to {r['upper_estimate']:.2%})"
            for r in rows
        )
        click.echo(f"  {count:>11,} {level}{check}")
    if summary["paired_share"] is not None:
        click.echo(f"{summary['paired_share']:.1%} of the peptides had a partner to compete with.")
    if line := context_line(summary):
        click.echo(line)
    click.echo(f"Written to {out}")
