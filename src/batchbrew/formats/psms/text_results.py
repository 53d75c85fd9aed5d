"""Which `.txt` and XML files of a folder are search results, and not logs, settings or the like."""

import re
from collections.abc import Mapping
from pathlib import Path

from batchbrew.formats.io.file_names import extension, stem
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import open_bytes
from batchbrew.formats.psms.search_results import head_of, xml_collector
from batchbrew.formats.tables.batch import plain_name

_HEAD_BYTES = 1 << 16
_SPECTRUM = re.compile(r"#?(?:scan(?:nr|num|number|id)?|spectrum(?:id)?|specid|psmid)")
_PEPTIDE = re.compile(r"(?:plain|modified)?(?:peptide|sequence)|peptidoform")
_MAXQUANT_SCANS = {"rawfile", "identified"}
"""Columns of `msmsScans.txt`, which repeats the matches of `msms.txt`."""


def is_search_result(path: Path, named: Mapping[str, str]) -> bool:
    """XML needs a known root. Text needs a spectrum and a peptide column, usual or `named`."""
    if extension(path.name) != "txt":
        return xml_collector(head_of(Source.at(path))) is not None
    if _repeats_another(path):
        return False
    with open_bytes(Source.at(path)) as stream:
        head = stream.read(_HEAD_BYTES).replace(b"\0", b"")  # the zeros of UTF-16
    wanted = {"spectrum_id": _SPECTRUM, "peptidoform": _PEPTIDE}
    for line in head.decode(errors="ignore").lstrip("\ufeff").splitlines()[:50]:
        names = {plain_name(cell.strip('" ')) for cell in re.split("[\t,;]", line)}
        if len(names) > 2 and all(
            plain_name(named.get(role, role)) in names or any(map(usual.fullmatch, names))
            for role, usual in wanted.items()
        ):
            return not names >= _MAXQUANT_SCANS
    return False


def _repeats_another(path: Path) -> bool:
    """The peptides of Crux and mokapot, and the first hits of MS-GF+, are subsets of matches."""
    name = stem(path.name)
    if name.endswith("_fht"):
        return path.with_name(f"{name[:-3]}syn{path.name[len(name) :]}").exists()
    return bool(re.search(r"(?:\.target|\.decoy|mokapot)\.peptides$", name))
