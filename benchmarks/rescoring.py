"""Both rescoring commands beside the floor and peers, on a million simulated PSMs and any PINs."""

import re
import shlex
from pathlib import Path

import click
from harness import BATCHBREW, CALLS, PERCOLATOR, print_table, scratch, side_by_side
from inputs import made


def own_commands(pin: Path, out: Path, boost: bool) -> dict[str, list[object]]:
    rescore = [*BATCHBREW, "rescore", pin, "--out", out]
    files = ["-m", out / "psms", "-M", out / "decoy-psms"]
    files += ["-r", out / "peptides", "-B", out / "decoy-peptides"]
    commands = {
        "batchbrew rescore": rescore,
        "batchbrew rescore --no-context": [*rescore, "--no-context"],
        "batchbrew-percolator": [*PERCOLATOR, *files, pin],
        "batchbrew-percolator --no-context": [*PERCOLATOR, *files, "--no-context", pin],
    }
    if boost:
        commands["batchbrew rescore --model boost"] = [*rescore, "--model", "boost"]
    return commands


def named_commands(context: click.Context, _: object, peers: tuple[str, ...]) -> dict[str, str]:
    if not all(re.match(r"[^=]+=.*{pin}", peer) for peer in peers):
        raise click.BadParameter("write it as NAME=COMMAND, with {pin} in the command.")
    return dict(peer.split("=", 1) for peer in peers)


@click.command(help=__doc__)
@click.argument("pins", nargs=-1, type=Path)
@click.option("--millions", default=1, help="The size of the simulated file, or 0 for none.")
@click.option("--repeats", default=5, help="The median counts. A job of over 30 s runs once.")
@click.option("--inputs", type=Path, help="A folder in which to keep the input for next time.")
@click.option("--ristretto/--no-ristretto", default=True)
@click.option("--boost", is_flag=True, help="Time --model boost too.")
@click.option(
    "--peer",
    "peers",
    multiple=True,
    callback=named_commands,
    metavar="NAME=COMMAND",
    help="Another program. {pin} stands for the input, and {out} for an empty folder.",
)
def main(
    pins: tuple[Path, ...],
    millions: int,
    repeats: int,
    inputs: Path | None,
    ristretto: bool,
    boost: bool,
    peers: dict[str, str],
) -> None:
    with scratch(millions) as folder:
        out = folder / "out"
        if millions:
            pins = made("context.pin", millions * 10**6, inputs or folder), *pins
        for pin in pins:
            commands = own_commands(pin, out, boost)
            for call in ("floor", "ristretto")[: 1 + ristretto]:
                commands[call] = [*CALLS, call, pin, out / "psms.parquet"]
            for name, text in peers.items():
                commands[name] = [word.format(pin=pin, out=out) for word in shlex.split(text)]
            timings, rows = side_by_side(commands, out, repeats, is_folder=True), []
            for name, timing in timings.items():
                counts = re.findall(r"([\d,]+) (?:psms|peptidoforms)", timing.output, re.IGNORECASE)
                rows.append(
                    {
                        "input": pin.name,
                        "tool": name,
                        "seconds": round(timing.seconds, 2),
                        "× floor": round(timing.seconds / timings["floor"].seconds, 1),
                        "× batchbrew": round(
                            timing.seconds / timings["batchbrew rescore"].seconds, 2
                        ),
                        "peak MB": round(timing.peak_mb),
                        "PSMs / peptidoforms at 1%": " / ".join(counts[:2]).replace(",", ""),
                    }
                )
            print_table(rows)


if __name__ == "__main__":
    main()
