"""What `Calibration.predict` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchbrew.formats.tables.frames import Frame


@dataclass(repr=False)
class Prediction:
    spectra: Frame
    """One row per spectrum, also where its set is empty."""
    summary: dict[str, Any]
    mask: np.ndarray | None
    """For an array: which of its cells are kept."""
    _make_sets: Callable[[], Frame]
    molecules: Frame | None = None
    """One row per top candidate: its best annotation, its runs and its number of spectra."""

    @cached_property
    def sets(self) -> Frame:
        """One row per kept candidate."""
        return self._make_sets()

    @property
    def metrics(self) -> dict[str, Any] | None:
        """Coverage, size and accuracy with 95% intervals, where the truth was given."""
        return self.summary["metrics"]

    def __repr__(self) -> str:
        coverage = f", coverage {self.metrics['coverage']:.1%}" if self.metrics else ""
        size = self.summary["mean_set_size"]
        return f"<Prediction: {self.summary['n_spectra']:,} spectra, mean set {size:.2f}{coverage}>"
