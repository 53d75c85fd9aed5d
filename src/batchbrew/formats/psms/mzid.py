"""mzIdentML 1.0 to 1.3, as handlers for an expat parser."""

from typing import Any, NamedTuple

from batchbrew.formats.psms.matches import (
    CROSS_LINKS,
    Matches,
    Row,
    Run,
    Unusable,
    accession,
    neutral_mass,
)
from batchbrew.formats.tables.cells import LIST_SEPARATOR

_CROSS_LINK = "MS:1002511"
_TIMES = ("MS:1000016", "MS:1000894", "MS:1001114")
_SECONDS_IN = {"UO:0000010": 1, "second": 1, "UO:0000031": 60, "minute": 60}
_TITLES = ("spectrum title", "scan number(s)")


class _Evidence(NamedTuple):
    protein: str
    is_decoy: bool
    peptide: str | None


class _Ion(NamedTuple):
    rank: int
    charge: int
    mz: float
    mass: float | None


class MzIdentML:
    def __init__(self, parser: Any, matches: Matches) -> None:
        self._parser, self._matches = parser, matches
        self._accessions: dict[str, str] = {}
        self._peptides: dict[str, str] = {}
        self._evidence: dict[str, _Evidence] = {}
        self._by_peptide: dict[str | None, list[_Evidence]] = {}
        self._runs: dict[str, Run] = {}
        self._peptide_id = ""
        self._text: list[str] = []
        self._modifications: list[tuple[dict[str, str], Row]] = []
        self._substitutions: list[dict[str, str]] = []
        self._result: dict[str, str] = {}
        self._result_params: Row = {}
        self._seconds: str | None = None
        self._items: list[tuple[dict[str, str], Row, list[_Evidence]]] = []
        self._params: Row | None = None
        """Where the parameters of the open element go."""

    def start(self, tag: str, given: dict[str, str]) -> None:
        if tag in ("cvParam", "userParam"):
            if self._params is not None:
                self._params[given.get("name") or given["accession"]] = given.get("value")
                if given.get("accession") == _CROSS_LINK:
                    raise Unusable(CROSS_LINKS)
                if given.get("accession") in _TIMES:
                    self._seconds = _seconds(given)
        elif tag == "PeptideEvidenceRef":
            self._items[-1][2].append(self._evidence[given["peptideEvidence_ref"]])
        elif tag == "SpectrumIdentificationItem":
            self._params = {}
            self._items.append((given, self._params, []))
        elif tag == "SpectrumIdentificationResult":
            self._result, self._seconds = given, None
            self._params = self._result_params = {}
        elif tag == "PeptideEvidence":
            self._add_evidence(given)
        elif tag == "Peptide":
            self._peptide_id = given["id"]
            self._text, self._modifications, self._substitutions = [], [], []
        elif tag in ("PeptideSequence", "peptideSequence"):
            self._parser.CharacterDataHandler = self._text.append
        elif tag == "Modification":
            self._params = {}
            self._modifications.append((given, self._params))
        elif tag == "DBSequence":
            self._accessions[given["id"]] = accession(given["accession"])
        elif tag == "Fragmentation":
            self._params = None
        elif tag == "SubstitutionModification":
            self._substitutions.append(given)
        elif tag == "SpectraData":
            self._runs[given["id"]] = Run.at(given.get("location"), len(self._runs) + 1)

    def end(self, tag: str) -> None:
        if tag == "cvParam":
            return
        if tag == "SpectrumIdentificationItem":
            self._params = self._result_params
        elif tag == "SpectrumIdentificationResult":
            self._add_result()
            self._items, self._params = [], None
        elif tag in ("PeptideSequence", "peptideSequence"):
            self._parser.CharacterDataHandler = None
        elif tag == "Peptide":
            self._peptides[self._peptide_id], self._params = self._peptidoform(), None
        elif tag == "Modification":
            self._params = None
        elif tag == "Fragmentation":
            self._params = self._items[-1][1]
        elif tag == "SpectrumIdentificationList" and self._items:
            raise KeyError("SpectrumIdentificationResult")

    def _add_evidence(self, given: dict[str, str]) -> None:
        protein = self._accessions[_reference(given, "dBSequence_ref")]
        is_decoy = given.get("isDecoy", "").lower() in ("true", "1")
        evidence = _Evidence(protein, is_decoy, given.get("peptide_ref"))
        if self._items:  # version 1.0 has it inside the match
            self._items[-1][2].append(evidence)
        else:
            self._evidence[given["id"]] = evidence

    def _peptidoform(self) -> str:
        residues = ["", *"".join("".join(self._text).split()), ""]
        for given in self._substitutions:
            original = given.get("originalResidue", "")
            is_implied = "location" not in given and residues.count(original) == 1
            place = residues.index(original) if is_implied else int(given["location"])
            residues[place] = given["replacementResidue"]
        places = ((int(g.get("location", 0)), _label(g, terms)) for g, terms in self._modifications)
        for place, label in sorted(places):
            residues[place] += f"[{label}]"
        return "".join(residues)

    def _add_result(self) -> None:
        # Comet 2020 refers to its one spectrum file by a wrong id.
        spectra = _reference(self._result, "spectraData_ref")
        run = self._runs[next(iter(self._runs)) if len(self._runs) == 1 else spectra]
        title = next(filter(None, map(self._result_params.get, _TITLES)), None)
        spectrum = self._result["spectrumID"] or title or self._result["id"]
        ions = [_ion(given) for given, _, _ in self._items]
        for (given, params, evidence), ion in zip(self._items, ions, strict=True):
            row: Row = {name: value for name, value in params.items() if value}
            evidence = evidence or self._evidence_for(given)
            peptide = given.get("peptide_ref") or evidence[0].peptide
            row["xml:peptidoform"] = self._peptides[peptide or _reference(given, "peptide_ref")]
            row["xml:seconds"] = self._seconds
            row["xml:psm_id"], row["xml:rank"] = given["id"], given["rank"]
            row["xml:proteins"] = LIST_SEPARATOR.join(dict.fromkeys(e.protein for e in evidence))
            # An engine that was not told of the decoys writes false for all, so only true is
            # trusted, and otherwise the proteins' tag decides.
            is_decoy = all(e.is_decoy for e in evidence)
            row["xml:is_decoy"] = "true" if is_decoy else None
            calculated = neutral_mass(given.get("calculatedMassToCharge"), ion.charge)
            precursor = _precursor(ion, ions).mass if len(ions) > 1 else None
            self._matches.add(
                row, run, spectrum, title, ion.charge, ion.mass, calculated, precursor
            )

    def _evidence_for(self, item: dict[str, str]) -> list[_Evidence]:
        """The peptide's evidence, for a match that has none and so could be a hidden decoy."""
        if not self._by_peptide:
            for evidence in self._evidence.values():
                self._by_peptide.setdefault(evidence.peptide, []).append(evidence)
        if found := self._by_peptide.get(_reference(item, "peptide_ref")):
            return found
        raise Unusable(
            f"lists no protein for the match {item['id']!r}, so it is neither a target nor a "
            "decoy. Export the database search alone, with the proteins of every match."
        )


