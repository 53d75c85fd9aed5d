"""A job's summary as one HTML page that works offline."""

from collections.abc import Mapping
from typing import Any

from batchbrew.report import molecules, peptides


def render_report(summary: Mapping[str, Any]) -> bytes:
    """Pass this as a job's `report`, or call it on a result's `summary`."""
    pages = {
        "rescore": peptides.rescoring,
        "evaluate": peptides.rescoring,
        "calibrate": molecules.calibration,
        "predict": molecules.prediction,
    }
    return pages.get(summary["job"], molecules.retrieval)(summary)
