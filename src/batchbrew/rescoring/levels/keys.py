"""The columns by which the best matches are rolled up."""

import polars as pl

from batchbrew.rescoring.levels import competition
from batchbrew.rescoring.levels.decoy_tags import untagged, with_decoy_proteins
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.entrapment import is_entrapment
from batchbrew.stats.hashing import combine, hash_repetitive_text


def with_level_keys(rows: pl.LazyFrame, settings: Settings) -> pl.DataFrame:
    """Ties are redrawn from stored columns alone, so that extending a cohort can repeat them."""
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
