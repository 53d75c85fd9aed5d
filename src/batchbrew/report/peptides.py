"""The page for `rescore` and `evaluate`."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchbrew.report.page import chart, page, section, table

_NAMES = {
    "psms": "PSMs",
    "peptidoforms": "peptidoforms",
    "peptides": "peptides",
    "proteins": "protein groups",
}


def rescoring(summary: Mapping[str, Any]) -> bytes:
    *most, last = (f"{count:,} {_NAMES[level]}" for level, count in summary["discoveries"].items())
    runs = f"{summary['n_runs']:,} run{'s' * (summary['n_runs'] != 1)}"
    answer = (
        f"{', '.join(most)} and {last} pass 1% FDR, out of {summary['n_matches']:,} matches in "
        f"{runs}."
    )
    return page(answer, summary["notes"], _sections(summary, summary["charts"]))


def _sections(summary: Mapping[str, Any], charts: Mapping[str, Any]) -> Iterator[str]:
    def curve(counts: list[int]) -> Iterator[tuple[float, float]]:
        return zip(charts["qvalues"], counts, strict=True)

    gain, figures = charts.get("gain"), []
    is_whole = gain and gain["n_matches"] == summary["n_matches"]
    for level, counts in charts["accepted"].items():
        lines = {"rescored" if gain else "given score": curve(counts)}
        if gain and is_whole and level in gain["before"]:
            lines["before"] = curve(gain["before"][level])
        figures.append(
            chart(_NAMES[level][0].upper() + _NAMES[level][1:], "q-value", "accepted", lines)
        )
    before = f"Before rescoring, matches are ranked by {gain['start']}." if gain else ""
    yield section(
        "Discoveries", f"Targets accepted at each q-value. {before if is_whole else ''}", *figures
    )
    if gain and not is_whole:
        figures = [
            chart(
                _NAMES[level],
                "q-value",
                "accepted",
                {"rescored": curve(gain["after"][level]), "before": curve(counts)},
            )
            for level, counts in gain["before"].items()
        ]
        text = f"The linear model on a sample of {gain['n_matches']:,} matches. {before}"
        yield section("Before and after", text, *figures)
    yield section(
        "Scores and PEPs",
        "At the poor end, targets and decoys should overlap. The observed error is decoys "
        "per target.",
        chart("Targets and decoys", "score", "share of PSMs", charts["scores"]),
        chart(
            "PEP against observed error",
            "mean PEP",
            "observed error",
            {"PSMs": charts["peps"]},
            [(0, 0), (1, 1)],
        ),
    )
    yield _checks(summary)
    if charts["weights"]:
        text = "Of the linear model, on standardised features. Folds should roughly agree."
        yield section("Feature weights", text, table(charts["weights"]))
    shown = (
        ""
        if len(charts["runs"]) == summary["n_runs"]
        else f"The {len(charts['runs'])} most doubtful; the table runs has all. "
    )
    yield section("Runs", f"{shown}Click a heading to sort.", table(charts["runs"]))


def _checks(summary: Mapping[str, Any]) -> str:
    if summary["leaks"]:
        leaks = f"These features give the label away: {', '.join(summary['leaks'])}."
    elif summary["leaks_checked"]:
        leaks = "No feature tells low-scoring targets from decoys."
    else:
        leaks = "Features were not checked for label leaks."
    rows = [
        {"level": _NAMES[level], **row}
        for level in _NAMES
        for row in (summary["entrapment"] or {}).get(level, ())
        if row["fdr"] in (0.01, 0.05)
    ]
    entrapment = (
        "Entrapment bounds the true error as follows." if rows else "No entrapment was named."
    )
    return section("Checks", f"{leaks} {entrapment}", table(rows))
