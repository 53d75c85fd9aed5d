"""Groups in words, such as "confidence 0.12 to 0.31"."""

import polars as pl

from batchbrew.conformal.thresholds.groups import Groups
from batchbrew.errors import listing
from batchbrew.formats.molecules.candidates import variable_column

_MOST_SPECTRA = 20_000
_DIGITS = range(2, 7)


def group_labels(groups: Groups, calibration: pl.DataFrame) -> list[str]:
    """The values that each group's calibration spectra have."""
    spectra = calibration.head(_MOST_SPECTRA)
    members, numbers = groups.assign(spectra), range(len(groups.centres))
    by_variable = []
    for axis in groups.axes:
        values = [spectra[variable_column(axis.name)].filter(members == n) for n in numbers]
        words = _ranges(values) if axis.categories is None else list(map(_categories, values))
        by_variable.append([f"{axis.name} {text}" for text in words])
    return [
        "; ".join(texts[n] for texts in by_variable) if (members == n).any() else f"group {n}"
        for n in numbers
    ]


def _categories(values: pl.Series) -> str:
    named = listing(values.drop_nulls().unique().sort(), 4) if values.count() else ""
    return " or ".join(filter(None, [named, "missing" * values.has_nulls()]))


def _ranges(groups: list[pl.Series]) -> list[str]:
    """With as few digits as tell the groups apart."""
    groups = [values.cast(pl.Float64).fill_nan(None) for values in groups]
    choices = [[_range(values, digits) for values in groups] for digits in _DIGITS]
    return max(choices, key=lambda texts: len(set(texts)))


def _range(values: pl.Series, digits: int) -> str:
    numbers = values.drop_nulls().to_numpy()
    if not len(numbers):
        return "missing"
    ends = (
        f"{x:.0f}" if abs(x) >= 10 ** (digits - 1) else f"{x:.{digits}g}"
        for x in (numbers.min(), numbers.max())
    )
    return " to ".join(dict.fromkeys(ends)) + " or missing" * values.has_nulls()
