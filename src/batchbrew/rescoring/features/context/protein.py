"""Whether the other peptides of a protein are seen in the same run.

A target protein, its decoy and its entrapment twin share one pool of evidence. With a pool each,
only wrong targets could gain, and the error would be far above what is reported.
"""

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import collect
from batchbrew.formats.psms.canonical import feature_column
from batchbrew.formats.psms.proteins import DECOY_TAG
from batchbrew.rescoring.features.context.fitting import Unfit
from batchbrew.rescoring.levels.confidence import with_qvalues
from batchbrew.rescoring.levels.decoy_tags import infer_decoy_pattern, untagged
from batchbrew.rescoring.levels.level import Level, roll_up
from batchbrew.rescoring.levels.protein_graph import accessions_of
from batchbrew.rescoring.settings import Settings
from batchbrew.stats.grouping import Grouping
from batchbrew.stats.hashing import combine, hash_letters, hash_text, joint_key
from batchbrew.stats.segments import segment_starts

FEATURES = ("context_protein", "context_protein_seen", "context_protein_share")
KEY = ("run_key", "peptide_key")
_NAME = "Protein context"
_PEPTIDES = Level("run peptides", "peptides", KEY[::-1], ("peptide",), ("proteins",), totals={})
_ENTRAPMENT_TAG = r"(?i)^#*entrap(?:ment)?[_#:|-]+|[_:-](?:entrap(?:ment)?|p_target)\b"
_MOST_POOLS = 8
_SUPPORTING_FDR = 0.05
_WHOLE = 1024  # weights are integers, whose sums do not depend on the order
_SAMPLE_ROWS = 20_000
col = pl.col


def protein_evidence(winners: Dataset, settings: Settings) -> Dataset:
    """One row per run and peptide, with its best match's score and `FEATURES`. Raises `Unfit`."""
    peptides = roll_up(winners, _PEPTIDES)
    is_drawn = col("peptide_key") % 2**32 < _SAMPLE_ROWS / max(peptides.rows, 1) * 2**32
    lists = (
        peptides.map(_drawn, is_drawn=is_drawn, columns=("proteins",))
        .collect(_NAME)
        .sort("proteins")
    )
    tag = settings.decoy_pattern or infer_decoy_pattern(
        *(lists.filter(is_decoy=flag)["proteins"] for flag in (True, False))
    )
    tags = [tag or DECOY_TAG, _ENTRAPMENT_TAG, settings.entrapment, tag or DECOY_TAG]
    evidence = (
        with_qvalues(peptides, within="run_key")
        .map(_in_pools, tags=tags)
        .by_key(_NAME, "pool", "run_key")
        .map(_from_others)
        .by_key(_NAME, "peptide_key", "run_key")
        .map(_from_best_pool)
        .checkpoint(_NAME)
    )
    drawn = evidence.map(_drawn, is_drawn=is_drawn, columns=("score", "has_neighbour"))
    _require_pairs(drawn.collect(_NAME))
    return evidence


def _drawn(rows: pl.LazyFrame, is_drawn: pl.Expr, columns: tuple[str, ...]) -> pl.LazyFrame:
    return rows.filter(is_drawn).select("is_decoy", *columns)


def _in_pools(peptides: pl.LazyFrame, tags: list[str | None]) -> pl.DataFrame:
    """One row per peptide and pool."""
    rows = peptides.with_columns(listed=col("proteins").hash()).collect(engine="in-memory")
    linked = _pools(rows["listed", "proteins"].filter(col("listed").is_first_distinct()), tags)
    # About 1 - PEP: the local error is a few times the q-value.
    weight = pl.when(col("qvalue") <= _SUPPORTING_FDR).then(1 - 10 * col("qvalue")).otherwise(0)
    pooled = (
        rows.with_columns(composition=hash_letters(rows["peptide"]))
        .lazy()
        .join(linked.lazy(), "listed", "left")
        .select(
            *KEY,
            "is_decoy",
            "score",
            "composition",
            "pool",
            weight=(weight * _WHOLE).cast(pl.Int64),
        )
        .with_columns(pl.coalesce("pool", "peptide_key"))
    )
    return pooled.collect(engine="in-memory")


def _pools(lists: pl.DataFrame, tags: list[str | None]) -> pl.DataFrame:
    """One row per protein list and pool. A long list keeps a few, chosen by hash."""
    lists = lists.filter(col("proteins") != "")
    names, sizes, numbers = accessions_of(lists["proteins"])
    for tag in tags:
        names = untagged(names, tag)
    keys, ranks = np.unique(hash_text(names), return_inverse=True)
    links = np.sort(np.repeat(np.arange(lists.height), sizes) << 32 | ranks[numbers])
    links = links[segment_starts(links)]
    rows = links >> 32
    is_kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < _MOST_POOLS
    return lists[["listed"]][rows[is_kept]].with_columns(pool=keys[links[is_kept] & 0xFFFFFFFF])


def _from_others(pooled: pl.LazyFrame) -> pl.DataFrame:
    """The support from a pool's other peptides, except those of the same composition.

    One of those may be the peptide's own decoy.
    """
    rows = pooled.collect(engine="in-memory").rechunk()
    pool = combine(rows["run_key"].to_numpy(), rows["pool"].to_numpy())
    alike = combine(pool, rows["composition"].to_numpy())
    pools, own = Grouping.of(pool).numbers, Grouping.of(alike).numbers

    def of_others(terms: np.ndarray | None) -> np.ndarray:
        return np.bincount(pools, terms)[pools] - np.bincount(own, terms)[own]

    return rows.with_columns(
        support=of_others(rows["weight"].to_numpy()) / _WHOLE,
        n_others=of_others(None),
        has_neighbour=of_others(~rows["is_decoy"].to_numpy()) > 0,
    )


def _from_best_pool(pooled: pl.LazyFrame) -> pl.DataFrame:
    rows = pooled.collect(engine="in-memory")
    support = col("support")
    features = (support + 0.1).log(), support.clip(0, 1), col("share")
    best = (
        rows.lazy()
        .with_columns(share=support / (col("n_others") + 1))
        .group_by(joint_key(*KEY))
        .agg(col(*KEY, "is_decoy", "score").first(), col("support", "share", "has_neighbour").max())
        .select(
            *KEY,
            "is_decoy",
            "score",
            "has_neighbour",
            *(
                f.cast(pl.Float32).alias(feature_column(n))
                for n, f in zip(FEATURES, features, strict=True)
            ),
        )
    )
    return collect(best, rows.height)


def _require_pairs(peptides: pl.DataFrame) -> None:
    """Poor decoys must share their pool with a target as often as poor targets do."""
    poor = peptides.filter(col("score") <= col("score").filter("is_decoy").median())
    decoys, targets = (poor.filter(is_decoy=flag)["has_neighbour"] for flag in (True, False))
    found, expected = int(decoys.sum()), len(decoys) * int(targets.sum()) / max(len(targets), 1)
    if expected < 5:
        raise Unfit("hardly any protein has several peptides")
    if found < max(0.6 * expected, 0.8 * expected - 3 * expected**0.5):
        raise Unfit("the decoy proteins cannot be paired with their targets by name")
