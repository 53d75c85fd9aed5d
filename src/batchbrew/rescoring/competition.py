"""The best row per spectrum or key. Ties go by a hash that favours neither label nor position."""

import numpy as np
import polars as pl

from batchbrew.stats.hashing import combine, hash_text, seeded
from batchbrew.stats.segments import all_distinct


def with_spectra(matches: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, bool]:
    """Add `spectrum_key` and `tie`. Also say whether any spectrum has several matches."""
    masses = (matches["exp_mass"].to_numpy() + 0.0).view(np.uint64)
    spectra = combine(matches["scan_key"].to_numpy(), masses)
    identity = combine(spectra, matches["peptidoform_key"].to_numpy())
    has_rivals = not all_distinct(spectra)
    if has_rivals and not all_distinct(identity):
        twins = pl.Series(identity).is_duplicated().arg_true().to_numpy()
        for column in ("psm_id", "proteins"):
            identity[twins] = combine(identity[twins], hash_text(matches[column].gather(twins)))
    return with_ties(matches, identity, seed).with_columns(spectrum_key=spectra), has_rivals


def with_ties(matches: pl.DataFrame, identity: np.ndarray, seed: int) -> pl.DataFrame:
    # The label only flips the last bit: a fair coin between rows that are otherwise the same.
    ties = (seeded(identity, seed, "tie") >> 32).astype(np.uint32) ^ matches["is_decoy"].to_numpy()
    return matches.with_columns(tie=ties)


def merit(scores: np.ndarray, ties: np.ndarray) -> pl.Series:
    """One integer per row that orders by score, then by tie-break."""
    with np.errstate(over="ignore"):
        short = scores.astype(np.float32) + np.float32(0)
    if (short == scores).all():
        bits = short.view(np.int32)
        order = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    else:
        order = np.unique(scores, return_inverse=True)[1]
    return pl.Series("merit", (order.astype(np.int64) << 32) | ties)


def with_merit(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(merit(frame["score"].to_numpy(), frame["tie"].to_numpy()))


def best_rows(frame: pl.DataFrame, key: str, **totals: pl.Expr) -> pl.DataFrame:
    """For each key, the position `best` of its row of most `merit`, and any totals."""
    return (
        frame.lazy()
        .with_row_index("best")
        .group_by(key)
        .agg(pl.col("best").max_by("merit"), **totals)
        .sort("best")
        .collect()
        .rechunk()
    )


def compete(matches: pl.DataFrame) -> pl.DataFrame:
    return matches[best_rows(with_merit(matches), "spectrum_key")["best"]]


def leading_peptides(matches: pl.DataFrame, scores: np.ndarray) -> np.ndarray:
    """For each match, the key of the peptide that its spectrum's best match has."""
    return (
        matches.lazy()
        .with_columns(merit(scores, matches["tie"].to_numpy()))
        .select(pl.col("peptide_key").max_by("merit").over("spectrum_key"))
        .collect()
        .to_series()
        .to_numpy()
    )


def with_distinct_ids(matches: pl.DataFrame) -> pl.DataFrame:
    """Where one scan is several spectra, add the precursor mass to their `spectrum_id`."""
    if all_distinct(matches["scan_key"].to_numpy()):
        return matches
    mass, scan = pl.col("exp_mass"), pl.col("spectrum_id")
    is_shared = mass.min().over("scan_key") != mass.max().over("scan_key")
    return matches.with_columns(
        spectrum_id=pl.when(is_shared).then(pl.format("{}@{}", scan, mass)).otherwise(scan)
    )
