"""The library's best molecules for each spectrum of a partition."""

from enum import IntEnum

import numpy as np
import polars as pl

from batchbrew.retrieval.library.similarity import Spectra, Tolerance, matched_mzs, similar_pairs
from batchbrew.retrieval.spectra.adducts import parse_adduct
from batchbrew.stats.segments import segment_lengths, segment_starts

DESCRIPTION = ("truth", "name", "smiles", "inchikey", "formula", "adduct")
_PLACES = 3
_PAIR = np.dtype([("query", "i8"), ("entry", "i8"), ("similarity", "f8"), ("n_matched", "i8")])
_OTHER_ADDUCT = 1.5  # Da. One proton is only notation: choline's [M]+ is often called [M+H]+


class Role(IntEnum):
    ENTRY = 0
    STUDY = 1
    STANDARD = 2
    """A known spectrum, searched with its own molecule hidden, so that its hit is wrong."""
    PROBE = 3
    """A copy of a library entry, searched like a standard."""


def best_matches(rows: pl.LazyFrame, tolerance: Tolerance) -> pl.DataFrame:
    """One row for each query that has a hit, with the similarities of the next two molecules."""
    table = _within_reach(rows.collect().sort("signed_mz", "key", "role"), tolerance)
    spectra = Spectra.of(table, tolerance)
    pairs = _leading_pairs(table, spectra, tolerance)
    starts = segment_starts(pairs["query"])
    lengths = segment_lengths(starts, len(pairs))
    first, second, third = (np.zeros(len(starts), _PAIR) for _ in range(_PLACES))
    for place, ranked in enumerate((first, second, third)):
        ranked[lengths > place] = pairs[starts[lengths > place] + place]
    table = table.drop("mzs", "intensities")
    queries, entries = table[first["query"]], table[first["entry"]]
    return queries.select(
        "role",
        "run",
        "spectrum_id",
        *entries.select(*DESCRIPTION, "molecule", library_id="spectrum_id"),
        similarity=pl.Series(first["similarity"]),
        n_matched_peaks=pl.Series(first["n_matched"]),
        second_similarity=pl.Series(second["similarity"]),
        second_n_matched_peaks=pl.Series(second["n_matched"]),
        third_similarity=pl.Series(third["similarity"]),
        own_molecule="molecule",
        mass_error_ppm=(queries["signed_mz"] / entries["signed_mz"] - 1) * 1e6,
        matched_mzs=matched_mzs(spectra, first["query"], first["entry"], tolerance),
    )


def _within_reach(table: pl.DataFrame, tolerance: Tolerance) -> pl.DataFrame:
    """Without the entries in no query's window, and the queries with none in theirs."""
    is_entry, mzs = (table["role"] == Role.ENTRY).to_numpy(), table["signed_mz"].to_numpy()
    (lowest, highest), listed = tolerance.window(mzs[~is_entry]), mzs[is_entry]
    kept = np.empty(len(mzs), bool)
    kept[is_entry] = np.searchsorted(lowest, listed, "right") > np.searchsorted(highest, listed)
    kept[~is_entry] = np.searchsorted(listed, highest, "right") > np.searchsorted(listed, lowest)
    return table.filter(kept)


def _leading_pairs(table: pl.DataFrame, spectra: Spectra, tolerance: Tolerance) -> np.ndarray:
    roles, molecules = table["role"].to_numpy(), table["molecule"].to_numpy()
    ions, found = _adduct_codes(table), [np.zeros(0, _PAIR)]
    sides = np.flatnonzero(roles != Role.ENTRY), np.flatnonzero(roles == Role.ENTRY)
    for query, entry, similarity, n_matched in similar_pairs(spectra, *sides, tolerance):
        is_hidden = (roles[query] != Role.STUDY) & (molecules[query] == molecules[entry])
        is_other_ion = np.abs(ions[query] - ions[entry]) > _OTHER_ADDUCT
        pairs = np.empty(len(query), _PAIR)
        for name, values in zip(
            pairs.dtype.names or (), (query, entry, similarity, n_matched), strict=True
        ):
            pairs[name] = values
        found.append(_leaders(pairs.compress(~(is_hidden | is_other_ion)), molecules))
    return _leaders(np.concatenate(found), molecules)


def _adduct_codes(table: pl.DataFrame) -> np.ndarray:
    """Each adduct as a number, far apart for different ions. NaN, if unknown, matches any."""

    def number(text: str) -> float:
        adduct = parse_adduct(text)
        return adduct.added + 1e4 * adduct.copies + 1e6 * abs(adduct.charge) if adduct else np.nan

    numbers = {text: number(text) for text in table["adduct"].drop_nulls().unique()}
    ions = table["adduct"].replace_strict(numbers, default=np.nan, return_dtype=pl.Float64)
    return ions.to_numpy()


def _leaders(pairs: np.ndarray, molecules: np.ndarray) -> np.ndarray:
    """Each query's best entry of each of its best molecules, in order. Ties go to the first."""
    queries, similarities, named = pairs["query"], pairs["similarity"], molecules[pairs["entry"]]
    rows, chosen = np.argsort(queries, kind="stable"), []
    for _ in range(_PLACES):
        starts, values = segment_starts(queries[rows]), similarities[rows]
        lengths = segment_lengths(starts, len(rows))
        tops = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), lengths))
        chosen.append(rows[tops[np.searchsorted(tops, starts)]])
        rows = rows[named[rows] != np.repeat(named[chosen[-1]], lengths)]
    rows = np.concatenate(chosen)
    return pairs.take(rows[np.argsort(queries[rows], kind="stable")])
