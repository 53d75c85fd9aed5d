"""A job's summary as one HTML page that works offline."""

from collections.abc import Mapping
from typing import Any

from batchbrew.report import annotation, molecules, peptides


def render_report(summary: Mapping[str, Any]) -> bytes:
    """The page of a result's `summary`, which a job with `out` writes as `report.html`."""
    pages = {
        "rescore": peptides.rescoring,
        "evaluate": peptides.rescoring,
        "calibrate": molecules.calibration,
        "predict": molecules.prediction,
        "annotate": annotation.annotation,
    }
    return pages.get(summary["job"], molecules.retrieval)(summary)
