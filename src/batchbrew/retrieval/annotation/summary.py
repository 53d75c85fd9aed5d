"""The summary of an annotation: its counts, and its best features with their peaks."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.retrieval.annotation.levels import Findings
from batchbrew.retrieval.annotation.settings import Settings
from batchbrew.retrieval.annotation.tables import LEVELS, Results
from batchbrew.retrieval.evidence.graphs import graphs_of
from batchbrew.retrieval.evidence.peaks import Peaks, Spectrum
from batchbrew.retrieval.evidence.rules import best_fragments
from batchbrew.retrieval.evidence.subformulas import subformula_errors
from batchbrew.retrieval.job import Work
from batchbrew.retrieval.library.similarity import PEAK_GAP
from batchbrew.retrieval.spectra.adducts import parse_adduct
from batchbrew.retrieval.spectra.annotated import SPECTRUM

_NAME = "Summary"
_BEST_PER_LEVEL = 4
_PEAKS_SHOWN = 60
_SHOWN = (
    *("run", "level", "qvalue", "name", "smiles", "formula", "adduct"),
    *("precursor_mz", "retention_time", "mass_error_ppm"),
)
col = pl.col


def summarise(
    work: Work, features: Dataset, results: Results, found: Sequence[Findings], settings: Settings
) -> dict[str, Any]:
    counts = results.features.map(_counts).collect(_NAME)
    passing = results.molecules.select((col("qvalue") <= settings.fdr).sum()).collect(_NAME)
    summaries = {each.source: each.summary for each in found if each.summary}
    return {
        "job": "annotate",
        "fdr": settings.fdr,
        "n_features": counts["len"].sum(),
        "n_runs": counts["run"].n_unique(),
        "has_runs": (counts["run"] != "").any(),
        "levels": {level: counts.filter(level=level)["len"].sum() for level in LEVELS},
        "n_molecules": passing.to_series().sum(),
        "best": [_with_peaks(work, row, settings) for row in _best(features, results.features)],
        "library": summaries.pop("library", None),
        "sets": summaries,
        "settings": asdict(settings),
        "notes": [note for each in found for note in each.notes],
    }


def _counts(features: pl.LazyFrame) -> pl.LazyFrame:
    return features.group_by("run", "level").len()


def _best(features: Dataset, annotated: Dataset) -> list[dict[str, Any]]:
    best = _leaders(annotated.map(_leaders).collect(_NAME).lazy()).collect()
    is_best = col("spectrum_id").is_in(best["spectrum_id"].to_list()) & col("run").is_in(
        best["run"].to_list()
    )
    peaks = features.filter(is_best).select(*SPECTRUM, "mzs", "intensities").collect(_NAME)
    return best.join(peaks, on=SPECTRUM, maintain_order="left").to_dicts()


def _leaders(features: pl.LazyFrame) -> pl.LazyFrame:
    """The best features of each level, each of another molecule."""
    ranked = features.filter(col("level") != "unknown").sort(
        col("level").cast(pl.Enum(LEVELS)), "qvalue", -col("merit"), *SPECTRUM
    )
    distinct = ranked.unique(
        ["level", "inchikey", "name", "formula"], keep="first", maintain_order=True
    )
    return distinct.filter(pl.int_range(pl.len()).over("level") < _BEST_PER_LEVEL)


def _with_peaks(work: Work, feature: dict[str, Any], settings: Settings) -> dict[str, Any]:
    mzs, intensities = np.array(feature["mzs"]), np.array(feature["intensities"])
    strongest = np.sort(np.argsort(-intensities, kind="stable")[:_PEAKS_SHOWN])
    mzs, intensities = mzs[strongest], intensities[strongest]
    if feature["level"] == "library":
        is_explained = (abs(mzs[:, None] - feature["matched_mzs"]) <= PEAK_GAP / 2).any(axis=1)
    else:
        adduct = parse_adduct(feature["adduct"])
        assert adduct
        peaks = Peaks.of(
            [Spectrum(mzs, intensities, feature["precursor_mz"], adduct)], settings.fragment_ppm
        )
        is_explained = np.isin(mzs, peaks.mzs[_are_explained(work, feature, peaks)])
    rows = zip(mzs.round(4).tolist(), intensities.tolist(), is_explained.tolist(), strict=True)
    shown = {name: feature[name] for name in _SHOWN}
    return shown | {"feature_id": feature["spectrum_id"], "peaks": list(map(list, rows))}


def _are_explained(work: Work, feature: dict[str, Any], peaks: Peaks) -> np.ndarray:
    if feature["level"] == "formula":
        return np.isfinite(subformula_errors(peaks, [feature["formula"]])[:, 0])
    graphs = graphs_of(work.cache.describe(pl.Series([feature["smiles"]]))["graph"].to_list())
    return best_fragments(graphs, peaks.targets())[1][:, 0] > 0