def _seconds(time: dict[str, str]) -> str | None:
    """The time in seconds, or None unless it is a number with a known unit."""
    try:
        unit = time.get("unitAccession") or time["unitName"]
        return repr(float(time["value"]) * _SECONDS_IN[unit])
    except (KeyError, ValueError):
        return None


def _ion(item: dict[str, str]) -> _Ion:
    charge, mz = int(item["chargeState"]), float(item.get("experimentalMassToCharge") or 0)
    return _Ion(int(item["rank"]), charge, mz, neutral_mass(mz, charge))


def _precursor(ion: _Ion, ions: list[_Ion]) -> _Ion:
    """The best-ranked ion of the same charge or m/z.

    Some engines give a runner-up a mass of its own, which would keep it from competing.
    """
    rivals = [other for other in ions if other.charge == ion.charge or other.mz == ion.mz]
    return min(rivals, key=lambda o: (o.rank, o.charge != ion.charge, abs(o.mz - ion.mz)))


def _reference(given: dict[str, str], name: str) -> str:
    """Version 1.0, and Comet 2020, capitalise these attributes differently."""
    if name in given:
        return given[name]
    return {key.lower(): value for key, value in given.items()}[name.lower()]


def _label(modification: dict[str, str], terms: Row) -> str:
    """A modification's mass, or else its name."""
    if mass := modification.get("monoisotopicMassDelta") or modification.get("avgMassDelta"):
        return f"{float(mass):+.4f}"
    name, value = next(iter(terms.items()), ("unknown modification", None))
    return value if value and name == "unknown modification" else name
