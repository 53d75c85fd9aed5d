"""Streams the matches of an XML file, keeping no tree and resolving no entity."""

from collections.abc import Iterator
from functools import partial
from xml.parsers import expat

import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.batch import ROW, Batch, Header, Origin
from batchbrew.formats.cells import mostly_numbers
from batchbrew.formats.mzid import MzIdentML
from batchbrew.formats.pepxml import PepXml
from batchbrew.formats.sources import Source
from batchbrew.formats.streams import open_bytes

EXTENSIONS = ("pepxml", "pep.xml", "mzid", "xml")
_READERS = {"msms_pipeline_analysis": PepXml, "MzIdentML": MzIdentML}
_OWN = (
    "run",
    "spectrum_id",
    "psm_id",
    "peptidoform",
    "proteins",
    "is_decoy",
    "rank",
    "charge",
    "observed_mass",
    "calculated_mass",
)
_BATCH_ROWS = 20_000


def read_matches(source: Source) -> Iterator[tuple[Header, Batch]]:
    """Batches of text: our own columns, prefixed `xml:`, and the scores of the first matches."""
    header, done = None, 0
    for rows in _rows(source):
        if header is None:
            names = list(
                dict.fromkeys(name for row in rows for name in row if not name.startswith("xml:"))
            )
            numeric = [
                name for name in names if mostly_numbers(row.get(name) for row in rows[:200])
            ]
            header = Header(
                str(source.path), (*(f"xml:{name}" for name in _OWN), *names), tuple(numeric)
            )
        frame = pl.from_dicts(rows, dict.fromkeys(header.columns, pl.String))
        origin = Origin(source.name, len(rows), partial(_locate, source, done))
        done += len(rows)
        yield header, Batch(frame.with_row_index(ROW), [origin])


def _locate(source: Source, first: int, row: int) -> str:
    return f"{source.path}, match {first + row + 1}"


def _rows(source: Source) -> Iterator[list[dict[str, str]]]:
    parser = expat.ParserCreate()
    parser.buffer_text = True
    rows: list[dict[str, str]] = []

    def choose_reader(root: str, _attributes: dict[str, str]) -> None:
        if root not in _READERS:
            raise InputError(
                f"{source.path} is neither pepXML nor mzIdentML: it starts with <{root[:40]}>."
            )
        _READERS[root](parser, rows)

    def refuse_entity(*_declaration: object) -> None:
        raise InputError(
            f"{source.path} declares XML entities, which are never resolved. Remove them."
        )

    parser.StartElementHandler, parser.EntityDeclHandler = choose_reader, refuse_entity
    with open_bytes(source) as stream:
        while True:
            data = stream.read(1 << 20)
            try:
                parser.Parse(data, not data)
            except expat.ExpatError as error:
                raise InputError(f"{source.path} is cut off or damaged: {error}.") from None
            except InputError:
                raise
            except (KeyError, ValueError, IndexError) as error:
                where = f"{source.path}, line {parser.CurrentLineNumber}"
                raise InputError(
                    f"{where}: an attribute or reference is missing or wrong ({error})."
                ) from None
            if rows and (len(rows) >= _BATCH_ROWS or not data):
                yield rows.copy()
                rows.clear()
            if not data:
                return
