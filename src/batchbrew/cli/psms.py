"""What the commands on peptide-spectrum matches share."""

from collections.abc import Mapping
from typing import Any

import click

from batchbrew.cli.common import column_options, job_options, names, options, seed_option

psm_options = options(
    click.option(
        "--fdr", type=float, metavar="Q", help="What counts as accepted; no q-value changes [0.01]."
    ),
    click.option(
        "--decoy-pattern", metavar="REGEX", help="The decoy tag in accessions [inferred]."
    ),
    click.option(
        "--pair-pattern",
        metavar="REGEX",
        help="Removed from run names, to pair target and decoy searches.",
    ),
    click.option(
        "--group-col",
        metavar="COLUMN",
        help="Also give q-values within its groups, or by charge or modifications.",
    ),
    click.option(
        "--keep",
        metavar="COLUMN,...",
        callback=names,
        multiple=True,
        help="Further columns to carry to psms.",
    ),
    click.option(
        "--multi-rank",
        "multi_rank_rescoring",
        is_flag=True,
        help="Keep every match, without competition.",
    ),
    click.option(
        "--peptide-fdr",
        type=click.Choice(["best", "paired", "reset"]),
        help="How peptides compete [best].",
    ),
    click.option(
        "--pairs", metavar="FILE", help="Target and decoy peptides [paired by composition]."
    ),
    click.option(
        "--fasta", multiple=True, metavar="FILE", help="The database: adds genes and coverage."
    ),
    click.option("--entrapment", metavar="REGEX", help="Matches proteins known to be absent."),
    click.option(
        "--entrapment-ratio", type=float, metavar="R", help="Absent sequences per real one [1]."
    ),
    column_options(
        is_decoy="the label",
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
        f"{summary['n_spectra']:,} spectra in {runs:,} run{'s' * (runs != 1)}. At {fdr}:"
    )
    for level, count in counts["discoveries"].items():
        rows = [
            row
            for row in (counts["entrapment"] or {}).get(level, ())
            if row["fdr"] == summary["fdr"]
        ]
        check = "".join(
            f" (entrapment: {r['lower_bound']:.2%} to {r['upper_estimate']:.2%})" for r in rows
        )
        click.echo(f"  {count:>11,} {level}{check}")
    if summary["paired_share"] is not None:
        click.echo(f"{summary['paired_share']:.1%} of the peptides had a partner to compete with.")
    if line := context_line(summary):
        click.echo(line)
    click.echo(f"Written to {out}")
