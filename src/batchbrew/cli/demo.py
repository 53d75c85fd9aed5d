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
    from batchbrew.simulate import Cohort, true_errors

    cohort = Cohort(n_spectra=20_000, n_peptides=40_000)
    result = batchbrew.rescore(cohort.write_pins(scratch / "runs"), **job_keywords({"out": out}))
    click.echo(
        f"Peptides: {cohort.n_runs} simulated runs of {cohort.n_spectra:,} spectra, at 1% FDR\n"
    )
    click.echo(f"  {'level':<14}{'discoveries':>12}{'true error':>12}")
    for level, (count, error) in true_errors(result, cohort.table()).items():
        click.echo(f"  {level:<14}{count:>12,}{error:>12.2%}")


def _candidate_sets(out: str | None) -> None:
    from batchbrew.simulate import candidate_table

    known, new = candidate_table(8000, seed=1), candidate_table(8000, seed=2, absent_share=0.5)
    click.echo(
        "\nMolecules: shortlists for 8,000 simulated spectra, to hold a listed truth 90% of the "
        "time\n"
    )
    click.echo(f"  {'method':<14}{'mean set':>12}{'coverage':>12}{'hardest tenth':>16}")
    for method in ("marginal", "cluster"):
        prediction = batchbrew.calibrate(known, method=method).predict(
            new, **job_keywords({"out": out})
        )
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
        f"\n  Half of the truths are absent; the estimate is {absent:.0%}."
        f"\n  {len(accepted):,} top annotations pass 10% FDR; their true error is {wrong:.1%}."
    )
