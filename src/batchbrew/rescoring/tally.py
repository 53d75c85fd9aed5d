"""Small counts that describe a result table, and merge by addition."""

from dataclasses import dataclass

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
    least_qvalue: float

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Tally":
        qvalues = np.sort(table["qvalue"].filter(~table["is_decoy"]).to_numpy())
        accepted = np.searchsorted(qvalues, THRESHOLDS, side="right")
        return cls(
            len(qvalues), table.height - len(qvalues), accepted, float(qvalues[:1].min(initial=1))
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.n_targets + other.n_targets,
            self.n_decoys + other.n_decoys,
            self.accepted + other.accepted,
            min(self.least_qvalue, other.least_qvalue),
        )

    def at(self, fdr: float = REPORTED_FDR) -> int:
        return int(self.accepted[round(fdr * 1000) - 1])
