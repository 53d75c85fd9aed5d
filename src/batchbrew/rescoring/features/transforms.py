"""Monotone transforms that make a feature fit for a linear model, chosen from its values alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

_LEVELS = np.linspace(0.005, 0.995, 199)
_NORMAL = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])
_FEWEST_VALUES = 12
_LOGGED_DECADES = 5
_ROOTS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    2: lambda values: np.copysign(np.sqrt(np.abs(values)), values),
    3: np.cbrt,
}
_WELL_BEHAVED = 0.85
_HEAVY_TAIL = 3


@dataclass(frozen=True)
class Transform:
    """A logarithm or a root, and then a squeeze of the tails. The defaults change nothing."""

    floor: float = 0.0
    """If not 0, take the logarithm. It has the values' sign, and replaces any nearer to zero."""
    root: int = 1
    centre: float = 0.0
    width: float = 0.0
    """If not 0, take asinh((x - centre) / width)."""

    @classmethod
    def of(cls, rising: np.ndarray) -> "Transform":
        """Choose one for a feature, from its finite values in rising order."""
        if not len(rising) or len(np.unique(quantiles := _quantiles(rising))) < _FEWEST_VALUES:
            return cls()
        logarithm, decades = _logarithm(rising)
        if decades > _LOGGED_DECADES:
            chosen = logarithm
        elif _normality(quantiles) < _WELL_BEHAVED:
            choices = cls(), *(cls(root=root) for root in _ROOTS), logarithm
            chosen = max(choices, key=lambda choice: _normality(choice(quantiles)))
        else:
            chosen = cls()
        lowest, low, centre, high, highest = chosen(_quantiles(rising, [0, 0.1, 0.5, 0.9, 1]))
        if 0 < _HEAVY_TAIL * (high - low) < max(highest - centre, centre - lowest):
            return replace(chosen, centre=float(centre), width=float(high - low))
        return chosen

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self == Transform():
            return values
        values = values.astype(float)
        if sign := np.sign(self.floor):
            values = sign * np.log10(np.maximum(sign * values, abs(self.floor)))
        elif self.root > 1:
            values = _ROOTS[self.root](values)
        if self.width:
            values = np.arcsinh((values - self.centre) / self.width)
        return values

    def __str__(self) -> str:
        first = "log" if self.floor else {1: "", 2: "square root", 3: "cube root"}[self.root]
        return ", ".join(filter(None, [first, "asinh" * bool(self.width)]))


def _quantiles(rising: np.ndarray, levels: np.ndarray | list[float] = _LEVELS) -> np.ndarray:
    return rising[np.round(np.multiply(levels, len(rising) - 1)).astype(int)].astype(float)


def _logarithm(rising: np.ndarray) -> tuple[Transform, float]:
    """The logarithm, if the values have one sign, and how many decades they span."""
    if rising[0] < 0 < rising[-1]:
        return Transform(), 0
    sizes = rising[np.searchsorted(rising, 0, "right") :]
    sign, sizes = (1, sizes) if len(sizes) else (-1, -rising[rising < 0][::-1])
    low, high = np.log10(_quantiles(sizes, [_LEVELS[0], _LEVELS[-1]]))
    return Transform(floor=sign * float(sizes[0])), high - low


def _normality(quantiles: np.ndarray) -> float:
    """The correlation with the quantiles of a normal distribution."""
    scaled = quantiles / np.abs(quantiles).max()
    return float(np.corrcoef(scaled, _NORMAL)[0, 1]) if scaled[-1] > scaled[0] else 0.0
