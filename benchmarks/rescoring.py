"""`batchbrew rescore` beside ristretto and the floor, on a million simulated PSMs and any PINs."""

import re
from pathlib import Path

import click
from harness import BATCHBREW, CALLS, print_table, scratch, side_by_side
from inputs import made


@click.command(help=__doc__)
@click.argument("pins", nargs=-1, type=Path)
@click.option("--millions", default=1, help="The size of the simulated file.")
@click.option("--ristretto/--no-ristretto", default=True)
@click.option("--boost", is_flag=True, help="Time --model boost too.")
def main(pins: tuple[Path, ...], millions: int, ristretto: bool, boost: bool) -> None:
    with scratch(millions) as folder:
        rows = []
        for pin in (made("context.pin", millions * 10**6, folder), *pins):
            commands = {"batchbrew": [*BATCHBREW, "rescore", pin, "--out", folder / "out"]}
            commands["batchbrew, no context"] = [*commands["batchbrew"], "--no-context"]
            if boost:
                commands["batchbrew, boost"] = [*commands["batchbrew"], "--model", "boost"]
            for peer in ("floor", "ristretto")[: 1 + ristretto]:
                commands[peer] = [*CALLS, peer, pin, folder / "out"]
            timings = side_by_side(commands, folder / "out")
            for name, timing in timings.items():
                counts = re.findall(r"([\d,]+) (?:psms|peptidoforms)", timing.output)
                rows.append(
                    {
                        "input": pin.name,
                        "tool": name,
                        "seconds": round(timing.seconds, 2),
                        "× batchbrew": round(timing.seconds / timings["batchbrew"].seconds, 2),
                        "peak MB": round(timing.peak_mb),
                        "PSMs / peptidoforms at 1%": " / ".join(counts).replace(",", ""),
                    }
                )
        print_table(rows)


if __name__ == "__main__":
    main()
