"""All that a calibration has learned, and its stored form."""

from dataclasses import asdict, dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl

from batchbrew.conformal.annotations import Annotator
from batchbrew.conformal.groups import Axis, Groups
from batchbrew.conformal.provenance import Provenance
from batchbrew.conformal.scorer import Scorer
from batchbrew.conformal.settings import Settings
from batchbrew.conformal.thresholds import Threshold
from batchbrew.errors import InputError
from batchbrew.formats.results import documents

FORMAT_VERSION = 2
DOCUMENT, SPECTRA = FILES = ("calibration.json", "calibration.parquet")


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    evidence: tuple[str, ...]
    scorer: Scorer
    groups: Groups
    """With `cluster` each has its own threshold. Otherwise they only break down the metrics."""
    thresholds: tuple[Threshold, ...]
    ids_are_positions: bool
    spectra: pl.DataFrame
    """One row per calibration spectrum, in the order of a seeded hash."""
    annotators: dict[str, Annotator]
    """For structures and, if the standards had them, formulas. Version 1 has none."""
    provenance: Provenance = field(default_factory=Provenance, kw_only=True)

    def encode(self) -> dict[str, bytes]:
        content = {
            "settings": asdict(self.settings),
            "evidence": self.evidence,
            "provenance": asdict(self.provenance),
            "scorer": asdict(self.scorer),
            "groups": asdict(self.groups),
            "thresholds": list(map(asdict, self.thresholds)),
            "ids_are_positions": self.ids_are_positions,
            "annotators": {level: asdict(each) for level, each in self.annotators.items()},
        }
        self.spectra.write_parquet(table := BytesIO(), compression="lz4")
        content["attachment"] = documents.checksum(table.getvalue())
        document = documents.stamped("calibration", FORMAT_VERSION, content)
        return {DOCUMENT: documents.encode(document, None), SPECTRA: table.getvalue()}

    @classmethod
    def load(cls, folder: Path) -> "Fitted":
        document = documents.load(folder / DOCUMENT, "calibration", FORMAT_VERSION)
        try:
            axes = [documents.restore(Axis, axis) for axis in document["groups"]["axes"]]
            return cls(
                documents.restore(Settings, document["settings"]),
                tuple(document["evidence"]),
                documents.restore(Scorer, {"revision": 1} | document["scorer"]),
                Groups(tuple(axes), np.array(document["groups"]["centres"])),
                tuple(Threshold(**threshold) for threshold in document["thresholds"]),
                document["ids_are_positions"],
                pl.read_parquet(documents.attachment(folder / SPECTRA, document)),
                {
                    level: documents.restore(Annotator, each)
                    for level, each in document.get("annotators", {}).items()
                },
                provenance=documents.restore(Provenance, document.get("provenance", {})),
            )
        except (KeyError, TypeError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"The calibration in {folder} is damaged: {error!r}. Calibrate again."
            ) from None
