"""The page for `rescore` and `evaluate`."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchbrew.errors import as_percent, in_words
from batchbrew.report.cohort import cohort_sections, context_fits
from batchbrew.report.page import chart, page, section, table

_PEP_CHECKS = {
    "held-out decoys": "Held-out decoys: PEPs are fitted on half of the peptides, and the error is "
    "decoys per target among the others. This tests the fit, and takes the decoys on trust.",
    "entrapment": "Entrapment: the reported PEPs against the upper estimate of the error from "
    "entrapment matches, which tests the decoys too.",
}


def rescoring(summary: Mapping[str, Any]) -> bytes:
    names = _level_names(summary)
    counts = headline_counts(summary)["discoveries"]
    found = in_words(f"{n:,} {names[level]}" for level, n in counts.items())
    runs = f"{summary['n_runs']:,} run{'s' * (summary['n_runs'] != 1)}"
    given = (
        f"{summary['n_spectra']:,} spectra from {summary['n_rows']:,} rows"
        if "n_rows" in summary
        else f"{summary['n_matches']:,} matches"
    )
    answer = f"{found} pass {fdr_words(summary)}, out of {given} in {runs}."
    return page(answer, summary["notes"], _sections(summary, summary["charts"]))


def headline_counts(summary: Mapping[str, Any]) -> Mapping[str, Any]:
    """`discoveries` and `entrapment`, by `group_qvalue` if the job had groups."""
    return summary.get("within_groups") or summary


def fdr_words(summary: Mapping[str, Any]) -> str:
    words = f"{as_percent(summary['fdr'])} FDR"
    if not summary.get("within_groups"):
        return words
    grouped = summary["charts"]["accepted_in_groups"]
    others = [level for level in summary["discoveries"] if level not in grouped]
    exceptions = f"; {in_words(others)} by qvalue" if others else ""
    return f"{words} within each group (group_qvalue{exceptions})"


def context_line(summary: Mapping[str, Any]) -> str:
    """Empty for a job that looked for no context."""
    kinds = summary.get("context") or {}
    if not (used := [kind for kind, use in kinds.items() if use["used"]]):
        unused = "Context (elution, mass, proteins) added nothing here. The report says why."
        return unused if kinds else ""
    subject, gain = f"Context from {in_words(used)}", summary["context_gain"]
    if gain is None:
        return f"{subject} was used."
    if round(gain - 1, 2) > 0:
        return f"{subject} gave {gain - 1:.0%} more discoveries at 1% FDR on the training sample."
    # Context is kept for its gain over this whole range. The count at a single FDR is noisy.
    return (
        f"{subject} was used. On the training sample it gave more discoveries over 0.5% to 3% FDR "
        f"as a whole, though {'about as many' if round(gain, 2) == 1 else 'fewer'} at exactly 1%."
    )


def _sections(summary: Mapping[str, Any], charts: Mapping[str, Any]) -> Iterator[str]:
    yield _discoveries(summary, charts)
    yield from cohort_sections(summary)
    if summary.get("context"):
        yield _context(summary)
    checks = {name: points for name, points in charts.get("pep_checks", {}).items() if points}
    explained = " ".join(_PEP_CHECKS[name] for name in checks)
    yield section(
        "Scores and PEPs",
        "At poor scores, where nearly all matches are wrong, targets and decoys should overlap. A "
        f"PEP is the chance that one match is wrong. {explained}",
        chart("Targets and decoys", "score", "share of PSMs", charts["scores"]),
        chart(
            "PEP against observed error",
            "mean PEP of PSMs",
            "observed error",
            checks,
            [(0, 0), (1, 1)],
        ),
    )
    yield _checks(summary)
    if charts["weights"]:
        text = (
            "How much each feature adds to the linear score, per standard deviation. Each fold is "
            "trained on other peptides, and the folds should roughly agree."
        )
        yield section("Feature weights", text, table(charts["weights"]))


def _discoveries(summary: Mapping[str, Any], charts: Mapping[str, Any]) -> str:
    names, gain, figures = _level_names(summary), charts.get("gain"), []
    is_whole = gain and gain["n_matches"] == summary["n_matches"]
    for level, counts in charts["accepted"].items():
        lines = {"rescored" if gain else "given score": counts}
        if gain and level in gain["before"]:
            before = gain["before"][level]
            if is_whole:
                lines["before"] = before
            elif level == "psms":  # peptides saturate, so a sample overstates their gain
                lines["before (estimated)"] = _scaled(before, gain["after"][level], counts)
        if level in charts.get("accepted_in_groups", ()):
            lines["within groups"] = charts["accepted_in_groups"][level]
        points = {
            name: [(q, n) for q, n in zip(charts["qvalues"], line, strict=True) if n is not None]
            for name, line in lines.items()
        }
        title = names[level][0].upper() + names[level][1:]
        figures.append(chart(title, "q-value", "accepted", points))
    text = "Targets accepted at each q-value."
    if gain:
        text += f" Before rescoring, matches are ranked by {gain['start']}."
    if gain and not is_whole:
        text += (
            f" That line is estimated from a sample of {gain['n_matches']:,} matches, and for PSMs "
            "only. For exact counts at every level, run evaluate on that score."
        )
    return section("Discoveries", text, *figures)


def _scaled(before: list[int], after: list[int], whole: list[int]) -> list[float | None]:
    """The counts of the whole input before rescoring, if it gained as much as the sample did."""
    counts = zip(before, after, whole, strict=True)
    return [total * old / new if new else None for old, new, total in counts]


def _context(summary: Mapping[str, Any]) -> str:
    rows = [
        {"evidence": kind, "used in runs": use["n_runs"], "left out because": use["reason"]}
        for kind, use in summary["context"].items()
    ]
    text = (
        "Context is evidence from other matches. Elution and mass context ask whether a match "
        "fits its run's retention times and mass errors. Protein context asks whether its protein "
        "has other good peptides, and changes only the levels above PSMs."
    )
    outcome = (
        context_line(summary) if any(row["used in runs"] for row in rows) else "None was used."
    )
    return section("Context", f"{text} {outcome}", table(rows), context_fits(summary))


def _checks(summary: Mapping[str, Any]) -> str:
    names = _level_names(summary)
    if summary["leaks"]:
        fate = (
            "They were kept, so the q-values may be too low."
            if summary["settings"]["keep_leaks"]
            else "They were left out, since they would make the q-values too low."
        )
        leaks = (
            f"These features tell wrong targets from decoys: {', '.join(summary['leaks'])}. {fate}"
        )
    elif summary["leaks_checked"]:
        leaks = "No feature was found to tell wrong targets from decoys, as the q-values require."
    else:
        leaks = "It was not checked whether a feature tells wrong targets from decoys."
    rows = [
        {"level": names[level], **row}
        for level in names
        for row in (headline_counts(summary)["entrapment"] or {}).get(level, ())
        if row["fdr"] in (summary["fdr"], 0.01, 0.05)
    ]
    entrapment = (
        "Matches to entrapment proteins, which are known to be absent, bound the true error."
        if rows
        else "To measure the true error, add proteins that cannot be in the sample to the search, "
        "and name them with `entrapment`."
    )
    return section("Checks", f"{leaks} {entrapment}", table(rows))


def _level_names(summary: Mapping[str, Any]) -> dict[str, str]:
    """The summaries of the first release do not name their levels."""
    usual = {"psms": "PSMs", "proteins": "protein groups"}
    return summary.get("level_names") or {n: usual.get(n, n) for n in summary["discoveries"]}
