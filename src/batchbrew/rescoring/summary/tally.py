"""Small counts that describe a result table, and merge by addition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

THRESHOLDS = np.arange(1, 101) / 1000


@dataclass(frozen=True)
class Tally:
    fdr: float
    n_targets: int
    n_decoys: int
    accepted: np.ndarray
    """Targets with a q-value up to each of `THRESHOLDS`, and last up to `fdr`."""
    entrapped: np.ndarray
    """The same for the targets that are entrapment."""
    least_qvalue: float
    in_groups: "Tally | None" = None
    """The same by `group_qvalue`, where the table has it."""

    @classmethod
    def of(cls, table: pl.DataFrame, fdr: float) -> "Tally":
        in_groups = cls._by("group_qvalue", table, fdr) if "group_qvalue" in table else None
        return replace(cls._by("qvalue", table, fdr), in_groups=in_groups)

    @classmethod
    def _by(cls, column: str, table: pl.DataFrame, fdr: float) -> "Tally":
        qvalues, is_target = table[column].fill_null(1).to_numpy(), ~table["is_decoy"].to_numpy()
        cuts = np.append(THRESHOLDS, fdr)

        def accepted(is_counted: np.ndarray) -> np.ndarray:
            rising = np.sort(qvalues[is_counted & (qvalues <= cuts.max())])
            return np.searchsorted(rising, cuts, side="right")

        is_trapped = table["is_entrapment"].to_numpy() if "is_entrapment" in table else False
        n_targets = int(np.count_nonzero(is_target))
        return cls(
            fdr,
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
        in_groups = [part.in_groups for part in parts if part.in_groups]
        return cls(
            parts[0].fdr,
            **totals,
            least_qvalue=min(part.least_qvalue for part in parts),
            in_groups=cls.merged(in_groups) if in_groups else None,
        )

    @property
    def curve(self) -> list[int]:
        return self.accepted[:-1].tolist()

    def at(self, fdr: float | None = None) -> int:
        return int(self.accepted[self._place(fdr)])

    def entrapped_at(self, fdr: float) -> int:
        return int(self.entrapped[self._place(fdr)])

    def _place(self, fdr: float | None) -> int:
        return -1 if fdr in (None, self.fdr) else THRESHOLDS.tolist().index(fdr)
