"""Error messages that say what a file is, when it was mistaken for a search result.

A file is checked only after reading it has failed, so no readable file is turned away.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from batchbrew.errors import InputError
from batchbrew.formats.io.sources import Source
from batchbrew.formats.psms import xml
from batchbrew.formats.psms.search_results import head_of

_SEARCH = "Search it against targets and decoys, and give the search engine's result."
_RESULT = "Give the search engine's result: its PIN, pepXML or mzIdentML file."
_EXPORT = "Export all its matches, with the decoys, as mzIdentML or pepXML."
_MAXQUANT = "Give the table of spectrum matches: MaxQuant's msms.txt."
_UNPACK = "Unpack it, and give the result files inside."


class Kind(NamedTuple):
    """A kind of file. Any one of its signs is enough to recognise it."""

    what: str
    remedy: str
    roots: str = ""
    """The root elements of its XML."""
    start: str = ""
    """A regex for its first bytes."""
    endings: str = ""
    """The extensions of its name."""
    columns: tuple[tuple[str, ...], ...] = ()
    """Sets of names in its header. They count only if the error was about a missing column."""


_KINDS = (
    Kind("spectra in mzML", _SEARCH, roots="mzML indexedmzML"),
    Kind("spectra in mzXML or mzData", _SEARCH, roots="mzXML mzData"),
    Kind("spectra in MGF", _SEARCH, start=r"(?ms).*^BEGIN IONS", endings="mgf"),
    Kind(
        "spectra in MS1 or MS2 format", _SEARCH, start=r"(?:H\t.*\n)*S\t\d+\t\d", endings="ms1 ms2"
    ),
    Kind(
        "a spectral library",
        _RESULT,
        start=r"(?is)name:.*\nnum ?peaks:",
        endings="msp sptxt blib dlib elib speclib",
    ),
    Kind(
        "an instrument's raw data",
        _SEARCH,
        start="\x01\xa1F\0i\0n\0n",
        endings="raw wiff wiff2 wiff.scan baf tdf tdf_bin tsf",
    ),
    Kind("HDF5 data, such as mzMLb or mz5", _RESULT, start="\x89HDF"),
    Kind(
        "a FASTA database of sequences",
        _RESULT,
        start=r"\s*>\S.*\s+[A-Za-z*]+\s",
        endings="fasta fa faa fas peff",
    ),
    Kind("an mzTab report", _RESULT, start=r"(?ms).*^MTD\tmzTab-", endings="mztab"),
    Kind("proteins in protXML", _RESULT, roots="protein_summary"),
    Kind("quantified features", _RESULT, roots="featureMap consensusXML MzQuantML"),
    Kind("a list of transitions", _RESULT, roots="TraML"),
    Kind("a Skyline document", _RESULT, roots="srm_settings"),
    Kind(
        "a Mascot result", _EXPORT, roots="mascot_search_results", start=r"MIME-Version: .*Mascot"
    ),
    Kind(
        "an OMSSA result",
        "Run OMSSA with -op, which writes pepXML.",
        roots="MSResponse MSSearch",
        endings="omx",
        columns=(("Spectrum number", "Defline"),),
    ),
    Kind("a Sequest result in SQT", _RESULT, start=r"H\tSQTGenerator", endings="sqt"),
    Kind(
        "Percolator's XML",
        "Give the tab-separated PIN or result.",
        roots="percolator_output experiment",
    ),
    Kind("a Proteome Discoverer database", _EXPORT, endings="msf pdresult"),
    Kind("an OpenSWATH database", "Export it as TSV with pyprophet.", endings="osw"),
    Kind("an SQLite database", "Export its table of matches as TSV.", start="SQLite format 3\0"),
    Kind(
        "an Excel 97-2003 or other Office file",
        "Save it as .xlsx or TSV.",
        start="\xd0\xcf\x11\xe0",
    ),
    Kind("an OpenDocument or binary workbook", "Save it as .xlsx or TSV.", endings="ods xlsb xlsm"),
    Kind("an archive", _UNPACK, start="(?s)PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar"),
    Kind(
        "compressed data",
        "Unpack it, or end its name with .gz, .zst, .bz2 or .xz.",
        start=r"\x1f\x8b|\x28\xb5\x2f\xfd|BZh[1-9]1AY|\xfd7zXZ",
    ),
    Kind("a Parquet table", "End its name with .parquet.", start="PAR1"),
    Kind("an Arrow table", "Save it as Parquet.", start="ARROW1"),
    Kind("a PDF document", _RESULT, start="%PDF-"),
    Kind("a web page", "Download the file itself.", start=r"(?i)\s*<(!doctype html|html)"),
    Kind(
        "a Git LFS pointer",
        "Fetch the file itself with git lfs pull.",
        start=r"version https://git-lfs",
    ),
    Kind(
        "search parameters",
        _RESULT,
        roots="MaxQuantParams PARAMETERS",
        endings="params workflow ini toml yaml yml",
        start=r"(?ms)# (comet_version|MSFragger)|Parameter\tValue\s"
        r'|.*^(database_name|PrecursorMassTolerance) *=|.*<bioml(?![^>]*"models from)',
    ),
    Kind("JSON, such as settings or a summary", _RESULT, start=r'\s*(\[\s*)?\{\s*"'),
    Kind("a list of all scans, matched or not", _MAXQUANT, start=r"Raw file\t.*\tIdentified\t"),
    Kind("a table of proteins", _MAXQUANT, columns=(("Protein IDs", "Majority protein IDs"),)),
    Kind("a table of peptides or precursors", _MAXQUANT, columns=(("Sequence", "MS/MS IDs"),)),
    Kind(
        "a table of proteins",
        _RESULT,
        columns=(
            ("Protein", "Protein Probability"),
            ("ProteinId", "ProteinGroupId"),
            ("mokapot protein group",),
            ("Protein.Group", "Protein.Names", "First.Protein.Description"),
        ),
    ),
    Kind(
        "a table of peptides or ions",
        _RESULT,
        columns=(("Peptide", "Spectral Count"), ("Peptide Sequence", "Protein ID")),
    ),
    Kind(
        "a DIA report of precursors, which has no spectra to compete for",
        "Use its own q-values.",
        columns=(("Precursor.Id", "Run"), ("EG.PrecursorId",), ("R.FileName",)),
    ),
)
_OWN_SIGNATURE = {"parquet": "PAR1", "xlsx": "PK"}
"""A file that starts as its extension promises is of no other kind."""
_LACKS_COLUMNS = re.compile(r"\bno (column|header)")


@contextmanager
def named_on_failure(sources: Iterable[Source]) -> Iterator[None]:
    """If the source that an error names is of a known other kind, say that instead."""
    try:
        yield
    except InputError as error:
        blamed = [source for source in sources if str(source.path) in str(error)]
        source = max(blamed, key=lambda source: len(str(source.path)), default=None)
        if source and (kind := _kind(source, bool(_LACKS_COLUMNS.search(str(error))))):
            raise InputError(
                f"{source.path} is not read as peptide matches: it is {kind.what}. {kind.remedy}"
            ) from None
        raise


def _kind(source: Source, lacks_columns: bool) -> Kind | None:
    head = ""
    with suppress(InputError):
        head = head_of(source)
    if head.startswith(_OWN_SIGNATURE.get(source.extension, ())):
        return None
    root, name = xml.root_of(head), source.path.name.lower()
    name = name.rpartition(".")[0] if source.compressed else name
    columns = {cell.strip(' "') for cell in re.split(r"[\t,]", re.split(r"[\r\n]", head)[0])}
    for kind in _KINDS:
        if (
            root in kind.roots.split()
            or (kind.start and re.match(kind.start, head))
            or name.endswith(tuple(f".{ending}" for ending in kind.endings.split()))
            or (lacks_columns and any(columns.issuperset(names) for names in kind.columns))
        ):
            return kind
    return None
