"""mzIdentML, as handlers for an expat parser. Only its peptides and proteins are remembered."""

import re
from typing import Any

from batchbrew.formats.cells import LIST_SEPARATOR

_PROTON = 1.00727646688


class MzIdentML:
    def __init__(self, parser: Any, rows: list[dict[str, str]]) -> None:
        self._parser, self._rows = parser, rows
        self._accessions: dict[str, str] = {}
        self._peptides: dict[str, str] = {}
        self._evidence: dict[str, tuple[str, bool]] = {}
        self._runs: dict[str, str] = {}
        self._peptide_id = ""
        self._text: list[str] = []
        self._modifications: list[tuple[int, str]] = []
        self._result: dict[str, str] = {}
        self._item: dict[str, str] | None = None
        self._proteins: list[tuple[str, bool]] = []
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end

    def _start(self, tag: str, given: dict[str, str]) -> None:
        if tag in ("cvParam", "userParam"):
            if self._item is not None and "value" in given:
                self._item[given["name"]] = given["value"]
        elif tag == "PeptideEvidenceRef":
            self._proteins.append(self._evidence[given["peptideEvidence_ref"]])
        elif tag == "SpectrumIdentificationItem":
            self._start_item(given)
        elif tag == "SpectrumIdentificationResult":
            self._result = {
                "xml:run": self._runs[given["spectraData_ref"]],
                "xml:spectrum_id": given["spectrumID"],
            }
        elif tag == "PeptideEvidence":
            is_decoy = given.get("isDecoy") in ("true", "1")
            self._evidence[given["id"]] = self._accessions[given["dBSequence_ref"]], is_decoy
        elif tag == "Peptide":
            self._peptide_id, self._text, self._modifications = given["id"], [], []
        elif tag == "PeptideSequence":
            self._parser.CharacterDataHandler = self._text.append
        elif tag == "Modification":
            mass = float(given.get("monoisotopicMassDelta", "nan"))
            self._modifications.append((int(given.get("location", 0)), f"[{mass:+.4f}]"))
        elif tag == "DBSequence":
            self._accessions[given["id"]] = given["accession"].partition(" ")[0]
        elif tag == "SpectraData":
            self._runs[given["id"]] = re.split(r"[/\\]", given["location"])[-1]

    def _start_item(self, given: dict[str, str]) -> None:
        charge, self._proteins = int(given["chargeState"]), []
        self._item = self._result | {
            "xml:psm_id": given["id"],
            "xml:peptidoform": self._peptides[given["peptide_ref"]],
            "xml:rank": given["rank"],
            "xml:charge": given["chargeState"],
        }
        for name, source in (("observed", "experimental"), ("calculated", "calculated")):
            if mz := given.get(f"{source}MassToCharge"):
                self._item[f"xml:{name}_mass"] = str((float(mz) - _PROTON) * charge)

    def _end(self, tag: str) -> None:
        if tag == "SpectrumIdentificationItem" and self._item is not None:
            self._item["xml:proteins"] = LIST_SEPARATOR.join(
                dict.fromkeys(name for name, _ in self._proteins)
            )
            is_decoy = bool(self._proteins) and all(flag for _, flag in self._proteins)
            self._item["xml:is_decoy"] = "true" if is_decoy else "false"
            self._rows.append(self._item)
            self._item = None
        elif tag == "PeptideSequence":
            self._parser.CharacterDataHandler = None
        elif tag == "Peptide":
            residues = ["", *"".join(self._text).strip(), ""]
            for place, mass in sorted(self._modifications):
                residues[place] += mass
            self._peptides[self._peptide_id] = "".join(residues)
