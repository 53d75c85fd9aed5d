"""Time and memory to read pepXML and mzIdentML files, beside pyteomics."""

import io
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import click
from harness import print_table
from pyteomics import mzid, pepxml
from xopen import xopen

from batchbrew.formats.sources import find_sources
from batchbrew.formats.xml import read_matches


def ours(path: Path) -> None:
    for _ in read_matches(find_sources(path)[0]):
        pass


def pyteomics(path: Path) -> None:
    """At its fastest, which leaves the peptides and proteins of mzIdentML unresolved."""
    reader = mzid.MzIdentML if ".mzid" in path.name else pepxml.PepXML
    with xopen(path, "rb", threads=0) as stream:
        for _ in reader(io.BytesIO(stream.read()), use_index=False, retrieve_refs=False):
            pass


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=Path)
def main(files: tuple[Path, ...]) -> None:
    rows = []
    for path in files:
        rows.append({"file": path.name})
        for reader in (ours, pyteomics):
            best = min(timeit.repeat(partial(reader, path), number=1, repeat=3))
            rows[-1][f"{reader.__name__} s"] = round(best, 2)
        tracemalloc.start()
        ours(path)
        rows[-1]["our peak MB"] = round(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    print_table(rows)


if __name__ == "__main__":
    main()
