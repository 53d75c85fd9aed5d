"""What a search engine's mark on a residue or terminus means."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

from batchbrew.errors import InputError, require
from batchbrew.exporting.chemistry import (
    C_TERM,
    N_TERM,
    Modification,
    named,
    site_masses,
    usual_modifications,
)
from batchbrew.formats.psms.peptides import BRACKETED

MARK = rf"(?:{BRACKETED}|[+-][0-9]*\.?[0-9]+|[*#@$&!%~^])"
_NUMBER = r"[+-]?[0-9]*\.?[0-9]+"
_EXACT_DECIMALS = 2
_LARGEST_LOSS = 50
"""A number further below the residue's mass cannot be the mass of the modified residue."""

Options = str | Iterable[str] | None
logger = logging.getLogger("batchbrew")


@dataclass(frozen=True)
class Notation:
    """What the user said with `fixed` and `modifications`."""

    fixed: tuple[tuple[str, Modification], ...]
    meanings: dict[str, Modification]
    states_fixed: bool
    """Whether `fixed` was given at all, if only as "none"."""

    @classmethod
    def of(cls, fixed: Options, modifications: Options) -> "Notation":
        rules = [
            _rule(text, "fixed", "C=Carbamidomethyl")
            for text in _items(fixed)
            if text.lower() != "none"
        ]
        sites = {site.lower(): site for site in site_masses()}
        for site, _ in rules:
            require(
                site.lower() in sites,
                f"The site in `fixed` must be one residue, N-term or C-term, not {site!r}.",
            )
        return cls(
            tuple(dict.fromkeys((sites[site.lower()], found) for site, found in rules)),
            dict(_rule(text, "modifications", "*=Phospho") for text in _items(modifications)),
            bool(_items(fixed)),
        )

    def read(self, site: str, marks: str) -> list[Modification]:
        """The site's written and fixed modifications. One that is both counts once."""
        found, is_total = [], False
        for mark in re.findall(MARK, marks):
            text = mark[1:-1] if mark[0] in "[({" else mark
            keys = (site + mark, mark, text)
            if meaning := next(filter(None, map(self.meanings.get, keys)), None):
                found.append(meaning)
            elif re.fullmatch(rf"{_NUMBER}(?:, ?{_NUMBER})*", text):
                for number in text.split(","):
                    modification, is_total = _by_mass(site, number.strip(), mark)
                    found.append(modification)
            else:
                found.append(_by_name(site, text, mark))
        fixed = [own for place, own in self.fixed if place == site and not is_total]
        return [own for own in fixed if not any(map(own.is_like, found))] + found


def _items(options: Options) -> list[str]:
    texts = [options] if isinstance(options, str) else options or ()
    return [item.strip() for text in texts for item in re.split(",(?=[^,=]+=)", text)]


def _rule(text: str, keyword: str, example: str) -> tuple[str, Modification]:
    key, _, value = (part.strip() for part in text.rpartition("="))
    require(key and value, f'{text!r} should look like `{keyword}="{example}"`.')
    if re.fullmatch(_NUMBER, value):
        close = [m for m in _usual_near(float(value), value) if _decimals(value) >= _EXACT_DECIMALS]
        return key, close[0] if len(close) == 1 else Modification(float(value))
    if found := named(value):
        return key, found
    raise InputError(
        f"Unimod has no {value!r}. In `{keyword}`, give a Unimod name such as Oxidation, an "
        "accession such as UNIMOD:35, or a mass shift such as +15.9949."
    )


def _by_name(site: str, text: str, mark: str) -> Modification:
    # MaxQuant and Spectronaut add the sites: Oxidation (M). MetaMorpheus: Class:Oxidation on M.
    bare = re.sub(r" \(.*\)$|^[^:]*:(.*) on \w+$", r"\1", text)
    if found := named(text) or named(bare):
        return found
    raise _unknown(site, mark, "is not the name of a modification in Unimod")


def _by_mass(site: str, text: str, mark: str) -> tuple[Modification, bool]:
    """The modification, and whether the number was the site's total mass and not a shift.

    A number without a sign can be either: M[16] and M[147] are both an oxidation.
    """
    value, is_exact = float(text), _decimals(text) >= _EXACT_DECIMALS
    shifts = {False: value}
    if text[0] not in "+-" and value > site_masses().get(site, 0) - _LARGEST_LOSS:
        shifts[True] = value - site_masses().get(site, 0)
    readings = [
        (usual, is_total)
        for is_total, shift in shifts.items()
        for usual in _usual_near(shift, text)
        # Some engines write a terminal modification on the residue beside it.
        if site in usual.sites or (is_exact and not is_total and {N_TERM, C_TERM} & usual.sites)
    ]
    if len(readings) == 1:
        if not is_exact:
            logger.warning(
                f"The rounded mass {mark} on {site} is exported as {readings[0][0].name}. If the "
                f"search meant something else, give {_option_for(site, mark)}."
            )
        return readings[0]
    if not is_exact:
        raise _unknown(site, mark, "has too few digits to tell which modification it is")
    if len(shifts) > 1:
        raise _unknown(site, mark, "may be a mass shift or the mass of the modified residue")
    return Modification(value), False


def _decimals(number: str) -> int:
    return len(number.partition(".")[2])


def _usual_near(shift: float, written: str) -> list[Modification]:
    rounding = max(0.55 * 10.0 ** -_decimals(written), 0.0006)
    return [usual for usual in usual_modifications() if abs(usual.mass - shift) <= rounding]


def _unknown(site: str, mark: str, reason: str) -> InputError:
    return InputError(
        f"The mark {mark} on {site} {reason}. Say what it means with {_option_for(site, mark)}, "
        "where NAME is from Unimod, such as Phospho, or is a mass shift."
    )


def _option_for(site: str, mark: str) -> str:
    key = mark if len(mark) == 1 or site in (N_TERM, C_TERM) else site + mark
    return f'`modifications="{key}=NAME"`'
