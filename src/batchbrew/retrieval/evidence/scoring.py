"""The stage that scores spectra against their lists."""

import numpy as np
import polars as pl

from batchbrew.engine.store import Store
from batchbrew.retrieval.evidence import peaks as evidence
from batchbrew.retrieval.evidence.network import FingerprintModel, binned
from batchbrew.retrieval.spectra.adducts import parse_adduct
from batchbrew.stats.segments import rows_by_value

_SPECTRA_AT_ONCE = 32
_DECIMALS = 6


def score_lists(
    item: tuple[pl.DataFrame, pl.DataFrame],
    store: Store,
    model: FingerprintModel | None,
    fragment_ppm: float,
) -> pl.DataFrame:
    """Spectra of one list are scored together, so its fragments are sorted once."""
    spectra, lists = item
    columns = {
        name: lists[name].to_list() for name in ("formula", "bits", "masses", "costs", "n_bonds")
    }
    members = dict(rows_by_value(lists["list"].to_numpy()))
    peaks = [
        (np.array(mzs), np.array(intensities), precursor, adduct)
        for mzs, intensities, precursor, name, is_negative in spectra.select(
            "mzs", "intensities", "precursor_mz", "adduct", "is_negative"
        ).iter_rows()
        if (adduct := parse_adduct(name, is_negative))
    ]
    bins = binned(spectra)[:, model.bins] if model else None
    pairs, values = [], []
    for number, rows in rows_by_value(spectra["list"].to_numpy()):
        own = members[number]
        candidates = {name: cells[own[0] : own[-1] + 1] for name, cells in columns.items()}
        for first in range(0, len(rows), _SPECTRA_AT_ONCE):
            some = rows[first : first + _SPECTRA_AT_ONCE]
            found = evidence.evidence(
                evidence.Peaks.of([peaks[row] for row in some], fragment_ppm), candidates
            )
            if model and bins is not None:
                score = model.cosines(bins[some], candidates["bits"])
            else:
                score = evidence.combined(found)
            pairs.append((np.repeat(some, len(own)), np.tile(own, len(some))))
            values.append(np.stack([score, *found.values()]).reshape(1 + len(found), -1))
    spectrum, candidate = np.hstack(pairs)
    names = ["score", *(f"evidence_{name}" for name in evidence.NAMES)]
    table = spectra.select("run", "spectrum_id", "precursor_mz", "adduct", "truth")[spectrum]
    table = table.hstack(lists.select("smiles", "formula", candidate_id="inchikey")[candidate])
    return table.select(
        "run",
        "spectrum_id",
        "candidate_id",
        *map(pl.Series, names, np.hstack(values).round(_DECIMALS)),
        "smiles",
        "formula",
        "adduct",
        "precursor_mz",
        is_correct=pl.col("truth") == pl.col("candidate_id"),
        molecule="truth",
    )
