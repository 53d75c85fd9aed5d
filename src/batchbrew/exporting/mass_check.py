"""Computed masses against measured ones, which shows what an engine left unwritten."""

import logging

import numpy as np
import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.exporting.chemistry import ISOTOPE_STEP, N_TERM, usual_modifications
from batchbrew.exporting.notation import Notation
from batchbrew.exporting.peptidoforms import Peptidoforms, Token, tokenised

_SAMPLED = 20_000
_OFFSETS = (-2, 4)
_PPM, _DALTONS, _SPREADS = 20, 0.02, 5
_MOST_SUGGESTIONS = 3
_LABELLED = (N_TERM, "K")
logger = logging.getLogger("batchbrew")


def require_stated_fixed(forms: Peptidoforms, notation: Notation) -> None:
    """With no measured masses, only modified cysteines show that fixed ones are written out."""
    cysteines = [token for token in forms.tokens.values() if token.site == "C"]
    require(
        notation.states_fixed or (cysteines and all(token.marks for token in cysteines)),
        "Engines often leave fixed modifications out of their peptides, and no precursor masses "
        'are at hand to tell. Name those of the search, as in fixed="C=Carbamidomethyl", or give '
        'fixed="none".',
    )


def check_masses(forms: Peptidoforms, measured: pl.DataFrame) -> None:
    """Most peptides must agree, among those with any one residue or mark.

    `measured` has the neutral mass `observed` for each accepted `peptidoform`.
    """
    rows = measured.join(forms.table, "peptidoform").drop_nulls("mass")
    if rows.is_empty():
        return
    rows = tokenised(rows.sort(pl.col("peptidoform").hash()).head(_SAMPLED))
    errors = (rows["observed"] - rows["mass"]).to_numpy()
    residuals = _off_isotope(errors)
    # The spread widens the tolerance for instruments that do not resolve isotopes.
    is_near = np.abs(errors) < _OFFSETS[1]
    spread = np.median(np.abs(residuals[is_near])) if is_near.any() else 0
    scatter = np.median(np.abs(residuals - np.median(residuals)))
    floor = max(_DALTONS, _SPREADS * min(spread, scatter))
    tolerance = np.maximum(rows["mass"].to_numpy() * _PPM / 1e6, floor)
    agrees = _agree(errors, tolerance)
    shares = (
        rows.select(pl.col("token").list.unique(), agrees=agrees, error=errors)
        .explode("token")
        .group_by("token")
        .agg(pl.col("agrees").mean(), pl.col("error").median(), n=pl.len())
        .filter(pl.col("agrees") < 0.5, pl.col("n") >= min(3, rows.height))
        .sort("agrees", "n", "token", descending=[False, True, False])
    )
    told = f"{(~agrees).sum():,} of {rows.height:,} accepted peptidoforms that were checked"
    if shares.is_empty():
        if agrees.mean() < 0.95:
            logger.warning(f"The masses of {told} differ from their precursors'.")
        return
    text, _, error, _ = shares.row(0)
    worst = forms.tokens[text]
    if missing := _likely_fixed(rows["token"], forms.tokens, errors, tolerance):
        remedy = (
            f'They agree if you add fixed="{",".join(missing)}". Check that against the search.'
        )
    else:
        remedy = (
            f"Those with {worst.site}{worst.marks} are measured {error:+.4f} Da off. Give the "
            'search\'s own, as in fixed="C=Carbamidomethyl" and modifications="*=Phospho". '
            "For an open search or DIA, give mass_check=False."
        )
    raise InputError(f"The masses of {told} differ from their precursors'. {remedy}")


def _off_isotope(errors: np.ndarray) -> np.ndarray:
    return errors - ISOTOPE_STEP * np.round(errors / ISOTOPE_STEP).clip(*_OFFSETS)


def _agree(errors: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    return np.abs(_off_isotope(errors)) <= tolerance


def _likely_fixed(
    written: pl.Series, tokens: dict[str, Token], errors: np.ndarray, tolerance: np.ndarray
) -> list[str]:
    """Usual modifications, added one by one while they help. None unless nearly all then agree."""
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
