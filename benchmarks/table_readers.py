"""Each tool's table, from file to result, beside the floor and beside the same matches as a PIN.

The floor reads every column and writes it to Parquet. Times are of whole processes.
"""

import sys

import click
from harness import BATCHBREW, print_table, scratch, side_by_side
from tool_tables import TOOLS, Tool, search

from batchbrew.simulate import Cohort

FLOOR = """
import sys, polars as pl
source, target, title_lines = sys.argv[1:]
if source.endswith(".parquet"):
    table = pl.read_parquet(source)
else:
    table = pl.read_csv(source, separator="\\t", skip_lines=int(title_lines))
table.write_parquet(target)
"""


def as_pin(matches):
    return Cohort(n_features=3).as_pin(matches.with_columns(matches["proteins"].list.head(1)))


@click.command(help=__doc__)
@click.option("--sizes", default="10000,500000", help="Matches in each file.")
@click.option("--repeats", default=1)
@click.argument("names", nargs=-1, type=click.Choice(list(TOOLS)))
def main(sizes: str, repeats: int, names: tuple[str, ...]) -> None:
    tools = {"PIN": Tool(as_pin, "run.pin")} | {name: TOOLS[name] for name in names or TOOLS}
    rows = {name: {"table": name} for name in tools}
    with scratch() as folder:
        out = folder / "out"
        for size in map(int, sizes.split(",")):
            matches = search(size)
            for name, tool in tools.items():
                path = tool.write(tool.table(matches), folder)
                score = ["--score", "score"] * (tool.job == "evaluate")
                commands = {
                    "floor": [sys.executable, "-c", FLOOR, path, out, tool.title.count("\n")],
                    "ours": [*BATCHBREW, tool.job, path, *score, "--out", out],
                }
                floor, ours = side_by_side(commands, out, repeats).values()
                rows[name] |= {
                    f"{size:,}: MB": round(path.stat().st_size / 1e6, 1),
                    f"{size:,}: floor s": round(floor.seconds, 2),
                    f"{size:,}: batchbrew s": round(ours.seconds, 2),
                }
                path.unlink()
    print_table(list(rows.values()))


if __name__ == "__main__":
    main()
