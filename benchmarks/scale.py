"""Time and peak memory as cohorts grow, on threads and on Ray. Name the parts to run."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click
from harness import (
    BATCHBREW,
    print_table,
    run,
    scratch,
    side_by_side,
    write_candidates,
)
from inputs import made

import batchbrew as bb
from batchbrew.simulate import Cohort, candidate_table

LIMIT = ("--memory-limit", "4GB")
COHORT = Cohort(n_runs=1000, n_spectra=100_000, n_peptides=1_000_000)


def write_runs(cohort: Cohort, folder: Path, numbers: range) -> None:
    for number in numbers:
        path = folder / f"{cohort.run_name(number)}.pin"
        if not path.exists():
            cohort.as_pin(cohort.run(number)).write_csv(path, separator="\t", quote_style="never")


def write_cohort(cohort: Cohort, folder: Path, n_runs: int) -> list[Path]:
    folder.mkdir(exist_ok=True)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        list(
            pool.map(
                partial(write_runs, cohort, folder), [range(first, n_runs, 2) for first in (0, 1)]
            )
        )
    return sorted(folder.iterdir())


def report(name: str, command: list[object], millions: float) -> None:
    timing = run([*BATCHBREW, *command, *LIMIT])
    row = {
        "job": name,
        "million rows": millions,
        "seconds": round(timing.seconds, 1),
        "µs a row": round(timing.seconds / millions, 2),
    }
    print_table(
        [
            row
            | {
                "peak MB": round(timing.peak_mb),
                "driver's share of CPU": round(timing.own_cpu / timing.tree_cpu, 3),
            }
        ]
    )


def sizes(folder: Path, millions: int) -> None:
    pins, out = write_cohort(COHORT, folder / "runs", 10 * millions), ("--out", folder / "out")
    some = min(10, millions)
    jobs = [("rescore", size, []) for size in sorted({1, some, millions})]
    jobs += [("evaluate", some, ["--score", "feature_0"]), ("rescore", some, ["--ray", "local"])]
    for job, size, options in jobs:
        report(" ".join([job, *options]), [job, *pins[: 10 * size], *options, *out], size)
        shutil.rmtree(folder / "out")


def one_file(folder: Path, millions: int) -> None:
    pin = made("plain.pin", millions * 200_000, folder)
    report("rescore, one run in one file", ["rescore", pin, "--out", folder / "out"], millions / 5)


def partitions(folder: Path, millions: int) -> None:
    """The same rows in ten times as many partitions."""
    for size, counts in ((2, (20, 200)), (20, (200, 2000))):
        pin = made("plain.pin", size * 10**6, folder)
        for count in counts:
            command = [
                "rescore",
                pin,
                "--no-context",
                "--partitions",
                count,
                "--out",
                folder / "out",
            ]
            report(f"rescore in {count} partitions", command, size)
        pin.unlink()


def workers(folder: Path, millions: int) -> None:
    pins = write_cohort(COHORT, folder / "runs", 100)
    tiny = Cohort(1, 300).write_pins(folder / "tiny")
    for count in (1, 2):
        ray = ["--ray", "local", "--workers", count, "--out", folder / "out"]
        report(f"start-up, {count} Ray workers", ["rescore", *tiny, *ray], 0.0003)
        report(f"rescore, {count} Ray workers", ["rescore", *pins, *ray], 10)


def predict(folder: Path, millions: int) -> None:
    table = write_candidates(rows := int(2.5 * millions), folder / "candidates.parquet")
    bb.calibrate(candidate_table(5000, seed=10**6), out=folder / "calibration")
    report(
        "predict",
        ["predict", table, "--calibration", folder / "calibration", "--out", folder / "out"],
        rows,
    )


def compare(commands: dict[str, list[object]], folder: Path) -> None:
    whole = {
        name: [*BATCHBREW, "rescore", *rest, "--out", folder / "out", *LIMIT]
        for name, rest in commands.items()
    }
    print_table(
        [
            {"job": name, "seconds": round(t.seconds, 2)}
            for name, t in side_by_side(whole, folder / "out", 1).items()
        ]
    )


def tiny_files(folder: Path, millions: int) -> None:
    (folder / "tiny").mkdir()
    for pin in write_cohort(Cohort(10, 500_000, n_peptides=100_000), folder / "large", 10):
        header, *lines = pin.read_text().splitlines(keepends=True)
        for first in range(0, len(lines), 500):
            (folder / "tiny" / f"{pin.stem}-{first}.pin").write_text(
                header + "".join(lines[first : first + 500])
            )
    compare({"10 files": [folder / "large"], "10,000 files": [folder / "tiny"]}, folder)


def growing(folder: Path, millions: int) -> None:
    for matches in (1, 5):
        pins = write_cohort(
            Cohort(210, 25_000 // matches, matches, n_peptides=50_000), folder / "runs", 210
        )
        run([*BATCHBREW, "rescore", *pins[:200], "--out", folder / "cohort", *LIMIT])
        added = [*pins[200:], "--extend", folder / "cohort"]
        compare({f"210 runs, {matches} per spectrum": [*pins], "adding 10 to 200": added}, folder)
        shutil.rmtree(folder / "runs")


PARTS = {
    part.__name__: part
    for part in (sizes, one_file, partitions, workers, predict, tiny_files, growing)
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--millions", default=100, help="PSMs in the largest cohort.")
def main(parts: tuple[str, ...], millions: int) -> None:
    for name in parts or PARTS:
        with scratch(0.6 * millions if name == "sizes" else 15) as folder:
            PARTS[name](folder, millions)


if __name__ == "__main__":
    main()
