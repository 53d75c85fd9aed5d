"""The stage that scores a partition, lets its matches compete, and starts the rollups."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from batchbrew.engine.store import Piece, Scattered, Store, read_all
from batchbrew.formats.psms import split_features
from batchbrew.rescoring.levels.competition import (
    compete,
    with_distinct_ids,
    with_spectra,
    with_ties,
)
from batchbrew.rescoring.levels.decoy_tags import untagged, with_decoy_proteins
from batchbrew.rescoring.levels.level import PEPTIDOFORMS, PROTEIN_KEYS, Level, new_places
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.entrapment import is_entrapment
from batchbrew.rescoring.training.model import Model, is_training_decoy
from batchbrew.stats.hashing import combine, hash_repetitive_text, hash_text


@dataclass
class Scored:
    winners: Piece
    sent: list[Scattered]
    """One for each level."""


def score_partition(
    pieces: Sequence[Piece],
    store: Store,
    model: Model | None,
    settings: Settings,
    levels: Sequence[Level],
    n_buckets: int,
) -> Scored:
    matches, features = split_features(read_all(pieces))
    matches = with_spectra(matches, settings.seed)
    if model is not None:
        matches = matches.with_columns(score=model.score(matches, features))
    elif settings.lower_is_better:
        matches = matches.with_columns(-pl.col("score"))
    del features
    store.forget(pieces)
    if not settings.multi_rank:
        matches = compete(matches)
    if model is not None and model.reset:
        matches = matches.filter(~is_training_decoy(matches, settings.seed))
    matches = with_distinct_ids(matches).drop(
        "scan_key", "exp_mass", "spectrum_key", "spectrum", strict=False
    )
    return start_rollups(matches, store, settings, levels, n_buckets)


def start_rollups(
    matches: pl.DataFrame, store: Store, settings: Settings, levels: Sequence[Level], n_buckets: int
) -> Scored:
    """Ties here use only what the result holds, so that stored winners can join a larger cohort."""
    identity = combine(matches["run_key"].to_numpy(), matches["peptidoform_key"].to_numpy())
    if "group" in matches.columns:
        matches = matches.with_columns(group_key=hash_repetitive_text(matches["group"]))
        identity = combine(identity, matches["group_key"].to_numpy())
    matches = with_ties(matches, identity, settings.seed)
    if settings.entrapment:
        matches = matches.with_columns(is_entrapment(matches["proteins"], settings))
    if PROTEIN_KEYS in levels:
        # With the tag removed a target and its decoy share a key, so the better one stays.
        proteins = untagged(with_decoy_proteins(matches, "is_decoy"), settings.decoy_pattern)
        matches = matches.with_columns(protein=proteins, protein_key=hash_text(proteins))
    sent, matches = [], matches.with_columns(only_decoys="is_decoy")
    for level in levels:
        if level == PROTEIN_KEYS:
            named = (matches["protein"] != "").arg_true()
            scattered, places = level.send(matches[named], store, n_buckets)
            places = places.gather(new_places(named.to_numpy(), matches.height))
        else:
            scattered, places = level.send(matches, store, n_buckets)
        sent.append(scattered)
        matches = matches.with_columns(places.alias(level.places))
    spent = ("peptidoform_key", PEPTIDOFORMS.places, "only_decoys", "protein", "protein_key")
    return Scored(store.put(matches.drop(spent, strict=False)), sent)
