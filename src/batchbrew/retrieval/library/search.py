"""Search a study against a spectral library, in partitions by precursor m/z."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.tasks import busy_buckets
from batchbrew.errors import counted, require
from batchbrew.formats.extras import needs_extra
from batchbrew.retrieval.library.fdr import (
    EVIDENCE,
    FEWEST_MOLECULES,
    FEWEST_WRONG_MATCHES,
    Errors,
    estimate_errors,
    with_qvalues,
)
from batchbrew.retrieval.library.ranking import DESCRIPTION, Role, best_matches
from batchbrew.retrieval.library.similarity import Tolerance
from batchbrew.stats.hashing import combine, hash_text, seeded

_NAME = "Searching the library"
_MOST_PROBES = 2_000
_PEAK_BYTES, _ROW_BYTES = 32, 800
_HIT = (
    *("run", "spectrum_id", "similarity", "n_matched_peaks", "qvalue", "pvalue", "library_id"),
    *(*DESCRIPTION, "mass_error_ppm", "matched_mzs"),
)


def search_library(
    study: Dataset,
    library: Dataset,
    standards: Dataset | None,
    ppm: float,
    fragment_ppm: float,
    seed: int,
) -> tuple[Dataset, dict[str, Any]]:
    """The best hit of each spectrum that has one, and a summary.

    A hit's `pvalue` and the summary's `wrong_share` are what `stats.molecule_fdr` takes.
    `matched_mzs` are the query's peaks after those within 0.05 of each other were merged.
    """
    require(find_spec("ms_entropy"), f"Searching a library {needs_extra('molecules')}")
    tolerance, entries = Tolerance(ppm, fragment_ppm), library.map(_uniform, role=Role.ENTRY)
    spectra = entries + study.map(_uniform, role=Role.STUDY)
    if standards is not None:
        spectra += standards.map(_uniform, role=Role.STANDARD)
    survey = spectra.map(_surveyed).collect(_NAME)
    listed = survey.filter(role=Role.ENTRY, has_peaks=True)
    probes = _probes(listed, seed)
    spectra += entries.map(_as_probes, keys=probes)

    size = int(survey["bytes"].sum())
    starts = _range_starts(survey, busy_buckets(study.engine, size))
    placed = spectra.map(_placed, starts=starts, ppm=ppm)
    ranges = placed.by_number(_NAME, _range_of, len(starts) + 1)
    matches = ranges.map(best_matches, tolerance=tolerance).checkpoint(_NAME)

    evidence = matches.select(*EVIDENCE).collect(_NAME)
    n_searched = {role: survey.filter(role=role, has_peaks=True).height for role in Role}
    errors = estimate_errors(evidence, n_searched | {Role.PROBE: len(probes)})
    n_hits, n_molecules = evidence.filter(role=Role.STUDY).height, listed["molecule"].n_unique()
    summary = {
        "n_library_spectra": listed.height,
        "n_library_molecules": n_molecules,
        "n_hits": n_hits,
        "wrong_share": errors.wrong_share,
        "null_molecules": errors.null,
        "notes": _notes(errors, n_hits, n_molecules),
    }
    return matches.map(_hits, by_rating=errors.by_rating), summary


def _uniform(rows: pl.LazyFrame, role: Role) -> pl.LazyFrame:
    described = ["adduct"] if role == Role.STUDY else DESCRIPTION
    sign = pl.when("is_negative").then(-1.0).otherwise(1.0)
    spectra = rows.filter(pl.col("precursor_mz").is_finite(), pl.col("precursor_mz") > 0).select(
        pl.col("run", "spectrum_id", *described).cast(pl.String),
        *(pl.lit(None, pl.String).alias(name) for name in DESCRIPTION if name not in described),
        pl.col("mzs", "intensities").cast(pl.List(pl.Float32)).fill_null([]),
        signed_mz=sign * pl.col("precursor_mz").cast(pl.Float64),
        role=pl.lit(role.value, pl.UInt8),
    )
    return spectra.with_columns(
        key=pl.struct("run", "spectrum_id").map_batches(_keys, pl.UInt64, is_elementwise=True),
        molecule=pl.col("truth").map_batches(_hashes, pl.UInt64, is_elementwise=True),
    ).select(pl.col(*DESCRIPTION), pl.exclude(DESCRIPTION))


def _hashes(text: pl.Series) -> pl.Series:
    return pl.Series(hash_text(text))


def _keys(names: pl.Series) -> pl.Series:
    return pl.Series(combine(*map(hash_text, names.struct.unnest())))


def _surveyed(spectra: pl.LazyFrame) -> pl.LazyFrame:
    n_peaks = pl.col("mzs").list.len().cast(pl.Int64)
    return spectra.select(
        *("role", "key", "molecule", "signed_mz"),
        has_peaks=n_peaks > 0,
        bytes=n_peaks * _PEAK_BYTES + _ROW_BYTES,
    )


def _probes(entries: pl.DataFrame, seed: int) -> pl.Series:
    """The key of one spectrum each, for a sample of the library's molecules."""
    draws = {name: seeded(entries[name].to_numpy(), seed, "probes") for name in ("molecule", "key")}
    chosen = entries.select("key", molecule=draws["molecule"], draw=draws["key"]).group_by(
        "molecule"
    )
    return chosen.agg(pl.col("key").min_by("draw")).sort("molecule")["key"].head(_MOST_PROBES)


