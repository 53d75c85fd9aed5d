import tempfile
from pathlib import Path

import click

import batchbrew
from batchbrew.cli.common import JobCommand, job_keywords


@click.command(cls=JobCommand)
@click.option("--out", metavar="DIR", help="Keep the result in this folder.")
def demo(out: str | None) -> None:
    """Run on simulated data, and compare what is reported with the truth.

    \b
    Examples:
      batchbrew demo
      batchbrew demo --out demo-output
    """
    with tempfile.TemporaryDirectory() as scratch:
        _rescoring(Path(scratch), out)
    _candidate_sets(out and f"{out}/molecules")
    if out:
        click.echo(f"\nWritten to {out}")


def _rescoring(scratch: Path, out: str | None) -> None:
    from batchbrew.simulate import Proteome, true_errors

    cohort = Proteome(n_spectra=15_000, n_peptides=30_000, separation=3)
    pins, truth = cohort.write_pins(scratch / "runs"), cohort.table()
    plain = true_errors(batchbrew.rescore(pins, context=False), truth)
    errors = true_errors(batchbrew.rescore(pins, **job_keywords({"out": out})), truth)
    click.echo(
        f"Peptides: {cohort.n_runs} simulated runs of {cohort.n_spectra:,} spectra, at 1% FDR\n"
    )
    click.echo(f"  {'level':<14}{'discoveries':>12}{'true error':>12}{'gain by context':>18}")
    for level, (count, error) in errors.items():
        click.echo(f"  {level:<14}{count:>12,}{error:>12.2%}{count / plain[level][0] - 1:>+18.0%}")


def _candidate_sets(out: str | None) -> None:
    from batchbrew.simulate import candidate_table

    known, new = candidate_table(8000, seed=1), candidate_table(8000, seed=2, absent_share=0.5)
    click.echo(
        "\nMolecules: shortlists for 8,000 simulated spectra. Unlike in calibration, half of them"
        "\nlack the right candidate. Of the others, 90% should have it shortlisted (coverage)."
    )
    predictions = {
        method: batchbrew.calibrate(known, method=method).predict(new, **job_keywords({"out": out}))
        for method in ("marginal", "cluster")
    }
    click.echo(f"\n  {'method':<14}{'mean length':>12}{'coverage':>12}{'hardest tenth':>16}")
    for method, prediction in predictions.items():
        metrics = prediction.summary["metrics"]
        click.echo(
            f"  {method:<14}{metrics['mean_set_size']:>12.2f}{metrics['coverage']:>12.1%}"
            f"{metrics['groups'][0]['coverage']:>16.1%}"
        )
    accepted = prediction.spectra.filter(prediction.spectra["qvalue"] <= 0.1)["top_candidate"]
    absent = prediction.summary["absent_share"]
    is_right = accepted.is_in(new.filter("is_correct")["candidate_id"].implode())
    wrong = 1 - is_right.to_numpy().mean()
    click.echo(
        f"\n  The share of spectra that lack the right candidate is estimated at {absent:.0%}."
        f"\n  {len(accepted):,} top annotations pass 10% FDR; their true error is {wrong:.1%}."
    )
