"""Spectra as points in the space of the conditioning variables, and clusters of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.conformal.settings import Settings
from batchbrew.formats.molecules.candidates import variable_column
from batchbrew.stats.grouping import count_below
from batchbrew.stats.hashing import uniform
from batchbrew.stats.segments import count_distinct

_MOST_GROUPS = 10
_MOST_CATEGORIES = 50
UNSEEN = "category not in the calibration"


@dataclass(frozen=True)
class Axis:
    """A number becomes its rank among the reference values. A category gets a dimension."""

    name: str
    reference: np.ndarray
    categories: tuple[str, ...] | None = None

    @classmethod
    def of(cls, name: str, spectra: pl.DataFrame, most_values: int | None = None) -> "Axis":
        values = spectra[variable_column(name)].alias("value")
        if values.dtype == pl.String:
            counts = (
                values.drop_nulls().value_counts().sort("count", "value", descending=[True, False])
            )
            return cls(name, np.zeros(0), tuple(counts["value"].head(_MOST_CATEGORIES)))
        numbers = values.cast(pl.Float64).to_numpy()
        reference = np.sort(numbers[np.isfinite(numbers)])
        if most_values and len(reference) > most_values:
            reference = reference[
                ((np.arange(most_values) + 0.5) * len(reference) / most_values).astype(int)
            ]
        return cls(name, reference)

    def coordinates(
        self, spectra: pl.DataFrame, within_ties: np.ndarray | None = None
    ) -> np.ndarray:
        values = spectra[variable_column(self.name)]
        if self.categories is not None:
            places = values.cast(pl.String).replace_strict(
                self.categories, range(len(self.categories)), default=-1
            )
            return (
                places.fill_null(-1).to_numpy()[:, None] == np.arange(len(self.categories))
            ).astype(float)
        return self.ranks(self.numbers(spectra), within_ties)[:, None]

    def numbers(self, spectra: pl.DataFrame) -> np.ndarray:
        """A missing value ranks lowest."""
        values = spectra[variable_column(self.name)].cast(pl.Float64).to_numpy()
        return np.fmax(values, -np.inf)

    def ranks(self, numbers: np.ndarray, within_ties: np.ndarray | None = None) -> np.ndarray:
        below = count_below(self.reference, numbers)
        ties = count_below(self.reference, np.nextafter(numbers, np.inf)) - below
        ranks = below + (0.5 if within_ties is None else within_ties) * ties
        return ranks / max(len(self.reference), 1)


def points(
    axes: Sequence[Axis], spectra: pl.DataFrame, jitter_seed: int | None = None
) -> np.ndarray:
    """With a seed, tied values are spread at random over their ranks."""
    if jitter_seed is None:
        return np.hstack([axis.coordinates(spectra) for axis in axes])
    keys = spectra["key"].to_numpy()
    draws = [uniform(keys, jitter_seed, f"jitter {axis.name}") for axis in axes]
    spread = [axis.coordinates(spectra, draw) for axis, draw in zip(axes, draws, strict=True)]
    return np.hstack([*spread, 1e-9 * draws[0][:, None]])  # equal categories must differ too


@dataclass(frozen=True)
class Groups:
    """Each spectrum belongs to its nearest centre."""

    axes: tuple[Axis, ...]
    centres: np.ndarray

    def assign(self, spectra: pl.DataFrame) -> np.ndarray:
        if len(self.axes) > 1 or self.axes[0].categories is not None:
            places = points(self.axes, spectra)
            return np.argmin(
                [((places - centre) ** 2).sum(axis=1) for centre in self.centres], axis=0
            )
        # With one numeric axis, groups are bins. Finding their edges spares ranking each value.
        (axis,), centres = self.axes, self.centres[:, 0]
        steps = np.sort([-np.inf, *axis.reference, *np.nextafter(axis.reference, np.inf)])
        firsts = np.searchsorted(axis.ranks(steps), (centres[1:] + centres[:-1]) / 2, "right")
        numbers, groups = axis.numbers(spectra), np.zeros(spectra.height, np.uint8)
        for edge in steps[firsts[firsts < len(steps)]]:
            groups += numbers >= edge
        return groups.astype(np.int64)


@dataclass(frozen=True)
class SeenValues:
    """The values of the conditioning variables in the calibration.

    No threshold holds for others.
    """

    categories: Mapping[str, pl.Series]
    """By column. A missing value is a category too."""
    always_given: tuple[str, ...]
    """The columns of numbers in which none was missing."""

    @classmethod
    def of(cls, calibration: pl.DataFrame, settings: Settings) -> "SeenValues":
        names = () if settings.method == "marginal" else settings.given_variables
        columns = [calibration[variable_column(n)] for n in names]
        return cls(
            {c.name: c.unique() for c in columns if c.dtype == pl.String},
            tuple(
                c.name for c in columns if c.dtype.is_float() and not c.fill_nan(None).has_nulls()
            ),
        )

    def respelled(self, spectra: pl.DataFrame) -> pl.DataFrame:
        """Spell categories as the calibration does. Programs differ, as in `False` and `false`."""
        for name, seen in self.categories.items():
            given, plain = pl.col(name), pl.col(name).str.strip_chars().str.to_lowercase()
            clear = (
                seen.to_frame().drop_nulls().with_columns(plain=plain).unique("plain", keep="none")
            )
            spectra = spectra.with_columns(
                plain.replace_strict(
                    clear["plain"], clear[name], default=given, return_dtype=pl.String
                )
            )
        return spectra

    def flag_unseen(
        self, spectra: pl.DataFrame, thresholds: np.ndarray, flags: pl.Series
    ) -> tuple[np.ndarray, pl.Series]:
        """Give a spectrum with an unseen value an infinite threshold, and flag it."""
        checks = [
            *(
                ~pl.col(n).is_in(seen.implode(), nulls_equal=True)
                for n, seen in self.categories.items()
            ),
            *(pl.col(name).fill_nan(None).is_null() for name in self.always_given),
        ]
        if not checks:
            return thresholds, flags
        is_unseen = spectra.select(pl.any_horizontal(checks)).to_series()
        return np.where(is_unseen.to_numpy(), np.inf, thresholds), flags.set(is_unseen, UNSEEN)


def find_groups(
    variables: Sequence[str],
    tuning: pl.DataFrame,
    calibration: pl.DataFrame,
    smallest: float,
    seed: int,
) -> Groups:
    """As many groups, drawn from `tuning`, as leave `smallest` calibration molecules in each."""
    axes = tuple(Axis.of(name, tuning, most_values=1000) for name in variables)
    n_dimensions, molecules = (
        points(axes, tuning.head(1)).shape[1],
        calibration["molecule"].to_numpy(),
    )
    is_categorical = len(axes) == 1 and axes[0].categories is not None
    most = n_dimensions + 1 if is_categorical else _MOST_GROUPS
    n_molecules = count_distinct(molecules)
    for count in range(min(most, int(n_molecules // smallest)), 1, -1):
        if is_categorical:  # the commonest categories, and one group for the rest
            centres = np.eye(count, n_dimensions) * (np.arange(count) < count - 1)[:, None]
        elif n_dimensions == 1:
            centres = (np.arange(count)[:, None] + 0.5) / count
        else:
            centres = _k_means(points(axes, tuning), count, seed)
        members = Groups(axes, centres).assign(calibration)
        filled = np.flatnonzero(sizes := np.bincount(members))
        if n_molecules < len(molecules):
            sizes[filled] = [count_distinct(molecules[members == group]) for group in filled]
        if sizes[filled].min() >= smallest:
            return Groups(axes, centres[filled])
    return Groups(axes, np.zeros((1, n_dimensions)))


def _k_means(places: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    count = min(count, len(np.unique(places, axis=0)))
    with threadpool_limits(1, "openmp"):  # its sums change with the number of threads
        return KMeans(count, n_init=3, random_state=seed % 2**32).fit(places).cluster_centers_
