"""The steps from a partition of matches to its winners."""

import polars as pl

from batchbrew.formats.psms.canonical import split_features
from batchbrew.rescoring.levels import competition
from batchbrew.rescoring.levels.decoy_tags import untagged, with_decoy_proteins
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.entrapment import is_entrapment
from batchbrew.rescoring.training.model import Model, is_training_decoy
from batchbrew.stats.hashing import combine, hash_repetitive_text

_SPENT = ("scan_key", "exp_mass", "spectrum_key", "spectrum", "ppm", "isotope")


def score(rows: pl.LazyFrame, model: Model | None, settings: Settings) -> pl.DataFrame:
    """Without a model, the score is the input's own. Higher is better from here on."""
    matches, features = split_features(rows.collect(engine="in-memory"))
    matches = competition.with_spectra(matches, settings.seed)
    if model is not None:
        return matches.with_columns(score=model.score(matches, features))
    sign = -1 if settings.lower_is_better else 1
    return matches.with_columns(pl.col("score") * sign + 0.0)  # the sum has no minus zero


def compete(rows: pl.LazyFrame, settings: Settings) -> pl.DataFrame:
    matches = rows.collect(engine="in-memory")
    if not settings.multi_rank:
        matches = competition.compete(matches)
    if settings.peptide_fdr == "reset":
        matches = matches.filter(~is_training_decoy(matches, settings.seed))
    return competition.with_distinct_ids(matches).drop(_SPENT, strict=False)


def with_level_keys(rows: pl.LazyFrame, settings: Settings) -> pl.DataFrame:
    """Ties here use only what the result holds, so that stored winners can join a larger cohort."""
    winners = rows.collect(engine="in-memory")
    identity = combine(winners["run_key"].to_numpy(), winners["peptidoform_key"].to_numpy())
    if "group" in winners:
        winners = winners.with_columns(group_key=hash_repetitive_text(winners["group"]))
        identity = combine(identity, winners["group_key"].to_numpy())
    winners = competition.with_ties(winners, identity, settings.seed)
    if settings.entrapment:
        winners = winners.with_columns(is_entrapment(winners["proteins"], settings))
    if settings.protein_keys and settings.peptide_fdr != "reset":
        # With the tag removed a target and its decoy share a key, so the better one stays.
        names = winners.select(with_decoy_proteins("is_decoy")).to_series()
        winners = winners.with_columns(
            protein=untagged(names, settings.decoy_pattern).replace("", None)
        )
    return winners
