"""pepXML, as handlers for an expat parser."""

import re
from typing import Any

from batchbrew.formats.cells import LIST_SEPARATOR

_COUNTS = ("num_missed_cleavages", "num_tol_term", "num_matched_ions", "tot_num_ions")


class PepXml:
    def __init__(self, parser: Any, rows: list[dict[str, str]]) -> None:
        self._rows, self._run = rows, ""
        self._query: dict[str, str] = {}
        self._hit: dict[str, str] = {}
        self._residues: list[str] = []
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end

    def _start(self, tag: str, given: dict[str, str]) -> None:
        if tag == "search_score":
            self._hit[given["name"]] = given["value"]
        elif tag == "search_hit":
            self._residues = ["", *given["peptide"], ""]
            self._hit = self._query | {name: given[name] for name in _COUNTS if name in given}
            self._hit["xml:rank"] = rank = given["hit_rank"]
            self._hit["xml:psm_id"] += f"_{rank}"
            self._hit["xml:calculated_mass"] = given["calc_neutral_pep_mass"]
            self._hit["xml:proteins"] = given["protein"].partition(" ")[0]
        elif tag == "alternative_protein":
            self._hit["xml:proteins"] += LIST_SEPARATOR + given["protein"].partition(" ")[0]
        elif tag == "mod_aminoacid_mass":
            self._residues[int(given["position"])] += f"[{given['mass']}]"
        elif tag == "modification_info":
            for place, end in ((0, "n"), (-1, "c")):
                if mass := given.get(f"mod_{end}term_mass"):
                    self._residues[place] = f"{end}[{mass}]"
        elif tag == "spectrum_query":
            scan = given["start_scan"]
            self._query = {
                "xml:run": self._run,
                "xml:spectrum_id": given["spectrum"] if scan == "0" else scan,
                "xml:psm_id": given["spectrum"],
                "xml:charge": given["assumed_charge"],
                "xml:observed_mass": given["precursor_neutral_mass"],
                "xml:is_decoy": "false",  # pepXML has no label, so the proteins' tags decide
            }
        elif tag == "msms_run_summary":
            self._run = re.split(r"[/\\]", given["base_name"])[-1]

    def _end(self, tag: str) -> None:
        if tag == "search_hit":
            self._hit["xml:peptidoform"] = "".join(self._residues)
            self._rows.append(self._hit)
