"""All that a calibration has learned, and its stored form."""

from dataclasses import asdict, dataclass, field, fields
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl

from batchbrew.conformal.annotations.qvalues import Annotator
from batchbrew.conformal.lists.ranked import Ranker
from batchbrew.conformal.provenance import Provenance
from batchbrew.conformal.scores import score_named
from batchbrew.conformal.scores.nonconformity import Nonconformity
from batchbrew.conformal.settings import Settings
from batchbrew.conformal.thresholds.groups import Axis, Groups
from batchbrew.conformal.thresholds.quantiles import TOO_FEW, Threshold
from batchbrew.errors import InputError
from batchbrew.formats.results import documents
from batchbrew.stats.quantiles import fewest_scores

FORMAT_VERSION = 2
DOCUMENT, SPECTRA = FILES = ("calibration.json", "calibration.parquet")


@dataclass(frozen=True)
class Rule:
    settings: Settings
    evidence: tuple[str, ...]
    ranker: Ranker
    nonconformity: Nonconformity
    groups: Groups
    """With `cluster` each has its own threshold. Otherwise they only break down the metrics."""
    thresholds: tuple[Threshold, ...]
    ids_are_positions: bool
    spectra: pl.DataFrame
    """One row per calibration spectrum, in the order of a seeded hash."""
    annotators: dict[str, Annotator]
    """For structures and, if the standards had them, formulas. Version 1 has none."""
    provenance: Provenance = field(default_factory=Provenance, kw_only=True)

    @property
    def too_few(self) -> int | None:
        """How many molecules the calibration would have needed, if it had fewer."""
        if all(threshold.flag != TOO_FEW for threshold in self.thresholds):
            return None
        return fewest_scores(self.settings.alpha, self.settings.coverage_probability)

    def encode(self) -> dict[str, bytes]:
        content: dict[str, object] = {
            "settings": asdict(self.settings),
            "evidence": self.evidence,
            "provenance": asdict(self.provenance),
            "weights": self.ranker.weights,
            "scorer": asdict(self.nonconformity),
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
    def load(cls, folder: Path) -> "Rule":
        document = documents.load(folder / DOCUMENT, "calibration", FORMAT_VERSION)
        try:
            axes = [documents.restore(Axis, axis) for axis in document["groups"]["axes"]]
            settings = documents.restore(Settings, document["settings"])
            # Older documents hold the weights, and the fields of every score, under "scorer".
            scorer, kind = {"revision": 1} | document["scorer"], score_named(settings.nonconformity)
            weights = (scorer | document)["weights"]
            return cls(
                settings,
                tuple(document["evidence"]),
                Ranker(weights and tuple(weights), settings.seed),
                documents.restore(kind, {f.name: scorer[f.name] for f in fields(kind)}),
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
