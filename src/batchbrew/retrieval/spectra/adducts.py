"""Adducts such as [M+H]+ or [2M+Na-2H]-, and molecular formulas."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

from batchbrew.formats.molecules.structures import rdkit

ELECTRON = 0.00054857990907
HYDROGEN = 1.00782503207
PROTON = HYDROGEN - ELECTRON
POLARITIES = ("positive", "negative")
TOLERANCE_FLOOR_MZ = 200
"""Below it, the mass errors of fragments no longer shrink with the mass."""
_SPELLINGS = {
    "CH2O2": "FA HCOOH HFA FormicAcid",
    "CHO2": "HCOO HCO2 COOH CHOO Formate",
    "C2H4O2": "Ac HAc AcOH HOAc AA AceticAcid",
    "C2H3O2": "OAc AcO CH3COO CH3CO2 Acetate",
    "C2HF3O2": "TFA",
    "C2F3O2": "CF3COO",
    "C2H3N": "ACN MeCN",
    "CH4O": "MeOH",
    "C2H6O": "EtOH",
    "C3H8O": "IsoProp IPA iPrOH",
    "C2H6OS": "DMSO",
    "NH4": "H4N",
    **dict.fromkeys(("H", "Na", "K", "Li", "Cl", "Br", "H2O"), ""),
}
_FORMULAS = {
    name.lower(): formula
    for formula, names in _SPELLINGS.items()
    for name in (formula, *names.split())
}
_ANIONS = {"fa": "CHO2", "ac": "C2H3O2", "tfa": "C2F3O2"}
"""What these mean where nothing else carries the charge, as in [M+Ac]-."""
_CHARGES = {
    **dict.fromkeys(("H", "Na", "K", "Li", "NH4", "Ag", "Cs"), 1),
    **dict.fromkeys(("Ca", "Mg"), 2),
    **dict.fromkeys(("F", "Cl", "Br", "I", "OH", "NO3", *_ANIONS.values()), -1),
}
_TERM = r"([+-])(\d*)([A-Za-z][A-Za-z\d]*)"
_ADDUCT = re.compile(
    rf"[\[(]?(?P<copies>[1-9]?)(?:M|Cat|Anion)(?P<terms>(?:{_TERM})*)(?P<bracket>[\])]?)"
    r"[.*\u2022]?(?P<charge>[1-9]?[+-]|[+-][1-9]|\++|-+|)[.*\u2022]?"
)
_KEPT_BY_FRAGMENTS = ("Na", "K", "Li", "Cl")
_LAST_ELEMENT = 83  # beyond bismuth, a symbol such as Ac is an abbreviation


@dataclass(frozen=True)
class Adduct:
    copies: int
    terms: tuple[tuple[int, str], ...]
    """How many of each group are gained or lost."""
    added: float
    charge: int
    carrier: float
    """The mass of a metal or chloride that fragments may keep, in place of a hydrogen."""

    def neutral_mass(self, mz: float) -> float:
        return (mz * abs(self.charge) + self.charge * ELECTRON - self.added) / self.copies

    def name(self, own_charge: int = 0) -> str:
        """A structure's own charge stands in for protons: choline's [M+H]+ is [M]+."""
        terms = self.terms
        if own_charge and terms:
            protons = sum(n for n, group in terms if group == "H") - own_charge * self.copies
            terms = (*(term for term in terms if term[1] != "H"), (protons, "H"))
        groups = "".join(f"{_sign(n)}{_count(n)}{group}" for n, group in terms if n)
        return f"[{_count(self.copies)}M{groups}]{_count(self.charge)}{_sign(self.charge)}"


def _sign(number: int) -> str:
    return "-" if number < 0 else "+"


def _count(number: int) -> str:
    return "" if abs(number) == 1 else str(abs(number))


def protonated(charge: int) -> str:
    """The adduct that has this charge from protons gained or lost."""
    return f"[M{_sign(charge)}{_count(charge)}H]{_count(charge)}{_sign(charge)}"


@cache
def element_masses() -> dict[str, float]:
    table = rdkit().GetPeriodicTable()
    return {table.GetElementSymbol(z): table.GetMostCommonIsotopeMass(z) for z in range(1, 104)}


def parse_formula(formula: str) -> Counter[str]:
    counts = Counter[str]()
    for element, count in re.findall(r"([A-Z][a-z]?)(\d*)", formula):
        counts[element] += int(count or 1)
    return counts


def plain_formula(formula: str) -> str:
    """In Hill order, so it is equal for all ways to write one composition."""
    counts = parse_formula(formula)
    first = ("C", "H") if "C" in counts else ()
    elements = sorted(counts, key=lambda element: (element not in first, element))
    return "".join(f"{e}{counts[e]}" if counts[e] != 1 else e for e in elements)


@cache
def parse_adduct(text: str, is_negative: bool = False) -> Adduct | None:
    """The adduct, or None if it is not understood.

    If no charge is written, it follows from the ions in the adduct or else from `is_negative`.
    """
    match = _ADDUCT.fullmatch(re.sub(r"\s", "", text).replace("\u2212", "-"))
    if not match:
        return None
    written = match["charge"]
    terms = [(int(f"{s}{n or 1}"), group) for s, n, group in re.findall(_TERM, match["terms"])]
    if terms and written and not match["bracket"] and (last := terms[-1][1])[-1] in "23":
        shorter = [*terms[:-1], (terms[-1][0], last[:-1])]  # M+2H2+ is [M+2H]2+
        if _implied_charge(shorter) == int(written[0] + last[-1]):
            terms, written = shorter, last[-1] + written[0]
    formulas = [(n, _formula(group)) for n, group in terms]
    if not _implied_charge(terms) and "+" not in written:
        formulas = [(n, _ANIONS.get(group.lower(), _formula(group))) for n, group in terms]
    masses, added, carrier = dict(list(element_masses().items())[:_LAST_ELEMENT]), 0.0, 0.0
    for times, formula in formulas:
        counts = parse_formula(formula)
        if not re.fullmatch(r"([A-Z][a-z]?\d*)+", formula) or not counts.keys() <= masses.keys():
            return None
        added += times * sum(masses[element] * n for element, n in counts.items())
        if times > 0 and formula in _KEPT_BY_FRAGMENTS:
            carrier = masses[formula] + (HYDROGEN if formula == "Cl" else -HYDROGEN)
    if written:
        charge = int(written.strip("+-") or len(written)) * (-1 if "-" in written else 1)
    else:
        charge = _implied_charge(formulas) or (-1 if is_negative else 1)
    return Adduct(int(match["copies"] or 1), tuple(terms), added, charge, carrier)


def _formula(group: str) -> str:
    return _FORMULAS.get(group.lower(), group)


def _implied_charge(terms: list[tuple[int, str]]) -> int:
    return sum(times * _CHARGES.get(_formula(group), 0) for times, group in terms)
