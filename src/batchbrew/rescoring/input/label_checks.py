"""Refusals of labels that cannot give honest q-values."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.errors import InputError, MissingLabelsError, require
from batchbrew.stats.hashing import uniform
from batchbrew.stats.qvalues import fdr_cut

_SIZEABLE_RUN = 100
_TOO_SMALL_TO_TELL = 20
_SAMPLE_ROWS = 10_000
_SUSPECT_SHARE = 0.48  # with swapped labels, half or more of the matches are called decoys
_TOP_FDR = 0.05


def _label_source(roles: Mapping[str, str]) -> str:
    return f"column {roles['is_decoy']!r}" if "is_decoy" in roles else "the proteins' decoy tag"


def refuse_one_sided(
    runs: pl.DataFrame,
    roles: Mapping[str, str],
    where: str,
    paths: Mapping[str, str],
    has_tag: bool,
) -> None:
    """Refuse input that lacks targets or decoys, as a whole or in a sizeable part of its runs."""
    rows, decoys, label = runs["n_matches"], runs["n_decoys"], _label_source(roles)
    if not decoys.sum():
        remedies = ["Search with decoys and keep them"]
        if "proteins" in roles:
            remedies += [
                "check `decoy_pattern`" if has_tag else "give their tag as `decoy_pattern`"
            ]
        if "is_decoy" not in roles:
            remedies += ["name the label's column with `is_decoy_col`"]
        raise MissingLabelsError(
            f"{where}: {label} marks no decoys, so there is no way to estimate an error rate. "
            f"{', or '.join(remedies)}."
        )
    if decoys.sum() == rows.sum():
        raise MissingLabelsError(
            f"{where}: {label} marks no targets, so there is nothing to accept. Check the labels "
            "or, if targets and decoys were searched apart, give the targets' files too."
        )
    one_sided = runs.filter(((decoys == 0) | (decoys == rows)) & (rows >= _TOO_SMALL_TO_TELL))
    total = int(one_sided["n_matches"].sum())
    if total < _SIZEABLE_RUN:
        return
    worst = one_sided.sort("n_matches", descending=True, maintain_order=True).row(0, named=True)
    if worst["n_matches"] >= _SIZEABLE_RUN or total > rows.sum() / 20:
        raise InputError(
            f"{paths.get(worst['source'], where)}: {label} marks all "
            f"{worst['n_matches']:,} matches of run {worst['run']!r} as "
            f"{'decoys' if worst['n_decoys'] else 'targets'}, "
            "which would make the q-values wrong. Leave the run out or, if targets and decoys were "
            "searched apart, pair their runs with `pair_pattern`."
        )


def refuse_swapped(
    matches: Dataset,
    runs: pl.DataFrame,
    roles: Mapping[str, str],
    where: str,
) -> None:
    """Test the runs that have many decoys: all together, and then the likeliest one alone."""
    rows, decoys = pl.col("n_matches"), pl.col("n_decoys")
    suspects = runs.filter(decoys >= _SUSPECT_SHARE * rows).sort(
        (2 * decoys - rows) / rows.sqrt(), "run", descending=True
    )
    for group in [suspects, suspects.head(1)][: suspects.height]:
        share = _SAMPLE_ROWS / group["n_matches"].sum()
        sample = matches.map(_draw, runs=group[["run_key"]], share=share).collect("Checking")
        is_decoy = sample["is_decoy"].to_numpy()
        columns = [values.to_numpy() for values in sample.drop("is_decoy")]
        given, swapped = (_most_passing(columns, flags) for flags in (is_decoy, ~is_decoy))
        place = "" if group.height == runs.height else f" in run {group['run'][0]!r}"
        require(
            swapped <= 10 * given,
            f"{where}: the labels look swapped{place}, as the decoys outscore the targets. They "
            f"come from {_label_source(roles)}. True or 1 is read as a target in a column named "
            "'label' or 'is_target', and as a decoy in any other. Rename the column or correct it.",
        )


def _draw(matches: pl.LazyFrame, runs: pl.DataFrame, share: float) -> pl.DataFrame:
    rows = matches.select(
        "scan_key", "run_key", pl.col("is_decoy", "^score$", "^feature:.*$")
    ).collect()
    is_drawn = pl.Series(uniform(rows["scan_key"].to_numpy(), 0, "swapped") < share)
    return rows.filter(is_drawn & rows["run_key"].is_in(runs["run_key"].implode()))[:, 2:]


def _most_passing(columns: Sequence[np.ndarray], is_decoy: np.ndarray) -> int:
    """How many targets the best feature passes, in either direction."""
    most = 4  # as many can pass by chance
    for values in columns:
        targets, decoys = (np.sort(values[np.isfinite(values) & f]) for f in (~is_decoy, is_decoy))
        for ranked in ((targets, decoys), (-targets[::-1], -decoys[::-1])):
            most = max(most, fdr_cut(*ranked, _TOP_FDR).n_targets)
    return most
