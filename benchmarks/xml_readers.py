"""Time and memory to read search results that are no plain tables, beside the floor.

The floor is a pass of expat with no handlers, or Polars reading a table as text. FILES are pepXML
or mzIdentML, and are also read with pyteomics. Without FILES, a small and a large file of each
format are generated. Times are the best of three, so they leave out imports.
"""

import io
import sys
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.parsers import expat

import click
import polars as pl
from harness import print_table
from pyteomics import mzid, pepxml
from xopen import xopen

from batchbrew.formats.io.sources import find_sources
from batchbrew.formats.psms.search_results import read_matches


def ours(path: Path) -> None:
    for _ in read_matches(find_sources(path)[0]):
        pass


def pyteomics(path: Path) -> None:
    """At its fastest, which leaves the peptides and proteins of mzIdentML unresolved."""
    reader = mzid.MzIdentML if ".mzid" in path.name else pepxml.PepXML
    with xopen(path, "rb", threads=0) as stream:
        for _ in reader(io.BytesIO(stream.read()), use_index=False, retrieve_refs=False):
            pass


def floor(path: Path) -> None:
    with xopen(path, "rb", threads=0) as stream:
        if path.suffix == ".csv":
            pl.read_csv(stream.read(), separator="\t", comment_prefix="#", infer_schema=False)
        else:
            expat.ParserCreate().ParseFile(stream)


def generated(folder: Path, n: int) -> Iterator[Path]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import search_files as files

    scans = range(1, n + 1)
    protein = files.tandem_protein("P1 one", "AMDK", '<aa type="M" at="12" modified="15.995"/>')
    queries = "".join(files.query(scan, files.hit(xcorr=2, expect=0.1)) for scan in scans)
    spectra = "".join(files.idxml_spectrum(scan, "AM(Oxidation)DK", "target") for scan in scans)
    texts = {
        "pep.xml": files.pepxml(("a", queries)),
        "mzid": files.mzid("".join(files.result(scan, files.item()) for scan in scans)),
        "t.xml": files.tandem("".join(files.tandem_group(scan, protein) for scan in scans)),
        "idXML": files.idxml(files.idxml_run("a.mzML", spectra)),
        "amanda.csv": files.amanda((scan, "AcDK", "P1") for scan in scans),
    }
    for ending, text in texts.items():
        if ending != "idXML" or find_spec("pyopenms"):
            yield files.written(folder, f"{n}.{ending}", text)


def measure(path: Path, readers: Sequence[Callable[[Path], None]]) -> dict[str, object]:
    row: dict[str, object] = {"file": path.name, "MB": round(path.stat().st_size / 1e6, 1)}
    for reader in readers:
        best = min(timeit.repeat(partial(reader, path), number=1, repeat=3))
        row[f"{reader.__name__} s"] = round(best, 4)
    tracemalloc.start()
    ours(path)
    row["our peak MB"] = round(tracemalloc.get_traced_memory()[1] / 1e6)
    tracemalloc.stop()
    return row


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=Path)
@click.option("--matches", default=(1_000, 30_000), multiple=True, help="Of a generated file.")
def main(files: tuple[Path, ...], matches: tuple[int, ...]) -> None:
    if files:
        print_table([measure(path, (ours, floor, pyteomics)) for path in files])
        return
    with tempfile.TemporaryDirectory() as folder:
        paths = (path for n in matches for path in generated(Path(folder), n))
        print_table([measure(path, (ours, floor)) for path in paths])


if __name__ == "__main__":
    main()
