"""The error rate as known-absent sequences show it (Wen et al. 2025)."""

import re
from collections.abc import Mapping

import polars as pl

from batchbrew.formats.psms.proteins import DECOY_TAG
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.tally import Tally

_THRESHOLDS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1)


def is_entrapment(proteins: pl.Series, settings: Settings) -> pl.Series:
    """Whether all the target proteins of each row are entrapment."""
    is_trap = re.compile(settings.entrapment or "").search
    is_decoy = re.compile(settings.decoy_pattern or DECOY_TAG).search

    def check(names: str) -> bool:
        targets = [name for name in re.split(r"\t|;(?! )", names) if name and not is_decoy(name)]
        return bool(targets) and all(map(is_trap, targets))

    trapped = pl.Series(list(filter(check, proteins.unique())), dtype=pl.String)
    return proteins.is_in(trapped.implode()).alias("is_entrapment")


def entrapment_summary(
    tallies: Mapping[str, Tally], ratio: float
) -> dict[str, list[dict[str, float]]]:
    def row(tally: Tally, fdr: float) -> dict[str, float]:
        share = tally.entrapped_at(fdr) / max(tally.at(fdr), 1)
        counts = {"fdr": fdr, "discoveries": tally.at(fdr), "entrapment": tally.entrapped_at(fdr)}
        return counts | {"lower_bound": share, "upper_estimate": min(share * (1 + 1 / ratio), 1)}

    return {
        level: [row(tally, fdr) for fdr in sorted({*_THRESHOLDS, tally.fdr})]
        for level, tally in tallies.items()
    }
