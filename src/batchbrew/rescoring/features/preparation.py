"""Turns features as they are read into the finite, well-scaled numbers that a model sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from batchbrew.formats.psms.canonical import feature_values
from batchbrew.formats.psms.evidence import is_charge_indicator
from batchbrew.formats.results import documents
from batchbrew.rescoring.features.transforms import Transform

_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True)
class Preparation:
    """Each feature's transform and fill values. Fitted without the labels, so it cannot leak."""

    features: tuple[str, ...]
    transforms: tuple[Transform, ...]
    median: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    """After the transform, `median` fills missing cells and the extremes fill infinite ones."""

    @classmethod
    def of(cls, matches: pl.DataFrame, features: Sequence[str]) -> "Preparation":
        transforms, fills = [], np.zeros((3, len(features)), np.float32)
        for place, name in enumerate(features):
            values = _values(matches, name)
            rising = np.sort(values[np.isfinite(values)])
            transforms.append(transform := Transform.of(rising))
            if len(rising):
                middle = 0 if is_charge_indicator(name) else rising[len(rising) // 2]
                ends = transform(np.array([middle, rising[0], rising[-1]]))
                fills[:, place] = ends.clip(-_LARGEST, _LARGEST)
        return cls(tuple(features), tuple(transforms), *fills)

    @classmethod
    def none(cls, features: Sequence[str]) -> "Preparation":
        """Features stay as they are, and missing cells count as 0."""
        return cls(tuple(features), (Transform(),) * len(features), *np.zeros((3, len(features))))

    @classmethod
    def restore(cls, content: Mapping[str, Any]) -> "Preparation":
        transforms = tuple(Transform(**transform) for transform in content["transforms"])
        return replace(documents.restore(cls, content), transforms=transforms)

    def columns(self, matches: pl.DataFrame) -> np.ndarray:
        """An array of features × matches."""
        columns = np.empty((len(self.features), matches.height), np.float32)
        for place, (name, values) in enumerate(zip(self.features, columns, strict=True)):
            with np.errstate(over="ignore"):
                values[:] = self.transforms[place](_values(matches, name))
            if not np.isfinite(values).all():
                fills = self.median[place], self.highest[place], self.lowest[place]
                np.nan_to_num(values, False, *fills)
        return columns

    def described(self) -> dict[str, str]:
        pairs = zip(self.features, map(str, self.transforms), strict=True)
        return {feature: transform for feature, transform in pairs if transform}

    def for_prepared(self, weights: np.ndarray, matches: pl.DataFrame) -> np.ndarray:
        """Rescale weights on raw features to have about the same effect on transformed ones."""
        weights = weights.copy()
        for place in np.flatnonzero(weights):
            if (transform := self.transforms[place]) != Transform():
                values = _values(matches, self.features[place])
                if len(finite := values[np.isfinite(values)]):  # a single run may have none
                    ends = np.quantile(finite.astype(float), [0.1, 0.9])
                    weights[place] *= np.ptp(ends) / (np.ptp(transform(ends)) or 1)
        return weights


def _values(matches: pl.DataFrame, feature: str) -> np.ndarray:
    values = feature_values(matches, feature)
    return np.full(matches.height, np.nan, np.float32) if values is None else values.to_numpy()
