"""Every feature, reader and export, through each interface, at one size and at ten times it.

Each row stands beside its floor and its Python peer. PATTERN picks rows by their names, which are
"family, feature, interface, input". The rows are listed in cases.py.
"""

import re
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import click
from cases import FAMILIES, Case
from harness import BATCHBREW, CALLS, PERCOLATOR, Timing, as_markdown, clear, run, scratch
from inputs import made

PATIENCE = 1.25
"""A peer is stopped once it has taken this many times as long as batchbrew."""
LONGEST_SECONDS = 120
MOST_GROWTH = 15
"""From a tenth of the size to ten times it, linear work has the growth 11, and n log n about 14."""
NOISE = 0.2
"""A difference in time counts as at least this share of start-up."""
LEGEND = f"""Times are seconds of whole processes, or of the call alone for frames and arrays.
"10×" is ten times the rows. The floor reads every column of the input and writes its identifiers
and three floats; for XML it is a bare pass of the parser. A peer's time with > is where it was
stopped. Growth is the ratio of the two times, each less the time on a tenth of the rows, which
takes start-up out. Linear work gives 11, n log n about 14 and quadratic work 100, and over
{MOST_GROWTH} counts as too fast. A job that is nearly all start-up shows less than its true growth.
"""


@dataclass
class Point:
    """A case at one size."""

    ours: Timing
    floor: Timing
    peer: Timing | str
    """Or what to show in its place."""

    @property
    def is_slower(self) -> bool:
        return isinstance(self.peer, Timing) and self.peer.seconds < self.ours.seconds

    def cells(self, suffix: str = "") -> dict[str, str]:
        peer = self.peer
        if isinstance(peer, Timing):
            peer = f"{'> ' * peer.was_stopped}{_seconds(peer)}"
        return {
            f"seconds{suffix}": _seconds(self.ours),
            f"× floor{suffix}": f"{self.ours.seconds / self.floor.seconds:.1f}",
            f"peer{suffix}": peer,
        }


def _seconds(timing: Timing) -> str:
    return f"{timing.seconds:.{2 if timing.seconds >= 0.1 else 3}f}"


def growth(tenth: Timing, small: Timing, large: Timing) -> float:
    start_up = min(tenth.seconds, small.seconds)
    return max(large.seconds - start_up, 0) / max(small.seconds - start_up, NOISE * start_up)


@dataclass
class Bench:
    inputs: Path
    out: Path
    data: Path | None
    repeats: int
    with_peers: bool
    shared: dict[tuple[str, str, int], Timing | str] = field(default_factory=dict)
    """Floors and peers, by call, input and size."""

    def path(self, name: str, rows: int) -> Path:
        first, *inside = name.split("/")
        return made(first, rows, self.inputs).joinpath(*inside)

    def timed(self, text: str, case: Case, rows: int, limit: float = LONGEST_SECONDS) -> Timing:
        source = self.path(case.input, rows) if case.scale else self.data / case.input

        def place(found: re.Match) -> str:
            name, _, size = found[1].partition(":")
            own = {"in": source, "out": self.out}
            return str(own.get(name) or self.path(name, int(size or rows)))

        program, *words = (re.sub(r"{(.+?)}", place, word) for word in text.split())
        starts = {"batchbrew": BATCHBREW, "batchbrew-percolator": PERCOLATOR}
        clear(self.out)
        return run([*starts.get(program, [*CALLS, program, source, self.out]), *words], limit)

    def best(self, text: str, case: Case, rows: int, repeats: int) -> Timing:
        timings = []
        for _ in range(repeats):
            timings.append(self.timed(text, case, rows))
            if timings[-1].was_stopped:
                raise RuntimeError(f"stopped after {LONGEST_SECONDS} s on {rows:,} rows")
        return min(timings, key=lambda timing: timing.seconds)

    def floor(self, case: Case, rows: int) -> Timing:
        if (key := (case.floor, case.input, rows)) not in self.shared:
            self.shared[key] = self.best(case.floor, case, rows, self.repeats)
        return self.shared[key]

    def peer(self, case: Case, rows: int, ours: Timing) -> Timing | str:
        """It runs until it ends or, unless the row is a headline, until it is seen to be slower."""
        if not (self.with_peers and case.peer):
            return ""
        key = case.peer, case.input, rows
        limit = PATIENCE * ours.process_seconds + case.is_in_memory * 2
        while (known := self.shared.get(key)) is None or (
            isinstance(known, Timing)
            and known.was_stopped
            and (case.is_headline or known.seconds < ours.seconds)
        ):
            try:
                timing = self.timed(case.peer, case, rows, 1e9 if case.is_headline else limit)
            except RuntimeError as error:
                print(f"The peer fails: {_last_line(error)}", file=sys.stderr)
                self.shared[key] = "fails"
            else:
                never_began = case.is_in_memory and "@" not in timing.output
                self.shared[key] = replace(timing, seconds=0) if never_began else timing
            limit *= 2
        return known

    def point(self, case: Case, rows: int, ours: Timing) -> Point:
        return Point(ours, self.floor(case, rows), self.peer(case, rows, ours))

    def one_size(self, case: Case, rows: int) -> tuple[dict[str, object], list[str]]:
        """The cells of a row, and what is wrong with it."""
        point = self.point(case, rows, self.best(case.ours, case, rows, self.repeats))
        cells = point.cells() | {"peak MB": round(point.ours.peak_mb)}
        return cells, ["slower than its peer"] * point.is_slower

    def two_sizes(self, case: Case, rows: int) -> tuple[dict[str, object], list[str]]:
        sizes = rows // 10, rows, 10 * rows
        timings = [self.best(case.ours, case, size, self.repeats) for size in sizes]
        if growth(*timings) > MOST_GROWTH:  # one disturbed run is enough for that, so look again
            again = [self.best(case.ours, case, size, 1) for size in sizes]
            pairs = zip(timings, again, strict=True)
            timings = [min(pair, key=lambda timing: timing.seconds) for pair in pairs]
        points = {sizes[n]: self.point(case, sizes[n], timings[n]) for n in (1, 2)}
        small, large = points.values()
        cells = {"rows": f"{rows:,}"} | small.cells() | large.cells(" at 10×")
        cells |= {"peak MB at 10×": round(large.ours.peak_mb), "growth": f"{growth(*timings):.0f}"}
        faults = [f"slower than its peer on {n:,} rows" for n in points if points[n].is_slower]
        return cells, faults + [f"growth {cells['growth']}"] * (growth(*timings) > MOST_GROWTH)


