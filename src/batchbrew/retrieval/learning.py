"""Learn the fragment model and the analogues from known spectra.

Neither uses the molecule that it scores, so the same spectra can then calibrate them.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition, Store
from batchbrew.retrieval.evidence.analogues import Analogues
from batchbrew.retrieval.evidence.fragment_model import N_MEMBERS, N_MODES, FragmentModel, mode_of
from batchbrew.retrieval.evidence.fragment_training import examples_of, fit_member
from batchbrew.retrieval.evidence.graphs import graphs_of
from batchbrew.retrieval.evidence.model import FingerprintModel
from batchbrew.retrieval.evidence.peaks import spectra_of
from batchbrew.retrieval.job import Work
from batchbrew.retrieval.spectra.adducts import POLARITIES, parse_adduct
from batchbrew.retrieval.spectra.annotated import sampled
from batchbrew.retrieval.spectra.features import merged_peaks
from batchbrew.retrieval.structures.cache import StructureCache
from batchbrew.retrieval.structures.description import IS_TOO_LARGE

LEARNED_FROM = (
    *("run", "spectrum_id", "truth", "smiles", "own_mass"),
    *("adduct", "is_negative", "precursor_mz", "mzs", "intensities"),
)
_NAME = "Learning"
_MOST_ENTRIES = 5000  # per polarity. The analogues' memory grows with its square
_SPECTRA_PER_ENTRY = 20
_ENTRY = ("truth", "adduct")
_GROUP = "entry"
col = pl.col


@dataclass(frozen=True)
class Learned:
    """One task's part of the model."""

    factors: np.ndarray | None = None
    analogues: dict[str, np.ndarray] | None = None


def learn(work: Work, standards: Dataset, fragment_ppm: float, seed: int) -> FingerprintModel:
    """`standards` are ions whose precursor fits their structure."""
    chosen = sampled(standards, _ENTRY, _MOST_ENTRIES, _SPECTRA_PER_ENTRY, seed)
    entries = chosen.by_key(_NAME, "truth").map(_merged, ppm=fragment_ppm, cache=work.cache)
    entries = entries.checkpoint(_NAME).gathered(_NAME)
    kinds = entries.select("adduct", "is_negative").collect(_NAME)
    polarities = [POLARITIES[negative] for negative in kinds["is_negative"].unique().sort()]
    parts = work.engine.actors.map(
        _NAME,
        _fit,
        [*polarities, *range(N_MEMBERS)],
        entries=entries.planned()[0],
        ppm=fragment_ppm,
    )
    modes = np.array([mode_of(parse_adduct(name)) for name in kinds["adduct"]], int)
    factors = np.stack([part.factors for part in parts if part.factors is not None])
    return FingerprintModel(
        network=None,
        molecules=np.array([], str),
        fragments=FragmentModel(factors, np.bincount(modes, minlength=N_MODES)),
        analogues={
            polarity: Analogues.of_arrays(**part.analogues)
            for polarity, part in zip(polarities, parts, strict=False)
            if part.analogues
        },
    )


def _merged(standards: pl.LazyFrame, ppm: float, cache: StructureCache) -> pl.DataFrame:
    """One spectrum for each molecule and adduct: the mean of the roots of intensity."""
    rows = standards.collect().with_columns(
        pl.struct(_ENTRY).rank("dense").alias(_GROUP),
        col("intensities").list.eval(pl.element().sqrt()),
    )
    entries = rows.group_by(_GROUP).agg(
        col(*_ENTRY, "is_negative", "smiles", "own_mass").min(), col("precursor_mz").median()
    )
    peaks = merged_peaks(rows, _GROUP, ppm).with_columns(
        col("intensities").list.eval(pl.element() ** 2)
    )
    graphs = cache.describe(entries["smiles"]).filter(~IS_TOO_LARGE).select("smiles", "graph")
    return entries.join(peaks, on=_GROUP).join(graphs, on="smiles").drop(_GROUP)


def _fit(part: str | int, store: Store, entries: Partition, ppm: float) -> Learned:
    """The analogues of a polarity, or a member of the fragment model."""
    rows = entries.read().sort(_ENTRY)
    if isinstance(part, int):
        return Learned(
            fit_member(examples_of(rows["graph"].to_list(), spectra_of(rows), ppm), part)
        )
    rows = rows.filter(is_negative=part == POLARITIES[True])
    graphs, masses = graphs_of(rows["graph"].to_list()), rows["own_mass"].to_numpy()
    return Learned(analogues=Analogues.fit(graphs, masses, spectra_of(rows)).arrays())
