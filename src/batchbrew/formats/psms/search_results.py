"""Search results that are not read as tables: which reader a file needs, going by its start."""

import codecs
from collections.abc import Callable, Iterator
from functools import lru_cache

from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import open_bytes
from batchbrew.formats.psms import psm_utils_files, xml
from batchbrew.formats.psms.matches import Matches, in_batches
from batchbrew.formats.tables.batch import Batch, Header

_XML = ("pepxml", "pep.xml", "mzid", "idxml", "xml")
_TABLES = ("pin", "parquet", "xlsx", "psms")
_BY_ROOT = dict.fromkeys(xml.READERS, xml.collect) | {"IdXML": psm_utils_files.idxml}
_BY_COLUMNS = {
    ("\tAmanda Score\t", "Title\t", "\tProtein Accessions\t"): psm_utils_files.ms_amanda,
    ("ionbot_match_id,", ",matched_peptide,", ",psm_score"): psm_utils_files.ionbot,
}
_HEAD_BYTES = 1 << 14

Collector = Callable[[Source, Matches], None]


def head_of(source: Source) -> str:
    with open_bytes(source) as stream:
        head = stream.read(_HEAD_BYTES)
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return head.removeprefix(codecs.BOM_UTF8).decode("utf-16" if is_wide else "latin-1", "replace")


@lru_cache(maxsize=64)
def collector(source: Source) -> Collector | None:
    """The function that reads the source's matches, or None if it is a plain table."""
    if source.extension in _TABLES:
        return None
    head = head_of(source)
    if known := xml_collector(head):
        return known
    if source.extension in _XML:
        return xml.collect
    return next((c for signs, c in _BY_COLUMNS.items() if all(s in head for s in signs)), None)


def xml_collector(head: str) -> Collector | None:
    root = xml.root_of(head) or ""
    if root == "bioml":  # X!Tandem's parameter files have this root too
        return psm_utils_files.xtandem if 'label="models from' in head else None
    return _BY_ROOT.get(root)


def read_matches(source: Source) -> Iterator[tuple[Header, Batch]]:
    """Batches of text: our own columns, prefixed `xml:`, and the file's scores."""
    return in_batches(source, collector(source) or xml.collect)