def _last_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[-1]


def _filled(rows: list[dict[str, object]]) -> list[dict[str, str]]:
    """A failed row lacks cells, and a family without peers needs no columns for them."""
    names = [name for name in max(rows, key=len) if any(row.get(name) for row in rows)]
    return [{name: str(row.get(name, "")) for name in names} for row in rows]


def document(tables: dict[str, list[dict[str, object]]], faults: list[str]) -> str:
    parts = [f"## {family}\n\n{as_markdown(_filled(rows))}\n" for family, rows in tables.items()]
    return "\n".join([LEGEND, *parts, verdict(faults)])


def verdict(faults: list[str]) -> str:
    listed = "\n".join(f"- {fault}" for fault in faults) or "None."
    return f"## Rows that fail, are slower than their peer or grow too fast\n\n{listed}\n"


@click.command(help=__doc__)
@click.argument("pattern", default="")
@click.option("--rows", default=20_000, help="The smaller size, for PSMs.")
@click.option("--repeats", default=1, help="The best time counts.")
@click.option("--peers/--no-peers", default=True)
@click.option("--inputs", type=Path, help="A folder in which to keep the inputs for next time.")
@click.option("--data", type=Path, help="A folder with psms/tide_phospho_rep1.pin and motrpac/.")
@click.option("--markdown", type=Path, help="A file for the tables.")
@click.option("--trial", is_flag=True, help="Only see that the rows run, on a tenth of the size.")
def main(
    pattern: str,
    rows: int,
    repeats: int,
    peers: bool,
    inputs: Path | None,
    data: Path | None,
    markdown: Path | None,
    trial: bool,
) -> None:
    chosen = [
        (family, case)
        for family, cases in FAMILIES.items()
        for case in cases
        if re.search(pattern, f"{family}, {case.name}") and (case.scale or data)
    ]
    tables, faults, began = {}, [], time.time()
    with scratch(rows / 4_000) as work:
        bench = Bench((inputs or work).resolve(), work / "out", data, repeats, peers)
        for family, case in chosen:
            size = round(rows * case.scale)
            try:
                if case.scale and not trial:
                    cells, found = bench.two_sizes(case, size)
                else:
                    cells, found = bench.one_size(case, size // 10)
            except Exception as error:  # from a job, or from writing its input
                cells, found = {"seconds": "fails"}, [f"fails: {_last_line(error)}"]
            row = {"feature": case.feature, "through": case.interface, "input": case.input} | cells
            if family not in tables:
                print(f"\n{family}\n{' | '.join(row)}")
            tables.setdefault(family, []).append(row)
            faults += [f"{case.name}: {'; '.join(found)}"] * bool(found)
            print(*row.values(), *found, sep=" | ", flush=True)
            if markdown:
                markdown.write_text(document(tables, faults))
    print(f"\n{len(chosen)} rows took {(time.time() - began) / 60:.1f} minutes.\n")
    print(verdict(faults))


if __name__ == "__main__":
    main()
