"""The best match of each spectrum. Ties go by a hash that favours neither label nor position."""

import numpy as np
import polars as pl

from batchbrew.stats.grouping import Grouping, best_rows
from batchbrew.stats.hashing import combine, hash_text, seeded
from batchbrew.stats.segments import all_distinct


def spectrum_keys(matches: pl.DataFrame) -> np.ndarray:
    masses = np.zeros(1, np.uint64)
    if "exp_mass" in matches:
        masses = (matches["exp_mass"].fill_null(0).to_numpy() + 0.0).view(np.uint64)
    return combine(matches["scan_key"].to_numpy(), masses)


def with_spectra(matches: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Add `spectrum_key` and `tie` and, if any spectrum has several matches, `spectrum`."""
    spectra = spectrum_keys(matches)
    identity = combine(spectra, matches["peptidoform_key"].to_numpy())
    matches = matches.with_columns(spectrum_key=spectra)
    if (spectra[1:] == spectra[:-1]).any() or not all_distinct(spectra):
        matches = with_spectrum_numbers(matches)
        ordered = np.sort(identity)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            twins = pl.Series(identity).is_in(pl.Series(repeated).implode()).arg_true().to_numpy()
            for column in ("psm_id", "proteins"):
                identity[twins] = combine(identity[twins], hash_text(matches[column].gather(twins)))
    return with_ties(matches, identity, seed)


def with_spectrum_numbers(matches: pl.DataFrame) -> pl.DataFrame:
    return matches.with_columns(spectrum=Grouping.of(matches["spectrum_key"].to_numpy()).numbers)


def spectrum_numbers(matches: pl.DataFrame) -> np.ndarray | None:
    """None if every match is alone in its spectrum."""
    return matches["spectrum"].to_numpy() if "spectrum" in matches else None


def with_ties(matches: pl.DataFrame, identity: np.ndarray, seed: int) -> pl.DataFrame:
    # The label only flips the last bit: a fair coin between rows that are otherwise the same.
    ties = (seeded(identity, seed, "tie") >> 32).astype(np.uint32) ^ matches["is_decoy"].to_numpy()
    return matches.with_columns(tie=ties)


def best_matches(matches: pl.DataFrame, groups: np.ndarray) -> np.ndarray:
    """The row of each group's best match."""
    return best_rows(groups, matches["score"].to_numpy(), matches["tie"].to_numpy())


def compete(matches: pl.DataFrame) -> pl.DataFrame:
    spectra = spectrum_numbers(matches)
    return matches if spectra is None else matches[np.sort(best_matches(matches, spectra))]


def leading_peptides(matches: pl.DataFrame, scores: np.ndarray) -> np.ndarray:
    """For each match, the key of the peptide that its spectrum's best match has."""
    peptides, spectra = matches["peptide_key"].to_numpy(), spectrum_numbers(matches)
    if spectra is None:
        return peptides
    return peptides[best_rows(spectra, scores, matches["tie"].to_numpy())][spectra]


def with_distinct_ids(matches: pl.DataFrame) -> pl.DataFrame:
    """Where one scan is several spectra, add the precursor mass to their `spectrum_id`."""
    if "exp_mass" not in matches or all_distinct(matches["scan_key"].to_numpy()):
        return matches
    mass, scan = pl.col("exp_mass").fill_null(0), pl.col("spectrum_id")
    is_shared = mass.min().over("scan_key") != mass.max().over("scan_key")
    return matches.with_columns(
        spectrum_id=pl.when(is_shared).then(pl.format("{}@{}", scan, mass)).otherwise(scan)
    )
