"""A calibration: saved, loaded, and applied to new spectra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import polars as pl

from batchbrew.conformal import predicting
from batchbrew.conformal.cutting import Kept
from batchbrew.conformal.fitted import FILES, Fitted
from batchbrew.conformal.prediction import Prediction
from batchbrew.conformal.reading import Candidates
from batchbrew.engine.job import JobOptions, start_job
from batchbrew.errors import require
from batchbrew.formats.io.paths import PathLike, as_path
from batchbrew.formats.results import documents, output
from batchbrew.formats.tables.frames import like

_OUTPUTS = ("sets", "spectra", "molecules")


@dataclass(repr=False)
class Calibration:
    fitted: Fitted
    summary: dict[str, Any]

    def predict(
        self,
        table: Any,
        labels: Any = None,
        *,
        reweight: bool = False,
        truth: PathLike | None = None,
        spectrum_id_col: str | None = None,
        candidate_id_col: str | None = None,
        is_correct_col: str | None = None,
        run_col: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Prediction:
        """A shortlist for each spectrum, and a q-value for its top candidate.

        `table` and `labels` are as for `calibrate`; the truth is optional and gives metrics.
        `reweight` corrects the thresholds for spectra that differ from the calibration set.
        """
        candidates = Candidates.of(table, labels, truth)
        named = named_columns(spectrum_id_col, candidate_id_col, is_correct_col, run_col)
        out = options.get("out")
        require(
            out is None or not (as_path(out) / FILES[0]).exists(),
            f"{out} holds a calibration, which the result would replace. Choose another folder.",
        )
        needs_sets = out is not None or not candidates.is_array

        def recipe() -> object:
            return self.fitted.encode(), reweight, named, candidates.truth

        with start_job(options, candidates.sources, _OUTPUTS, recipe) as job:
            result = predicting.predict(
                job.engine, self.fitted, candidates, reweight, named, needs_sets
            )
            result.summary["notes"] += self.fitted.provenance.check(candidates.found)
            tables: dict[str, Any] = job.finish(result.tables, result.summary, {})
            if not candidates.sources:
                tables, job.lends_work_files = {n: t.collect() for n, t in tables.items()}, False
        if candidates.is_array:
            return Prediction(
                tables["spectra"],
                result.summary,
                _mask(result.kept, candidates.given),
                lambda: pl.concat(part.table() for part in result.kept),
            )
        if not candidates.sources:
            tables = {name: like(table, _sorted(rows)) for name, rows in tables.items()}
        return Prediction(
            tables["spectra"], result.summary, None, lambda: tables["sets"], tables["molecules"]
        )

    def save(self, folder: PathLike) -> None:
        with start_job({"out": folder}, [], FILES) as job:
            job.finish({}, self.summary, self.fitted.encode())

    @classmethod
    def load(cls, folder: PathLike) -> "Calibration":
        fitted = Fitted.load(path := as_path(folder))
        return cls(fitted, documents.load(path / output.SUMMARY, "result", output.FORMAT_VERSION))

    def __repr__(self) -> str:
        settings = self.fitted.settings
        return (
            f"<Calibration: {1 - settings.alpha:.0%} coverage by {settings.nonconformity} and "
            f"{settings.method}, from {self.fitted.spectra.height:,} spectra>"
        )


def named_columns(*columns: str | None) -> Mapping[str, str]:
    roles = ("spectrum_id", "candidate_id", "is_correct", "run")
    return {role: name for role, name in zip(roles, columns, strict=True) if name is not None}


def _sorted(table: pl.DataFrame) -> pl.DataFrame:
    return table.sort(
        name for name in ("run", "spectrum_id", "rank", "candidate_id") if name in table
    )


def _mask(parts: Sequence[Kept], values: np.ndarray) -> np.ndarray:
    kept = np.concatenate([part.mask for part in parts])
    if kept.size == values.size:
        return kept.reshape(values.shape)
    mask = ~np.isnan(values)
    mask[mask] = kept
    return mask
