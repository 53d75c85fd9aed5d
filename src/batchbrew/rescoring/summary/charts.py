"""The numbers behind the report. Their size does not grow with the cohort."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from batchbrew.rescoring.levels.competition import best_of, compete
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.pep_checks import pep_checks
from batchbrew.rescoring.summary.tally import THRESHOLDS, Tally
from batchbrew.rescoring.training.model import Model
from batchbrew.stats.qvalues import accepted_at

_MOST_RUNS, _MOST_BARS = 200, 100


def accepted_by(sample: pl.DataFrame, scores: np.ndarray) -> dict[str, list[int]]:
    """What a score accepts among the sampled matches, at each level below proteins."""
    names = ("peptidoform_key", "peptide_key", "tie", "is_decoy")
    rows = compete(sample.select(*names, pl.col("^spectrum$"), score=scores))
    accepted = {}
    for level, key in {"psms": None, "peptidoforms": names[0], "peptides": names[1]}.items():
        if key:
            rows = best_of(rows, [key])
        scores, is_decoy = rows["score"].to_numpy(), rows["is_decoy"].to_numpy()
        targets, decoys = np.sort(scores[~is_decoy]), np.sort(scores[is_decoy])
        accepted[level] = accepted_at(targets, decoys, THRESHOLDS).tolist()
    return accepted


def chart_data(
    tallies: Mapping[str, Tally],
    psms: pl.DataFrame,
    runs: pl.DataFrame,
    model: Model | None,
    settings: Settings,
) -> dict[str, Any]:
    """`psms` is a sample of the table of that name."""
    psms = psms.sort("score", "is_decoy")
    scores, is_decoy = psms["score"].to_numpy(), psms["is_decoy"].to_numpy()
    ends = np.quantile(scores, [0.001, 0.999]) if len(scores) else (0, 0)
    edges = np.linspace(ends[0], ends[1], 61)
    shares = {
        name: np.diff(np.searchsorted(scores[rows], edges)) / max(len(scores), 1)
        for name, rows in {"targets": ~is_decoy, "decoys": is_decoy}.items()
    }
    size = pl.sum_horizontal(pl.exclude("feature")).abs()
    runs = runs.with_row_index("number", 1)
    spaced = runs.gather_every(-(-runs.height // _MOST_BARS))
    doubtful = runs.sort(pl.col("flag").is_null(), "accepted_share", "run").head(_MOST_RUNS)
    return {
        "qvalues": THRESHOLDS.tolist(),
        "accepted": {level: tally.curve for level, tally in tallies.items()},
        "accepted_in_groups": {
            level: tally.in_groups.curve for level, tally in tallies.items() if tally.in_groups
        },
        "scores": {
            name: np.column_stack([(edges[1:] + edges[:-1]) / 2, values]).tolist()
            for name, values in shares.items()
        },
        "pep_checks": pep_checks(psms, settings),
        "weights": model.weight_table().sort(-size).to_dicts() if model else [],
        "across_runs": spaced.select("number", "^accepted_(psms|peptides|proteins)$").to_dicts(),
        "runs": doubtful.sort("run").drop("n_decoys", "n_psms").to_dicts(),
    }
