"""The page for `annotate`: how many features reach each level, and the best annotations."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from batchbrew.errors import as_percent, counted
from batchbrew.report import drawings
from batchbrew.report.molecules import absent_share, set_sizes, shift_section
from batchbrew.report.page import Share, page, section, table

_MEANINGS = {
    "library": "The spectrum matches a reference spectrum of this molecule.",
    "structure": "No library match, but one structure of the database stands out.",
    "formula": "The formula passes, but no one structure does. The table 'sets' has a shortlist.",
    "unknown": "Nothing passes. If the feature has candidates, the table 'sets' has a shortlist.",
}
_NUMBERS = {
    "qvalue": "q-value {:.2g}",
    "precursor_mz": "m/z {:.4f}",
    "mass_error_ppm": "{:+.1f} ppm",
    "retention_time": "{:.2f} min",
}
_STYLE = """<style>
.levels td:last-child, .levels th:last-child { text-align: left }
.hit { width: 100%; border-top: 1px solid #e3e7ec; padding: .6rem 0; overflow-wrap: anywhere }
.hit h3 { font-size: 1rem; margin: 0 }
.hit p { margin: 0; color: #4a5462 }
.hit div { display: flex; flex-wrap: wrap; gap: 0 2rem; align-items: center }
.hit svg { max-width: 100% }
.hit .undrawn { width: 280px; text-align: center }
.level { font-size: .8rem; font-weight: 400; background: #e8f0f8; padding: .1rem .5rem }
</style>"""


def annotation(summary: Mapping[str, Any]) -> bytes:
    return page(_answer(summary), summary["notes"], [_STYLE, *_sections(summary)])


def headline(summary: Mapping[str, Any]) -> str:
    """The last lines of the command."""
    return "\n".join(filter(None, [_answer(summary), _molecules(summary)]))


def _answer(summary: Mapping[str, Any]) -> str:
    levels, n_runs = summary["levels"], summary["n_runs"]
    library, structure, formula = (levels.get(name, 0) for name in list(_MEANINGS)[:3])
    runs = f" in {n_runs:,} runs" if n_runs > 1 else ""
    features = counted(summary["n_features"], "feature")
    return (
        f"Annotated {library + structure + formula:,} of {features}"
        f"{runs} at {_fdr(summary)} FDR: {library:,} by the library, {structure:,} by structure "
        f"and {formula:,} by formula."
    )


def _molecules(summary: Mapping[str, Any]) -> str:
    if (n := summary.get("n_molecules")) is None:
        return ""
    return f"With each molecule counted once, {n:,} pass{'es' * (n == 1)} {_fdr(summary)} FDR."


def _fdr(summary: Mapping[str, Any]) -> str:
    return as_percent(summary["fdr"])


def _sections(summary: Mapping[str, Any]) -> Iterator[str]:
    rows = [
        {
            "level": level,
            "features": (n := summary["levels"].get(level, 0)),
            "share": Share(n / max(summary["n_features"], 1)),
            "meaning": meaning,
        }
        for level, meaning in _MEANINGS.items()
    ]
    text = (
        "Each feature has the first level that it passes. Within each level, at most "
        f"{_fdr(summary)} are expected to be wrong. {_molecules(summary)}"
    )
    yield section("Levels", text, f'<div class="levels">{table(rows)}</div>')
    if best := summary["best"]:
        text = "Blue peaks are explained, and grey ones are not. The table 'features' has all rows."
        yield section("Best annotations", text, *map(_hit, best))
    for polarity, sets in summary["sets"].items():
        text = (
            f"{counted(sets['n_spectra'], 'shortlist')}, with {sets['mean_set_size']:.1f} of "
            f"{sets['n_candidates'] / sets['n_spectra']:.1f} candidates on average. They aim to "
            f"hold the truth {as_percent(1 - sets['settings']['alpha'])} of the time, if it is "
            f"listed. {absent_share(sets)}"
        )
        yield section(f"Shortlists of {polarity} ions", text, set_sizes(sets))
        yield shift_section(sets["shift"])


def _hit(hit: Mapping[str, Any]) -> str:
    def joined(*parts: object) -> str:
        return escape(" · ".join(str(part) for part in parts if part not in (None, "")))

    title = hit.get("name") or hit.get("formula") or hit.get("smiles") or "Unnamed"
    numbers = (
        form.format(hit[name])
        for name, form in _NUMBERS.items()
        if drawings.is_number(hit.get(name))
    )
    feature = None if hit.get("feature_id") is None else f"feature {hit['feature_id']}"
    facts = joined(feature, hit.get("run"), hit.get("formula"), hit.get("adduct"), *numbers)
    structure = drawings.structure(hit.get("smiles")) or (
        f'<p class="undrawn">{joined(hit.get("smiles") or hit.get("formula"))}</p>'
    )
    spectrum = drawings.spectrum(hit.get("peaks") or (), hit.get("precursor_mz"))
    return (
        f'<article class="hit"><h3>{joined(title)} <span class="level">{joined(hit.get("level"))}'
        f"</span></h3><p>{facts}</p><div>{structure}{spectrum}</div></article>"
    )
