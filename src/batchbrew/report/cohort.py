"""What was identified: by run, as matrices, and by class."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchbrew.errors import as_percent
from batchbrew.report.page import Share, bars, captioned, section, table

_LEVELS = {"psms": "PSMs", "peptides": "peptides", "proteins": "protein groups"}
_RUN_HEADINGS = {
    "run": "run",
    "number": "no.",
    "n_matches": "matches",
    "accepted_psms": "PSMs",
    "run_accepted_psms": "PSMs by own FDR",
    "accepted_peptides": "peptides",
    "accepted_proteins": "protein groups",
    "accepted_share": "share accepted",
    "estimated_error": "estimated error",
    "low_decoy_share": "decoys at low scores",
    "flag": "flag",
}
_SHARES = ("accepted_share", "estimated_error", "low_decoy_share")


def cohort_sections(summary: Mapping[str, Any]) -> Iterator[str]:
    yield _runs(summary)
    if summary.get("completeness"):
        yield _completeness(summary)
    if summary.get("error_by_class"):
        yield _classes(summary)


def context_fits(summary: Mapping[str, Any]) -> str:
    """The columns of the runs that the section on runs does not show."""
    rows = [
        {name: value for name, value in row.items() if name == "run" or name not in _RUN_HEADINGS}
        for row in summary["charts"]["runs"]
    ]
    return table(rows) if len(rows[0]) > 1 else ""


def _runs(summary: Mapping[str, Any]) -> str:
    listed, drawn = summary["charts"]["runs"], summary["charts"].get("across_runs", [])
    figures = [
        bars(
            f"Accepted {words} in each run",
            "run number",
            words,
            {row["number"]: row[f"accepted_{level}"] for row in drawn},
        )
        for level, words in _LEVELS.items()
        if len(drawn) > 1 and f"accepted_{level}" in drawn[0]
    ]
    text = f"What passes {as_percent(summary['fdr'])} FDR over the whole input, by run."
    if 0 < len(drawn) < summary["n_runs"]:
        text += f" The charts show {len(drawn)} evenly spaced runs."
    if len(listed) < summary["n_runs"]:
        text += (
            f" The {len(listed)} most doubtful runs are listed; the result's table runs has all."
        )
    rows = [
        {
            heading: _share(row[name]) if name in _SHARES else row[name]
            for name, heading in _RUN_HEADINGS.items()
            if name in row
        }
        for row in listed
    ]
    return section("Runs", f"{text} Click a heading to sort.", *figures, table(rows))


def _completeness(summary: Mapping[str, Any]) -> str:
    sentences, figures = [], []
    for level, matrix in summary["completeness"].items():
        words, counts = _LEVELS[level], dict(matrix["in_at_least"])
        sentences.append(
            f"The matrix of {matrix['n_rows']:,} {words} by runs (run_{level}) is "
            f"{matrix['filled_share']:.0%} full, with {counts[summary['n_runs']]:,} in every run."
        )
        figures.append(bars(words.capitalize(), "found in at least this many runs", words, counts))
    return section("Completeness", " ".join(sentences), *figures)


def _classes(summary: Mapping[str, Any]) -> str:
    figures = []
    for kind, classes in summary["error_by_class"].items():
        total = max(sum(row["accepted_psms"] for row in classes), 1)
        rows = [
            {
                kind: row["class"] + " (clearly worse)" * row["is_worse"],
                "PSMs": row["accepted_psms"],
                "share": Share(row["accepted_psms"] / total),
                "decoys": row["accepted_decoys"],
                "error": _share(row["estimated_error"]),
            }
            for row in classes
        ]
        figures.append(captioned(f"By {kind.replace('_', ' ')}", table(rows)))
    text = (
        "An FDR holds for the whole list, and a part of it can be worse. The error is what a "
        "class's own decoys suggest, and is rough where they are few. Missed cleavages are "
        "counted for trypsin."
    )
    return section("Accepted PSMs by class", text, *figures)


def _share(value: float | None) -> Share | None:
    return None if value is None else Share(value)
