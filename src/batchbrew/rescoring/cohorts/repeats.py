"""Refuse a new run that repeats a stored one, even from a converted or edited file."""

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.errors import InputError

_BEST = 20  # matches of each run to compare
_SHARED = 8  # of those, how many make it a copy


def refuse_repeats(stored: Dataset, new: Dataset, runs: pl.DataFrame, per_run: bool) -> None:
    """A copy has the same best matches, with the very same scores.

    With a model `per_run` a copy gets other scores, so the runs' numbers of matches are compared.
    """
    same = ["spectrum_id", "peptidoform", *(("n_matches", "n_decoys") if per_run else ("score",))]
    old, added = (
        _best(winners.map(_best).collect("Comparing runs").lazy()).join(runs.lazy(), on="run_key")
        for winners in (stored, new)
    )
    shared = added.join(old, on=same).group_by("run", "run_right").len()
    repeats = shared.filter(pl.col("len") >= _SHARED).sort("run", "run_right").collect()
    if repeats.height:
        run, original, _ = repeats.row(0)
        raise InputError(
            f"Run {run!r} repeats the matches of {original!r}, which is in the cohort. Leave its "
            "file out or, if that is a corrected version, rescore all files together."
        )


def _best(winners: pl.LazyFrame) -> pl.LazyFrame:
    score = pl.col("score")
    winners = winners.select("run_key", "spectrum_id", "peptidoform", "score")
    leading = winners.filter(score >= score.top_k(_BEST).min().over("run_key"))
    in_order = leading.sort("score", "spectrum_id", "peptidoform", descending=True)
    return in_order.group_by("run_key").head(_BEST)
