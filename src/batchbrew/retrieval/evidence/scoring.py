"""The stage that scores spectra against their lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.retrieval.evidence import rules
from batchbrew.retrieval.evidence.graphs import graphs_of
from batchbrew.retrieval.evidence.model import FingerprintModel
from batchbrew.retrieval.evidence.network import binned
from batchbrew.retrieval.evidence.peaks import Peaks, Spectrum, spectra_of
from batchbrew.retrieval.evidence.subformulas import subformula_errors
from batchbrew.retrieval.spectra.adducts import POLARITIES
from batchbrew.stats.segments import rows_by_value

_SPECTRA_AT_ONCE = 32
_SPECTRA_BLENDED_AT_ONCE = 256
_DECIMALS = 6
_CLOSE_ERROR = 0.4  # in tolerances
_WEIGHTS = {"learned": 1.6, "analogues": 0.7, "close_formulas": 3.6, "cosine": 4.0}
"""The evidence's weights in a model's `score`, fitted on molecules that the model had not seen."""


@dataclass(frozen=True)
class Batch:
    """Spectra of one adduct and nominal mass, and their list."""

    rows: np.ndarray
    members: np.ndarray
    mass: int
    mz: int
    is_negative: bool


def score_lists(
    ions: pl.DataFrame, lists: pl.DataFrame, model: FingerprintModel | None, fragment_ppm: float
) -> pl.DataFrame:
    """Spectra of one list are scored together, so that its structures are fragmented once."""
    columns = {
        name: lists[name].to_list() for name in ("formula", "graph", "bits") if name in lists
    }
    spectra, batches = spectra_of(ions), _batches(ions, lists)
    network = model.network if model else None
    bins = binned(ions)[:, network.bins] if network else None
    blends, pairs, values = _Blends(model, spectra, batches), [], []
    for place, batch in enumerate(batches):
        own = slice(batch.members[0], batch.members[-1] + 1)
        graphs = graphs_of(columns["graph"][own])
        peaks = Peaks.of([spectra[row] for row in batch.rows], fragment_ppm)
        errors = subformula_errors(peaks, columns["formula"][own])
        found = rules.measures(peaks, graphs, errors)
        if network and bins is not None:
            found["cosine"] = network.cosines(bins[batch.rows], columns["bits"][own])
        if model and model.fragments:
            adduct = spectra[batch.rows[0]].adduct
            found["learned"] = model.fragments.likelihood(
                peaks, graphs, adduct, found["likelihood"]
            )
            found["close_formulas"] = peaks.total(errors < _CLOSE_ERROR)
            found["analogues"] = blends.resemblance(place, graphs)
        found = _with_score(found)
        pairs.append(np.stack(np.meshgrid(batch.rows, batch.members, indexing="ij")).reshape(2, -1))
        values.append(np.stack(list(found.values())).reshape(len(found), -1))
    spectrum, candidate = np.hstack(pairs)
    table = ions.select("run", "spectrum_id", "precursor_mz", "adduct", "truth")[spectrum]
    table = table.hstack(lists.select("smiles", "formula", candidate_id="inchikey")[candidate])
    return table.select(
        "run",
        "spectrum_id",
        "candidate_id",
        *map(pl.Series, found, np.hstack(values).round(_DECIMALS)),
        "smiles",
        "formula",
        "adduct",
        "precursor_mz",
        is_correct=pl.col("truth") == pl.col("candidate_id"),
        molecule="truth",
    )


def _batches(ions: pl.DataFrame, lists: pl.DataFrame) -> list[Batch]:
    members = dict(rows_by_value(lists["list"].to_numpy()))
    nominal = pl.col("neutral_mass", "precursor_mz").round().cast(pl.Int64)
    groups = (
        ions.select("list", nominal, "is_negative", "adduct", row=pl.int_range(pl.len()))
        .group_by(pl.exclude("row"), maintain_order=True)
        .agg("row")
    )
    return [
        Batch(np.array(rows[first : first + _SPECTRA_AT_ONCE]), members[number], mass, mz, negative)
        for number, mass, mz, negative, _, rows in groups.iter_rows()
        for first in range(0, len(rows), _SPECTRA_AT_ONCE)
    ]


def _with_score(found: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Name the evidence columns, and add a `score`.

    A model with only a network gives its cosine.
    """
    evidence = {f"evidence_{name}": values for name, values in found.items()}
    if "learned" in found:
        terms = [weight * found[name] for name, weight in _WEIGHTS.items() if name in found]
        return {"score": np.sum(terms, axis=0), **evidence}
    return {"score": evidence.pop("evidence_cosine", rules.combined(found)), **evidence}


class _Blends:
    """Makes the blends of many batches at once, since each pass over the large matrix is slow."""

    def __init__(
        self, model: FingerprintModel | None, spectra: Sequence[Spectrum], batches: Sequence[Batch]
    ) -> None:
        self._analogues = model.analogues if model else {}
        self._spectra, self._batches = spectra, batches
        self._made: dict[int, np.ndarray] = {}

    def resemblance(self, place: int, graphs: Any) -> np.ndarray:
        batch = self._batches[place]
        if not (analogues := self._analogues.get(POLARITIES[batch.is_negative])):
            return np.zeros((len(batch.rows), len(batch.members)))
        if place not in self._made:
            ahead = range(place, min(place + _SPECTRA_BLENDED_AT_ONCE, len(self._batches)))
            alike = [p for p in ahead if self._batches[p].is_negative == batch.is_negative]
            ends = np.cumsum([len(self._batches[p].rows) for p in alike])
            alike = alike[: np.searchsorted(ends, _SPECTRA_BLENDED_AT_ONCE, "right")]
            queries = [self._spectra[row] for p in alike for row in self._batches[p].rows]
            self._made |= zip(alike, np.split(analogues.blends(queries), ends), strict=False)
        return analogues.resemblance(self._made.pop(place), graphs, batch.mass, batch.mz)
