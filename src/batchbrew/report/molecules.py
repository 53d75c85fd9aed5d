"""The pages for conformal sets and retrieval."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchbrew.errors import as_percent, in_words
from batchbrew.report.page import chart, page, section, table

_METRICS = ("coverage", "mean_set_size", "median_set_size", "top_1")


def calibration(summary: Mapping[str, Any]) -> bytes:
    settings = summary["settings"]
    answer = (
        f"Sets will hold the truth {as_percent(1 - settings['alpha'])} of the time if it "
        f"is listed, going by {summary['n_spectra']:,} spectra of "
        f"{summary['n_molecules']:,} molecules."
    )
    text = (
        f'Made with `nonconformity="{settings["nonconformity"]}"` and '
        f'`method="{settings["method"]}"`. A higher threshold keeps more candidates. The top '
        f"candidate is right for {summary['top_1']:.1%} of the calibration spectra."
    )
    sections = [
        section(
            "Thresholds",
            text,
            table([_labelled(n, row) for n, row in enumerate(summary["groups"])]),
        )
    ]
    if summary["weights"]:
        rows = [{"evidence": name, "weight": weight} for name, weight in summary["weights"].items()]
        text = "Candidates are ranked by the sum of these columns, each times its weight."
        sections.append(section("Evidence", text, table(rows)))
    return page(answer, summary["notes"], sections)


def _labelled(number: int, row: Mapping[str, Any]) -> dict[str, Any]:
    rest = dict(row)
    return {"group": _group_name(number, rest.pop("label", None)), **rest}


def _group_name(number: int, label: str | None) -> str:
    """The number is that of the column `group`. Older summaries have nothing else."""
    return f"{number}: {label}" if label else str(number)


def prediction(summary: Mapping[str, Any]) -> bytes:
    n_spectra, metrics = summary["n_spectra"], summary["metrics"]
    covered = (
        f"and hold {metrics['coverage']:.1%} of the truths that are listed"
        if metrics
        else "for the chosen coverage, if the truth is listed"
    )
    answer = (
        f"Shortlists for {n_spectra:,} spectra keep {summary['mean_set_size']:.1f} of "
        f"{summary['n_candidates'] / n_spectra:.1f} candidates on average {covered}. "
        + headline(summary)
    )
    return page(answer, summary["notes"], _prediction_sections(summary))


def _prediction_sections(summary: Mapping[str, Any]) -> Iterator[str]:
    if metrics := summary["metrics"]:
        groups, aim = metrics["groups"], 1 - summary["settings"]["alpha"]

        def by_group(name: str) -> list[tuple[float, float]]:
            return [(group["group"], group[name]) for group in groups]

        names = [_group_name(group["group"], group.get("label")) for group in groups]
        rows = [
            {"group": name, "spectra": part["n_spectra"]}
            | {
                key: "{:.3g} ({:.3g} to {:.3g})".format(part[key], *part[f"{key}_interval"])
                for key in _METRICS
            }
            for name, part in zip(("all", *names), (metrics, *groups), strict=True)
        ]
        figures = [
            chart(
                "Coverage",
                "group",
                "share covered",
                {"observed": by_group("coverage")},
                [(x, aim) for x, _ in by_group("coverage")],
            ),
            chart(
                "Set size",
                "group",
                "candidates",
                {"mean": by_group("mean_set_size"), "median": by_group("median_set_size")},
            ),
        ]
        text = (
            "Coverage is the share of listed truths that the shortlists hold. Spectra are grouped "
            f"by {in_words(summary['settings']['condition_on'])}. Intervals are 95%, from "
            "resampling molecules."
        )
        yield section("Coverage and size", text, *figures * (len(groups) > 1), table(rows))
    else:
        text = "To measure coverage, give a column 'is_correct' or a `truth` file."
        yield section("Set size", text, set_sizes(summary))
    levels = {
        "top candidates": summary["accepted"],
        "formulas": summary.get("formulas_accepted"),
        "molecules": summary.get("molecules_accepted"),
    }
    accepted = {
        name: [(float(q), count) for q, count in counts.items()]
        for name, counts in levels.items()
        if counts
    }
    if accepted:
        text = "How many pass at each q-value."
        if (assumed := summary.get("assumed_absent_share")) is not None:
            text += f" The q-values allow for {assumed:.0%} of the truths being absent."
        figure = chart("Accepted annotations", "q-value", "accepted", accepted)
        yield section("Annotations", text, figure)
    yield shift_section(summary["shift"])


def set_sizes(summary: Mapping[str, Any]) -> str:
    labels = dict(enumerate(summary.get("group_labels", ())))
    return table(
        [
            {"group": _group_name(g, labels.get(g)), "spectra": n, "mean_set_size": kept / n}
            for g, n, kept in summary["group_sizes"]
        ]
    )


def shift_section(shift: Mapping[str, Any]) -> str:
    verdict = "They differ" if shift["detected"] else "They show no clear difference"
    if variables := shift.get("variables"):
        verdict += f" in {in_words(variables)}"
    return section(
        "Shift",
        "A classifier tells these spectra from the calibration set with an AUC of "
        f"{shift['auc']:.2f}, where 0.5 is chance. {verdict}.",
    )


def absent_share(summary: Mapping[str, Any]) -> str:
    if (share := summary.get("absent_share")) is None:
        return (
            "It is unknown how often the true structure is unlisted, so q-values assume the worst."
        )
    return (
        f"For an estimated {share:.0%} of the spectra, the true structure is not among the "
        "candidates. The q-values allow for that."
    )


def retrieval(summary: Mapping[str, Any]) -> bytes:
    answers = {
        "train": "A model was trained on {n_spectra:,} spectra of {n_molecules:,} molecules.",
        "retrieve": (
            "{n_candidates:,} candidates were scored for {n_spectra:,} spectra, by {score}."
        ),
        "split": (
            "{folds[train]:,} spectra are for training, {folds[calibration]:,} for calibration "
            "and {folds[test]:,} for testing."
        ),
    }
    problems = (
        "The table 'problems' lists each case."
        if summary["notes"]
        else "Nothing was skipped or changed."
    )
    return page(
        answers[summary["job"]].format(**summary), summary["notes"], [section("Input", problems)]
    )


def headline(summary: Mapping[str, Any]) -> str:
    if summary["accepted"] is None:
        return "There are no q-values: calibrate again."
    text = f"{summary['accepted']['0.1']:,} top annotations"
    if formulas := summary.get("formulas_accepted"):
        text += f" and {formulas['0.1']:,} formulas"
    text += " pass 10% FDR."
    if molecules := summary.get("molecules_accepted"):
        text += f" So do {molecules['0.1']:,} molecules."
    text += f" {absent_share(summary)}"
    if (errors := summary.get("measured")) and errors["fdr"] is not None:
        low, high = errors["fdr_interval"]
        text += f" The annotations' measured FDR is {errors['fdr']:.1%} ({low:.1%} to {high:.1%})."
    return text
