"""Small counts that describe a result table, and merge by addition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.rescoring.settings import REPORTED_FDR

THRESHOLDS = np.arange(1, 101) / 1000


@dataclass(frozen=True)
class Tally:
    n_targets: int
    n_decoys: int
    accepted: np.ndarray
    """Targets with a q-value up to each of `THRESHOLDS`."""
    entrapped: np.ndarray
    least_qvalue: float

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Tally":
        qvalues, is_target = table["qvalue"].to_numpy(), ~table["is_decoy"].to_numpy()

        def accepted(is_counted: np.ndarray) -> np.ndarray:
            rising = np.sort(qvalues[is_counted & (qvalues <= THRESHOLDS[-1])])
            return np.searchsorted(rising, THRESHOLDS, side="right")

        is_trapped = table["is_entrapment"].to_numpy() if "is_entrapment" in table else False
        n_targets = int(np.count_nonzero(is_target))
        return cls(
            n_targets,
            table.height - n_targets,
            accepted(is_target),
            accepted(is_target & is_trapped),
            float(np.maximum(qvalues, ~is_target).min(initial=1)),
        )

    @classmethod
    def merged(cls, parts: Sequence["Tally"]) -> "Tally":
        counts = ("n_targets", "n_decoys", "accepted", "entrapped")
        totals: Any = {name: sum(getattr(part, name) for part in parts) for name in counts}
        return cls(**totals, least_qvalue=min(part.least_qvalue for part in parts))

    def at(self, fdr: float = REPORTED_FDR) -> int:
        return int(self.accepted[round(fdr * 1000) - 1])

    def entrapped_at(self, fdr: float) -> int:
        return int(self.entrapped[round(fdr * 1000) - 1])
