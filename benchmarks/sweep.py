"""Every feature through every interface, on inputs of many shapes, at one size and ten times it.

Each row stands beside its floor and its Python peer. PATTERN picks rows by their names.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import click
from harness import BATCHBREW, CALLS, Timing, print_table, run, scratch, side_by_side
from inputs import candidates, made

import batchbrew as bb

PERCOLATOR = Path(sys.executable).with_name("batchbrew-percolator")
PATIENCE = 2
"""A peer is stopped once it has taken this many times as long as batchbrew."""


@dataclass(frozen=True)
class Case:
    feature: str
    interface: str
    input: str
    ours: str
    """Arguments, in which IN, OUT and CALIBRATION stand for paths."""
    peer: str | None
    scale: float = 1
    """Rows of input, per --rows."""

    @property
    def name(self) -> str:
        return f"{self.feature}, {self.interface}, {self.input}"

    @property
    def floor(self) -> str:
        return "floor_in_memory" if "in_memory" in self.ours else "floor"


def command(text: str, name: str, peer: str | None, scale: float = 1) -> Case:
    job, _, options = text.partition(" ")
    feature = re.sub(r" --(ray|calibration|candidates|cache-dir|score) \S+", "", text)
    interface = "Ray" if "--ray" in options else "command"
    return Case(feature, interface, name, f"batchbrew {job} IN --out OUT {options}", peer, scale)


def psm_cases() -> list[Case]:
    shapes = ["ten-matches.pin", "1%-signal.pin", "long-protein-lists.pin", "two-searches.pin"]
    shapes += ["plain.pin.gz", "ten-runs", "tiny-runs", "psms.tsv", "psms.parquet"]
    options = ["--model boost", "--peptide-fdr paired", "--peptide-fdr reset", "--format tsv"]
    percolator = "batchbrew-percolator IN -m OUT/m -M OUT/M -r OUT/r -B OUT/B"
    cases = [
        command("rescore", "plain.pin", "ristretto"),
        command("rescore", "plain.pin", "ristretto", scale=10),
        command("rescore", "200-features.pin", "ristretto", scale=0.3),
        *(command("rescore", shape, "ristretto") for shape in shapes),
        *(command(f"rescore {option}", "plain.pin", "ristretto") for option in options),
        command("rescore --model lda", "plain.pin", "ristretto rescore lda"),
        command("rescore --per-run", "ten-runs", "ristretto"),
        command("rescore --ray local", "ten-runs", "ristretto"),
        command("evaluate --score feature_0", "plain.pin", "ristretto evaluate"),
        command("evaluate --score feature_0", "tiny-runs", "ristretto evaluate"),
        Case("rescore", "Percolator command", "plain.pin", percolator, "ristretto"),
        Case("rescore", "Percolator command", "ten-matches.pin", percolator, "ristretto"),
        Case("rescore", "paths", "ten-runs", "rescore_paths", "ristretto"),
    ]
    for job in ("rescore", "evaluate", "rank_within_groups"):
        name = "sites.parquet" if job == "rank_within_groups" else "psms.parquet"
        call = f"psms_in_memory {job}"
        peer = f"{call} pandas ristretto"
        cases += [Case(job, kind, name, f"{call} {kind}", peer) for kind in ("polars", "pandas")]
    return cases


def molecule_cases() -> list[Case]:
    predict, table = "predict --calibration CALIBRATION", "lists-of-25.parquet"
    shapes = [table, "lists-of-2.parquet", "lists-of-5000.parquet", "shuffled-lists.parquet"]
    shapes += ["lists-of-25.tsv.gz", "a-file-per-list"]
    cases = [
        *(command("calibrate", shape, "mapie calibrate", 5) for shape in shapes),
        *(command(predict, shape, "mapie predict", 5) for shape in shapes),
        command(f"{predict} --ray local", table, "mapie predict", 5),
        Case("calibrate and predict", "paths", table, "sets_paths", "mapie", 5),
    ]
    for kind in ("polars", "pandas"):
        ours, peer = f"sets_in_memory {kind}", "mapie_in_memory pandas"
        cases.append(Case("calibrate and predict", kind, table, ours, peer, 5))
    for name, score in [("2", "lac"), ("5000", "lac"), ("5000", "aps")]:
        ours, peer = (f"{tool}_in_memory array {score}" for tool in ("sets", "mapie"))
        feature = f"calibrate and predict {score}"
        cases.append(Case(feature, "array", f"lists-of-{name}.npz", ours, peer, 10))
    cache, mgf = "--cache-dir OUT/cache", "spectra/library.mgf"
    in_memory = "retrieve_in_memory pandas"
    return [
        *cases,
        command(f"retrieve --candidates IN/../structures.csv {cache}", mgf, None, 0.005),
        command(f"split {cache}", mgf, None, 0.005),
        command(f"train {cache}", mgf, None, 0.002),
        Case("retrieve", "pandas", "spectra/library.parquet", in_memory, None, 0.005),
    ]


def arguments(text: str, source: Path, work: Path) -> list[object]:
    program, *words = text.split()
    starts = {"batchbrew": BATCHBREW, PERCOLATOR.name: [PERCOLATOR]}
    if program not in starts:
        return [*CALLS, program, source, work / "out", *words]
    paths = {"IN/..": source.parent, "IN": source, "OUT": work / "out"}
    paths["CALIBRATION"] = work / "calibration"
    places = re.compile(f"^({'|'.join(map(re.escape, paths))})")
    return [*starts[program], *(places.sub(lambda m: str(paths[m[0]]), word) for word in words)]


def measure(
    case: Case, rows: int, inputs: Path, work: Path, repeats: int, peers: bool
) -> dict[str, Timing]:
    name, *inside = case.input.split("/")
    source = made(name, rows, inputs).joinpath(*inside)
    commands = {"ours": case.ours, "floor": case.floor}
    timings = side_by_side(
        {who: arguments(text, source, work) for who, text in commands.items()},
        work / "out",
        repeats,
    )
    if peers and case.peer:
        limit = PATIENCE * timings["ours"].process_seconds + 2
        try:
            timings["peer"] = run(arguments(case.peer, source, work), limit)
        except RuntimeError as error:
            print(f"The peer fails: {str(error).splitlines()[-1]}", file=sys.stderr)
    return timings


def cells(timings: dict[str, Timing]) -> dict[str, object]:
    ours, floor, peer = timings["ours"], timings["floor"], timings.get("peer")
    return {
        "s": f"{ours.seconds:.2f}",
        "MB": round(ours.peak_mb),
        "× floor": f"{ours.seconds / floor.seconds:.1f}",
        "peer ÷ ours": f"{'> ' * peer.was_stopped}{peer.seconds / ours.seconds:.1f}"
        if peer
        else "",
    }


@click.command(help=__doc__)
@click.argument("pattern", default="")
@click.option("--rows", default=100_000, help="The smaller size, for PSMs.")
@click.option("--repeats", default=3, help="The median counts.")
@click.option("--peers/--no-peers", default=True)
@click.option("--inputs", type=Path, help="A folder in which to keep the inputs for next time.")
def main(pattern: str, rows: int, repeats: int, peers: bool, inputs: Path | None) -> None:
    with scratch(rows / 10_000) as work:
        bb.calibrate(candidates(100_000, seed=1), out=work / "calibration")
        for cases in (psm_cases(), molecule_cases()):
            table = []
            for case in (case for case in cases if re.search(pattern, case.name)):
                size = round(rows * case.scale)
                small, large = (
                    measure(case, n, inputs or work, work, repeats, peers)
                    for n in (size, 10 * size)
                )
                row = {"feature": case.feature, "through": case.interface, "input": case.input}
                row |= {"rows": f"{size:,}", **cells(small)}
                row |= {f"10×: {name}": value for name, value in cells(large).items()}
                table.append(
                    row | {"growth": f"{large['ours'].seconds / small['ours'].seconds:.1f}"}
                )
                print(*table[-1].values(), sep=" | ", file=sys.stderr)
            if table:
                print_table(table)


if __name__ == "__main__":
    main()
