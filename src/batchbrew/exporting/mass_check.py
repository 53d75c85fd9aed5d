"""Compares peptide masses with their precursors', to find modifications that were not written."""

import logging

import numpy as np
import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.exporting.chemistry import N_TERM, usual_modifications
from batchbrew.exporting.notation import Notation
from batchbrew.exporting.peptidoforms import Peptidoforms, Token, tokenised
from batchbrew.formats.psms.matches import NEUTRON

_SAMPLED = 20_000
_ISOTOPE_ERRORS = (-2, 4)
_PPM, _DALTONS, _SPREADS = 20, 0.02, 5
_MOST_SUGGESTIONS = 3
_LABELLED = (N_TERM, "K")  # TMT and iTRAQ go on both
logger = logging.getLogger("batchbrew")


def require_stated_fixed(forms: Peptidoforms, notation: Notation) -> None:
    """With no measured masses, only modified cysteines show that fixed ones are written out."""
    cysteines = [token for token in forms.tokens.values() if token.site == "C"]
    require(
        notation.states_fixed or (cysteines and all(token.marks for token in cysteines)),
        "Search engines often leave fixed modifications out of their peptides, which would make "
        "the exported masses wrong, and no precursor masses were compared to rule that out. Name "
        'those of the search, as in `fixed="C=Carbamidomethyl"`, or give `fixed="none"`.',
    )


def check_masses(forms: Peptidoforms, measured: pl.DataFrame) -> None:
    """Refuse if most of the peptides with some residue or mark miss their precursor's mass.

    `measured` has the neutral mass `observed` for each accepted `peptidoform`.
    """
    rows = measured.join(forms.table, "peptidoform").drop_nulls("mass")
    if rows.is_empty():
        return
    rows = tokenised(rows.sort(pl.col("peptidoform").hash()).head(_SAMPLED))
    errors = (rows["observed"] - rows["mass"]).to_numpy()
    tolerance = _tolerance(errors, rows["mass"].to_numpy())
    agrees = _agree(errors, tolerance)
    suspects = (
        rows.select(pl.col("token").list.unique(), agrees=agrees, error=errors)
        .explode("token")
        .group_by("token")
        .agg(pl.col("agrees").mean(), pl.col("error").median(), n=pl.len())
        .filter(pl.col("agrees") < 0.5, pl.col("n") >= min(3, rows.height))
        .sort("agrees", "n", "token", descending=[False, True, False])
    )
    problem = (
        f"The masses of {(~agrees).sum():,} of the {rows.height:,} accepted peptidoforms that were "
        "checked differ from their precursors'."
    )
    if suspects.is_empty():
        if agrees.mean() < 0.95:
            logger.warning(
                f"{problem} They are exported with their computed masses, at which a quantifier "
                "may not find them. Check `fixed` and `modifications` against the search."
            )
        return
    text, _, error, _ = suspects.row(0)
    worst = forms.tokens[text]
    if missing := _likely_fixed(rows["token"], forms.tokens, errors, tolerance):
        remedy = (
            f'They agree if you add `fixed="{",".join(missing)}"`. Check that against the search.'
        )
    else:
        remedy = (
            f"Those with {worst.site}{worst.marks} are measured {error:+.4f} Da off. Name the "
            'modifications of the search, as in `fixed="C=Carbamidomethyl"` and '
            '`modifications="*=Phospho"`. For an open search or DIA, give `mass_check=False`.'
        )
    raise InputError(f"{problem} {remedy}")


def _tolerance(errors: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """In daltons. It widens with the errors' spread, for instruments of low resolution."""
    residuals = _off_isotope(errors)
    is_near = np.abs(errors) < _ISOTOPE_ERRORS[1]
    # A missing modification can inflate either estimate, so the smaller one counts.
    around_zero = np.median(np.abs(residuals[is_near])) if is_near.any() else 0
    around_median = np.median(np.abs(residuals - np.median(residuals)))
    floor = max(_DALTONS, _SPREADS * min(around_zero, around_median))
    return np.maximum(masses * _PPM / 1e6, floor)


def _off_isotope(errors: np.ndarray) -> np.ndarray:
    """The distance from the nearest allowed isotope peak."""
    return errors - NEUTRON * np.round(errors / NEUTRON).clip(*_ISOTOPE_ERRORS)


def _agree(errors: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    return np.abs(_off_isotope(errors)) <= tolerance


def _likely_fixed(
    written: pl.Series, tokens: dict[str, Token], errors: np.ndarray, tolerance: np.ndarray
) -> list[str]:
    """Usual fixed modifications, added while they help. Empty unless nearly all then agree."""
    sites = written.list.eval(pl.element().replace_strict({t: v.site for t, v in tokens.items()}))
    counts = {
        site: sites.list.count_matches(site).to_numpy()
        for site in sorted({token.site for token in tokens.values()})
    }
    shifts = {
        ",".join(f"{site}={usual.name}" for site in own): usual.mass
        * sum(map(counts.__getitem__, own))
        for usual in usual_modifications()
        for own in (*((site,) for site in counts), _LABELLED)
        if usual.sites.issuperset(own) and set(own) <= set(counts)
    }
    found: list[str] = []

    def fit(shift: np.ndarray | float) -> tuple[int, float]:
        agrees = _agree(errors - shift, tolerance)
        return agrees.sum(), -np.abs(_off_isotope(errors - shift)[agrees]).sum()

    while shifts and len(found) < _MOST_SUGGESTIONS:
        best = max(shifts, key=lambda rule: fit(shifts[rule]))
        if fit(shifts[best])[0] <= fit(0)[0] + 0.002 * len(errors):
            break
        found.append(best)
        errors = errors - shifts.pop(best)
    return found if _agree(errors, tolerance).mean() > 0.9 else []
