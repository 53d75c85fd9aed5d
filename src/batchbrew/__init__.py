"""How far mass-spectrometry identifications can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from batchbrew.conformal.api import Calibration as Calibration
    from batchbrew.conformal.api import Prediction as Prediction
    from batchbrew.conformal.api import calibrate as calibrate
    from batchbrew.errors import InputError as InputError
    from batchbrew.errors import JobError as JobError
    from batchbrew.exporting.api import export as export
    from batchbrew.report import render_report as render_report
    from batchbrew.rescoring.api import evaluate as evaluate
    from batchbrew.rescoring.api import rescore as rescore
    from batchbrew.rescoring.rank import RankResult as RankResult
    from batchbrew.rescoring.rank import rank_within_groups as rank_within_groups
    from batchbrew.rescoring.result import RescoreResult as RescoreResult
    from batchbrew.rescoring.training.model import Model as Model
    from batchbrew.retrieval.annotation.api import Annotation as Annotation
    from batchbrew.retrieval.annotation.api import annotate as annotate
    from batchbrew.retrieval.evidence.model import FingerprintModel as FingerprintModel
    from batchbrew.retrieval.retrieve import Retrieval as Retrieval
    from batchbrew.retrieval.retrieve import retrieve as retrieve
    from batchbrew.retrieval.split import split as split
    from batchbrew.retrieval.train import train as train

# Names load on first use, so that `batchbrew --help` does not wait for Polars.
_HOMES = {
    "Calibration": "conformal.api",
    "Prediction": "conformal.api",
    "calibrate": "conformal.api",
    "Annotation": "retrieval.annotation.api",
    "annotate": "retrieval.annotation.api",
    "FingerprintModel": "retrieval.evidence.model",
    "Retrieval": "retrieval.retrieve",
    "retrieve": "retrieval.retrieve",
    "split": "retrieval.split",
    "train": "retrieval.train",
    "render_report": "report",
    "export": "exporting.api",
    "InputError": "errors",
    "JobError": "errors",
    "Model": "rescoring.training.model",
    "RankResult": "rescoring.rank",
    "RescoreResult": "rescoring.result",
    "evaluate": "rescoring.api",
    "rank_within_groups": "rescoring.rank",
    "rescore": "rescoring.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'batchbrew' has no attribute {name!r}")
    return getattr(import_module(f"batchbrew.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
