"""The best match of each spectrum. Ties go by a hash that favours neither label nor position."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from batchbrew.engine.store import collect
from batchbrew.stats.hashing import combine, hash_text, joint_key, seeded
from batchbrew.stats.segments import all_distinct

_BITS = pl.col("score").cast(pl.Float64).reinterpret(dtype=pl.Int64)
SCORE_ORDER = pl.when(_BITS < 0).then(-(_BITS & (2**63 - 1))).otherwise(_BITS)
"""An integer that rises with the score."""
MERIT = SCORE_ORDER.cast(pl.Int128) * 2**32 + pl.col("tie")
"""The score and then the tie, as one number."""


def best_of(rows: pl.DataFrame, key: Sequence[str], **totals: pl.Expr) -> pl.DataFrame:
    """The row of the highest merit for each key, with totals over the key's rows."""
    first, *others = (rows[name].dtype for name in key)
    are_numbers = all(dtype.is_integer() or dtype == pl.Boolean for dtype in others)
    is_joint = others and are_numbers and first == pl.UInt64
    best = (
        rows.lazy()
        .with_row_index("best")
        .with_columns(merit=MERIT)
        .group_by(joint_key(*key) if is_joint else key)
        .agg(pl.col("best").max_by("merit"), **totals)
        .select("best", *totals)
    )
    chosen = collect(best, rows.height).sort("best")  # rows are fetched fastest in their own order
    return rows.drop(totals, strict=False)[chosen["best"]].hstack(chosen.drop("best").get_columns())


def first_of(rows: pl.DataFrame, among: pl.Expr, key: pl.Expr, count: str) -> pl.DataFrame:
    """One row for each key among some of the rows, with their number in the column `count`."""
    firsts = (
        rows.lazy()
        .with_row_index("first")
        .filter(among)
        .group_by(key)
        .agg(pl.col("first").min(), pl.len().alias(count))
    )
    chosen = collect(firsts, rows.height)
    return rows[chosen["first"]].with_columns(chosen[count])


def compete(matches: pl.DataFrame) -> pl.DataFrame:
    return best_of(matches, ["spectrum"]) if "spectrum" in matches else matches


def spectrum_keys(matches: pl.DataFrame) -> np.ndarray:
    masses = np.zeros(1, np.uint64)
    if "exp_mass" in matches:
        masses = (matches["exp_mass"].fill_null(0).to_numpy() + 0.0).view(np.uint64)
    return combine(matches["scan_key"].to_numpy(), masses)


def with_spectra(matches: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Add `spectrum_key` and `tie` and, if any scan has several matches, `spectrum`."""
    spectra = spectrum_keys(matches)
    identity = combine(spectra, matches["peptidoform_key"].to_numpy())
    matches = matches.with_columns(spectrum_key=spectra)
    scans = matches["scan_key"].to_numpy()
    if (scans[1:] == scans[:-1]).any() or not all_distinct(scans):
        matches = with_spectrum_numbers(matches)
        if not all_distinct(identity):
            twins = pl.Series(identity).is_duplicated().arg_true().to_numpy()
            for column in ("psm_id", "proteins"):
                identity[twins] = combine(identity[twins], hash_text(matches[column].gather(twins)))
    return with_ties(matches, identity, seed)


def with_spectrum_numbers(matches: pl.DataFrame) -> pl.DataFrame:
    """Add `spectrum`, which numbers the spectra from 0, for NumPy to index by."""
    stretches = matches["spectrum_key"].rle().struct.unnest()
    numbers = stretches["value"].rank("dense").cast(pl.Int64) - 1
    return matches.with_columns(spectrum=np.repeat(numbers, stretches["len"]))


def spectrum_numbers(matches: pl.DataFrame) -> np.ndarray | None:
    """None if every match is alone in its scan."""
    return matches["spectrum"].to_numpy() if "spectrum" in matches else None


def with_ties(matches: pl.DataFrame, identity: np.ndarray, seed: int) -> pl.DataFrame:
    # The label only flips the last bit: a fair coin between rows that are otherwise the same.
    ties = (seeded(identity, seed, "tie") >> 32).astype(np.uint32) ^ matches["is_decoy"].to_numpy()
    return matches.with_columns(tie=ties)


def leading_peptides(matches: pl.DataFrame, scores: np.ndarray) -> np.ndarray:
    """For each match, the key of the peptide that its spectrum's best match has."""
    if "spectrum" not in matches:
        return matches["peptide_key"].to_numpy()
    scored = matches.select("peptide_key", "spectrum", "tie", score=scores)
    return (
        scored.select(pl.col("peptide_key").max_by(MERIT).over("spectrum")).to_series().to_numpy()
    )


def with_distinct_ids(matches: pl.DataFrame) -> pl.DataFrame:
    """Where one scan is several spectra, add the precursor mass to their `spectrum_id`."""
    may_share = "exp_mass" in matches and "spectrum" in matches
    if not may_share or all_distinct(matches["scan_key"].to_numpy()):
        return matches
    mass, scan = pl.col("exp_mass").fill_null(0), pl.col("spectrum_id")
    is_shared = mass.min().over("scan_key") != mass.max().over("scan_key")
    return matches.with_columns(
        spectrum_id=pl.when(is_shared).then(pl.format("{}@{}", scan, mass)).otherwise(scan)
    )