def _as_probes(entries: pl.LazyFrame, keys: pl.Series) -> pl.LazyFrame:
    chosen = entries.filter(pl.col("key").is_in(keys.implode()))
    return chosen.with_columns(role=pl.lit(Role.PROBE.value, pl.UInt8))


def _range_starts(survey: pl.DataFrame, n_ranges: int) -> np.ndarray:
    """Where to cut the precursors into ranges of equal bytes."""
    rising = survey.select("signed_mz", "bytes").sort("signed_mz")
    cuts = np.arange(1, n_ranges) * int(rising["bytes"].sum()) // n_ranges
    rows = np.searchsorted(rising["bytes"].cum_sum().to_numpy(), cuts)
    return np.unique(rising["signed_mz"].to_numpy()[rows])


def _placed(spectra: pl.LazyFrame, starts: np.ndarray, ppm: float) -> pl.DataFrame:
    """An entry near a cut goes to both sides, so that each query has its whole window."""
    rows = spectra.collect()
    mzs = rows["signed_mz"].to_numpy()
    reach = 2 * np.abs(mzs) * ppm / 1e6 * (rows["role"] == Role.ENTRY).to_numpy()
    first, last = (np.searchsorted(starts, edge, "right") for edge in (mzs - reach, mzs + reach))
    ranges = pl.int_ranges(pl.Series(first), pl.Series(last + 1), eager=True)
    return rows.with_columns(range=ranges).explode("range", empty_as_null=False)


def _range_of(rows: pl.DataFrame) -> np.ndarray:
    return rows["range"].to_numpy()


def _hits(matches: pl.LazyFrame, by_rating: pl.DataFrame) -> pl.LazyFrame:
    return with_qvalues(matches.filter(role=Role.STUDY), by_rating).select(_HIT)


def _notes(errors: Errors, n_hits: int, n_molecules: int) -> list[str]:
    notes = []
    if n_molecules < FEWEST_MOLECULES:
        notes.append(
            f"The library has spectra of only {counted(n_molecules, 'molecule')}, too few to "
            "estimate the error of its hits well. Their q-values err high. Add a larger `library`."
        )
    elif n_hits and sum(errors.null.values()) < FEWEST_WRONG_MATCHES:
        notes.append(
            "Few of the library's molecules share a precursor and a peak, so it shows little of "
            "how wrong hits look. The q-values err high if the study has poor hits, and cannot "
            "allow for isomers that the library lacks if it has none. Add a larger `library`, or "
            "give `standards`."
        )
    if not n_hits:
        notes.append(
            "No spectrum shares a precursor and a fragment with one in the library. Check that "
            "both have the same polarity, and that `ppm` and `fragment_ppm` suit the instruments."
        )
    return notes
