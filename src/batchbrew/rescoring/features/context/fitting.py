"""What the kinds of context share: folds by composition, a clock, and robust curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np
import polars as pl

from batchbrew.stats.hashing import hash_letters, mix

N_FOLDS = 10
_MAD_TO_SD = 1.4826
_SCANS = {
    "scan number": ("spectrum_id", r"^(?:.*\b(?:scan|index|frame)=)?(\d+)(?:\s.*)?$"),
    "scan in the identifier": ("psm_id", r"[-.](\d+)(?:-[A-Z_\[(]|\.\d+\.\d)"),
}
CLOCKS = ("retention time", *_SCANS)


class Unfit(Exception):
    """Why a run has no context of some kind."""


class Context(Protocol):
    """Evidence that a run's confident matches hold about all of its matches.

    It must treat a wrong target and a decoy alike. So it may not see labels beyond the choice of
    confident matches, nor let a peptide, or another of its composition, vouch for itself.
    """

    name: ClassVar[str]
    features: ClassVar[tuple[str, ...]]

    @classmethod
    def fit(cls, confident: pl.DataFrame, decoys: pl.DataFrame) -> Self:
        """From the best match of each confident and each decoy peptidoform. Raises `Unfit`."""

    def columns(self, matches: pl.DataFrame) -> tuple[np.ndarray, ...]:
        """One for each of `features`."""

    def described(self) -> dict[str, float]:
        """Columns for the table of runs."""


def with_composition(matches: pl.DataFrame) -> pl.DataFrame:
    """Add `fold`, which is the same for peptides of the same residues in any order."""
    return matches.with_columns(
        fold=(mix(hash_letters(matches["peptide"])) % N_FOLDS).astype(np.uint8)
    )


def composition_folds(matches: pl.DataFrame) -> np.ndarray:
    return matches["fold"].to_numpy()


def clock_of(matches: pl.DataFrame, clock: str) -> np.ndarray:
    """NaN where a match has none."""
    if clock not in _SCANS:
        times = matches.get_column("retention_time", default=None)
        return np.full(matches.height, np.nan) if times is None else times.to_numpy().astype(float)
    column, pattern = _SCANS[clock]
    scans = matches[column].cast(pl.Float64, strict=False)
    if len(rest := scans.is_null().arg_true()):
        found = matches[column].gather(rest).str.extract(pattern)
        scans = scans.scatter(rest, found.cast(pl.Float64))
    return scans.to_numpy()


def clocks(matches: pl.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    """The measures of time that nearly all matches have, and that are not constant."""
    for clock in CLOCKS:
        times = clock_of(matches, clock)
        if np.isfinite(times).mean() > 0.9 and spread(times[np.isfinite(times)]) > 0:
            yield clock, times


def spread(values: np.ndarray) -> float:
    """A standard deviation that outliers do not sway, from the median absolute deviation."""
    return _MAD_TO_SD * float(np.median(np.abs(values - np.median(values))))


def surprise(z: np.ndarray) -> np.ndarray:
    """Minus the log-density of a Student t, which forgives the odd outlier."""
    return np.log(1 + z * z / 4)


@dataclass(frozen=True)
class Curve:
    """The median and the spread of y along x, from bins of equal count."""

    x: np.ndarray
    median: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, n_bins: int) -> "Curve":
        bins = np.array_split(np.argsort(x, kind="stable"), max(n_bins, 1))
        knots, medians = (np.array([np.median(v[rows]) for rows in bins]) for v in (x, y))
        residuals = y - np.interp(x, knots, medians)
        usual = max(spread(residuals), 1e-12)
        own = np.array([_MAD_TO_SD * np.median(np.abs(residuals[rows])) for rows in bins])
        return cls(knots, medians, np.sqrt((own**2 + usual**2) / 2))

    def z(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (y - np.interp(x, self.x, self.median)) / np.interp(x, self.x, self.spread)
