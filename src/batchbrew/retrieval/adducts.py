"""Adducts such as [M+H]+ or [2M+Na-2H]-, and molecular formulas."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

from batchbrew.formats.structures import rdkit

ELECTRON = 0.00054857990907
HYDROGEN = 1.00782503207
_SHORTHAND = {
    "FA": "CH2O2",
    "Hac": "C2H4O2",
    "HAc": "C2H4O2",
    "ACN": "C2H3N",
    "MeOH": "CH4O",
    "TFA": "C2HF3O2",
}
_ADDUCT = re.compile(r"\[?(\d?)M((?:[+-]\d*[A-Z][A-Za-z\d]*)*?)(?:\](\d?)([+-])?|([+-])?)[.*]?")
_CLINGING = ("Na", "K", "Li", "Cl")


@dataclass(frozen=True)
class Adduct:
    copies: int
    added: float
    charge: int
    carrier: float
    """The mass of a metal or chloride that fragments may keep, in place of a hydrogen."""

    def neutral_mass(self, mz: float) -> float:
        return (mz * abs(self.charge) + self.charge * ELECTRON - self.added) / self.copies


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
def parse_adduct(text: str | None, is_negative: bool = False) -> Adduct | None:
    """None if it is not understood. A missing adduct is a proton gained or lost."""
    match = _ADDUCT.fullmatch(re.sub(r"\s", "", text) if text else "M-H" if is_negative else "M+H")
    if not match:
        return None
    masses, added, carrier = element_masses(), 0.0, 0.0
    for sign, times, group in re.findall(r"([+-])(\d*)([A-Za-z\d]+)", match[2]):
        formula = _SHORTHAND.get(group, group)
        counts = parse_formula(formula)
        if not re.fullmatch(r"([A-Z][a-z]?\d*)+", formula) or not counts.keys() <= masses.keys():
            return None
        added += int(f"{sign}{times or 1}") * sum(
            masses[element] * n for element, n in counts.items()
        )
        if sign == "+" and group in _CLINGING:
            carrier = masses[group] + (HYDROGEN if group == "Cl" else -HYDROGEN)
    looks_negative = re.search(r"-\d?H(?![A-Za-z\d])|\+(Cl|Br|HCOO|CH3COO)$", match[2])
    sign = match[4] or match[5] or ("-" if is_negative or looks_negative else "+")
    return Adduct(int(match[1] or 1), added, int(f"{sign}{match[3] or 1}"), carrier)
