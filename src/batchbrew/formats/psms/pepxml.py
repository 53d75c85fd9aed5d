"""pepXML, as handlers for an expat parser.

`aminoacid_substitution` is ignored, since a hit's `peptide` already has the new residues.
"""

import re
from typing import Any

from batchbrew.formats.psms.matches import CROSS_LINKS, Matches, Row, Run, Unusable, accession
from batchbrew.formats.tables.cells import LIST_SEPARATOR

_COUNTS = ("num_missed_cleavages", "num_tol_term", "num_matched_ions", "tot_num_ions")
_RUN_AND_SCAN = re.compile(r"(.+)\.(\d+)\.\d+\.\d+")


class PepXml:
    def __init__(self, _parser: Any, matches: Matches) -> None:
        self._matches = matches
        self._n_summaries = 0
        self._summary = Run((), 0)
        self._query: tuple[Run, str, str, int, float | None] | None = None
        self._hit: Row = {}
        self._calculated: float | None = None
        self._proteins: list[str] = []
        self._residues: list[str] = []
        self._modified = ""
        self._seconds: str | None = None

    def start(self, tag: str, given: dict[str, str]) -> None:
        if tag == "search_score":
            self._hit[given["name"]] = given["value"]
        elif tag == "search_hit":
            self._residues, self._modified = ["", *given["peptide"], ""], ""
            self._hit = {name: given[name] for name in _COUNTS if name in given}
            self._hit["xml:rank"] = given["hit_rank"]
            self._calculated = _number(given.get("calc_neutral_pep_mass"))
            self._proteins = [accession(given["protein"])]
        elif tag == "alternative_protein":
            self._proteins.append(accession(given["protein"]))
        elif tag == "mod_aminoacid_mass":
            self._residues[int(given["position"])] += f"[{given['mass']}]"
            self._modified = ""
        elif tag == "modification_info":
            self._modified = given.get("modified_peptide", "")
            for place, end in ((0, "n"), (-1, "c")):
                if mass := given.get(f"mod_{end}term_mass"):
                    self._residues[place], self._modified = f"{end}[{mass}]", ""
        elif tag == "spectrum_query":
            self._start_query(given)
        elif tag in ("peptideprophet_result", "interprophet_result"):
            self._hit[tag.replace("result", "probability")] = given.get("probability")
        elif tag == "msms_run_summary":
            self._n_summaries += 1
            self._summary = Run.at(given.get("base_name"), self._n_summaries)
        elif tag == "linked_peptide":
            raise Unusable(CROSS_LINKS)

    def _start_query(self, given: dict[str, str]) -> None:
        run, title, scan = self._summary, given["spectrum"], given.get("start_scan", "")
        if (named := _RUN_AND_SCAN.fullmatch(title)) and named[2].lstrip("0") == scan.lstrip("0"):
            run = Run(run.path, run.number, named[1])
        spectrum = title if scan in ("", "0", "-1") else scan
        self._seconds = given.get("retention_time_sec")
        charge = int(given.get("assumed_charge") or 0)
        self._query = run, spectrum, title, charge, _number(given.get("precursor_neutral_mass"))

    def end(self, tag: str) -> None:
        if tag == "search_hit":
            if self._query is None:
                raise KeyError("spectrum_query")
            hit, self._hit = self._hit, {}
            hit["xml:psm_id"] = f"{self._query[2]}_{hit['xml:rank']}"
            hit["xml:seconds"] = self._seconds
            hit["xml:peptidoform"] = self._modified or "".join(self._residues)
            hit["xml:proteins"] = LIST_SEPARATOR.join(dict.fromkeys(self._proteins))
            self._matches.add(hit, *self._query, self._calculated)


def _number(text: str | None) -> float | None:
    return float(text) if text else None
