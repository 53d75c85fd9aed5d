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
    entrapped: np.ndarray
    least_qvalue: float

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Tally":
        is_target = ~table["is_decoy"]
        is_trapped = is_target & table.get_column("is_entrapment", default=False)
        targets, trapped = (
            np.sort(table["qvalue"].filter(f).to_numpy()) for f in (is_target, is_trapped)
        )
        counts = (
            np.searchsorted(qvalues, THRESHOLDS, side="right") for qvalues in (targets, trapped)
        )
        return cls(
            len(targets),
            table.height - len(targets),
            next(counts),
            next(counts),
            float(targets[:1].min(initial=1)),
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.n_targets + other.n_targets,
            self.n_decoys + other.n_decoys,
            self.accepted + other.accepted,
            self.entrapped + other.entrapped,
            min(self.least_qvalue, other.least_qvalue),
        )

    def at(self, fdr: float = REPORTED_FDR) -> int:
        return int(self.accepted[round(fdr * 1000) - 1])

    def entrapped_at(self, fdr: float) -> int:
        return int(self.entrapped[round(fdr * 1000) - 1])
