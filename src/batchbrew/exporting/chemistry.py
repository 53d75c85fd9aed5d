"""Masses of residues from pyteomics, and of modifications from the Unimod that psims ships."""

import gzip
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from batchbrew.errors import InputError
from batchbrew.formats.extras import needs_extra

N_TERM, C_TERM = "N-term", "C-term"
# Records of Unimod that searches commonly use. Only these are recognised by a rounded mass.
_USUAL = (
    *(4, 35, 21, 1, 7, 2, 27, 28, 385, 26, 39, 121, 34, 36, 37),
    *(737, 2016, 214, 730, 259, 267, 188),  # labels
)
_SHORT_NAMES = {"ox": 35, "ac": 1, "ph": 21, "de": 7, "cam": 4, "gg": 121, "tmt": 737}


@dataclass(frozen=True)
class Modification:
    mass: float
    record: int | None = None
    name: str = ""
    sites: frozenset[str] = frozenset()

    @property
    def proforma(self) -> str:
        return f"UNIMOD:{self.record}" if self.record else f"{self.mass:+.6f}".rstrip("0") + "0"

    @property
    def accession(self) -> str:
        """As mzTab writes it."""
        return self.proforma if self.record else f"CHEMMOD:{self.proforma}"

    def is_like(self, other: "Modification") -> bool:
        return abs(self.mass - other.mass) < 0.001


def _package_folder(name: str) -> Path:
    spec = find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise InputError(f"Exporting {needs_extra('formats')}")
    return Path(next(iter(spec.submodule_search_locations)))


@cache
def site_masses() -> dict[str, float]:
    """The two termini add up to the water of a peptide."""
    _package_folder("pyteomics")  # for its message, if the package is missing
    from pyteomics.mass import calculate_mass, std_aa_mass

    ends = {N_TERM: calculate_mass(formula="H"), C_TERM: calculate_mass(formula="OH")}
    return {**std_aa_mass, **ends}


@cache
def _unimod() -> dict[str, Modification]:
    """By accession and name, in lower case. The loader of psims would try the network first."""
    path = _package_folder("psims") / "controlled_vocabulary/vendor/unimod_tables.xml.gz"
    root = ElementTree.fromstring(gzip.decompress(path.read_bytes()))
    sites = defaultdict(set)
    for row in root.iterfind(".//{*}specificity_row"):
        sites[row.attrib["mod_key"]].add(row.attrib["one_letter"])
    names: dict[str, Modification] = {}
    synonyms: dict[str, Modification] = {}
    for row in root.iterfind(".//{*}modifications_row"):
        record, name = row.attrib["record_id"], row.get("ex_code_name") or row.attrib["code_name"]
        found = Modification(
            float(row.attrib["mono_mass"]), int(record), name, frozenset(sites[record])
        )
        names[f"unimod:{record}"] = names[name.lower()] = found
        for synonym in ("code_name", "full_name"):
            synonyms.setdefault(row.attrib[synonym].lower(), found)
    short = {name: names[f"unimod:{record}"] for name, record in _SHORT_NAMES.items()}
    return synonyms | short | names


def named(name: str) -> Modification | None:
    return _unimod().get(name.lower().removeprefix("u:"))


def usual_modifications() -> list[Modification]:
    return [_unimod()[f"unimod:{record}"] for record in _USUAL]
