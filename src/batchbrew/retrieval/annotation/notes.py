"""What happened, what it means for the numbers, and what the user of `annotate` can do."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from batchbrew.conformal.calibrate.summary import FEWEST_FOR_QVALUES, scarce_levels
from batchbrew.conformal.rule import Rule
from batchbrew.engine.dataset import Dataset
from batchbrew.errors import counted, in_words, listing
from batchbrew.retrieval.candidates import NO_CANDIDATES
from batchbrew.retrieval.problems import SKIPPED, Tally
from batchbrew.retrieval.spectra.ions import COARSE, CONTRADICTED, NO_ADDUCT
from batchbrew.retrieval.structures.masses import is_rounded

FEATURE = "feature"
VARIABLES = {
    "precursor_mz": "their precursor m/z",
    "n_candidates": "their number of candidates",
    "confidence": "the lead of their best candidate",
}
_NAME = "Notes"
_UNSEARCHED, _UNMATCHED = "stays unknown: ", "stays unknown: no structure has its mass"
_NOTABLE_COARSE_SHARE = 0.25
col = pl.col


def in_annotation_words(problems: pl.LazyFrame) -> pl.LazyFrame:
    """Reword the problems of features, which are never skipped: they keep their row."""
    problem = col("problem").replace(NO_CANDIDATES, _UNMATCHED)
    problem = problem.str.replace(f"^{SKIPPED}", _UNSEARCHED)
    return problems.with_columns(
        pl.when(col("kind") == FEATURE).then(problem).otherwise("problem").alias("problem")
    )


def of_problems(tallies: list[Tally]) -> list[str]:
    assumed = [tally for tally in tallies if tally.problem.startswith(NO_ADDUCT)]
    notes = [_of_problem(tally) for tally in tallies if tally not in assumed]
    if assumed:
        ranked = sorted(assumed, key=lambda tally: -tally.n)
        tried = (word for tally in ranked for word in tally.problem.split() if word[0] == "[")
        notes.append(
            f"No adduct is stated for {counted(sum(tally.n for tally in assumed), FEATURE)}, so "
            f"structures were looked up as {', '.join(dict.fromkeys(tried))}, as the charge "
            "allows. A feature of another adduct stays unknown or is named wrongly. To try others, "
            "set `adducts`. (If the file is MS-DIAL's, this includes its [M+H]+ and [M-H]-, which "
            "it writes wherever it finds no adduct.)"
        )
    return notes


def _of_problem(tally: Tally) -> str:
    cases = f"{counted(tally.n, tally.kind)} ({listing(tally.items, 3)})"
    if tally.problem == _UNMATCHED:
        return (
            f"No structure has the mass of {cases}: the level is unknown, and "
            "there is no shortlist. Try more `structures`, other `adducts` or a wider `ppm`."
        )
    if tally.problem == CONTRADICTED:
        return (
            f"The precursor does not fit the structure in {cases}. These do not "
            "calibrate. In a library, they are still matched at the m/z that they state. Check "
            "their adducts and SMILES."
        )
    if tally.problem == COARSE:
        return (
            f"The precursor is rounded to 0.1 or to 1 in {cases}. These are matched "
            "at the m/z of their structure, but do not calibrate, since their fragments may be as "
            "coarse. If they are accurate, give the precursor with four decimals."
        )
    outcomes = {_UNSEARCHED: "Not searched, and left at the level unknown", SKIPPED: "Left out"}
    for start, outcome in outcomes.items():
        if tally.problem.startswith(start):
            reason = tally.problem.removeprefix(start)
            return f"{outcome}: {cases}. The reason: {reason}."
    return f"{cases}{': each' * (tally.n > 1)} {tally.problem}."


def of_resolution(spectra: Dataset, source: str) -> list[str]:
    counts = spectra.map(_coarse).collect(_NAME).sum()
    n_coarse, n = counts.row(0)
    if n_coarse <= _NOTABLE_COARSE_SHARE * n:
        return []
    return [
        f"{n_coarse:,} of {n:,} spectra in the {source} seem to be of low resolution, or rounded. "
        "Their peaks miss tolerances of a few ppm, so few features will pass. Export the m/z with "
        "four decimals if the instrument has them. Otherwise widen `ppm` and `fragment_ppm` (1000 "
        "is 0.2 at m/z 200) and leave out `structures`, which need accurate masses."
    ]


def _coarse(spectra: pl.LazyFrame) -> pl.LazyFrame:
    """Count the spectra that are rounded, or whose base peak has no small organic ion's mass."""
    lacks_decimals = col("mzs").list.eval(is_rounded(pl.element(), 2)).list.all()
    lacks_decimals |= is_rounded(col("precursor_mz"), 2)
    base = col("mzs").list.get(col("intensities").list.arg_max())
    is_stray = (base < 250) & ~(base - base.round()).is_between(-0.2, 0.0012 * base + 0.02)
    measured = spectra.filter(col("mzs").list.len() > 1)
    return measured.select(n_coarse=(lacks_decimals | is_stray).sum(), n=pl.len())


def of_library_hits(best_qvalue: float | None, n_hits: int, fdr: float) -> list[str]:
    if best_qvalue is None or best_qvalue <= fdr:
        return []
    return [
        f"The library has a hit for {counted(n_hits, FEATURE)}, but none passes: the best q-value "
        f"is {best_qvalue:.3g}. Even a close match needs other good ones to show that few are "
        "wrong. Annotate more runs together, add libraries, or raise `fdr`."
    ]


def of_calibration(
    rule: Rule, shortlists: Mapping[str, Any], polarity: str, source: str
) -> list[str]:
    n_molecules, notes = shortlists["calibration"]["n_molecules"], []
    more = f"Add {polarity} spectra with SMILES to the {source}."
    if n_molecules < FEWEST_FOR_QVALUES or rule.too_few:
        whole = " Each shortlist has all candidates, best first." * bool(rule.too_few)
        needed = max(FEWEST_FOR_QVALUES, rule.too_few or 0)
        return [
            f"The calibration of {polarity} ions rests on {counted(n_molecules, 'molecule')}, "
            f"and needs {needed}. Few structures and formulas can pass, and their q-values are "
            f"rough.{whole} {more}"
        ]
    if n_whole := shortlists["n_flagged"]:
        notes.append(
            f"The shortlist has all candidates for {counted(n_whole, f'{polarity} feature')}: "
            f"too few known spectra are like them to say where to cut. {more}"
        )
    if scarce := [f"{level}s" for level in scarce_levels(rule)]:
        notes.append(
            f"The q-values of {' and '.join(scarce)} are rough for {polarity} ions: the known "
            "molecules seldom have a rival of their mass, so little shows how a wrong answer "
            "scores. Give a larger table of `structures`."
        )
    if (shift := shortlists["shift"])["detected"]:
        notes.append(
            f"The {polarity} features differ from the spectra that calibrate them, in "
            f"{in_words(shift['variables'])}. Structures, formulas and shortlists may then be "
            "wrong more often than stated. Library matches do not rest on this. To mend it, give "
            "`standards` that resemble the study and were measured like it."
        )
    return notes


def of_no_calibration(polarity: str, source: str) -> str:
    return (
        f"No {polarity} feature can pass as a structure or a formula: no {polarity} spectrum in "
        f"the {source} has a SMILES that fits its precursor, so there is nothing to calibrate on. "
        f"Each shortlist has all candidates, best first. Add such spectra to the {source}."
    )
