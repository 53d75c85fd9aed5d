"""A first pass over the calibration lists: how many molecules, and is their truth listed?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.lists.candidates import Candidates
from batchbrew.conformal.lists.form import Lists
from batchbrew.engine.store import Store
from batchbrew.errors import require
from batchbrew.stats.segments import count_distinct

_IDS_TO_COMPARE = 20_000


@dataclass(frozen=True)
class Survey:
    ids_are_positions: bool
    """Identifiers such as 1, 2, 3 in every list do not say which spectra share a molecule."""
    n_molecules: int
    """Among the spectra that list their truth."""
    n_listed: int
    n_unlisted: int
    n_candidates: int
    n_repeats: int
    n_unknown: int
    """Spectra without a known truth, which are in no other count."""


def surveyed(candidates: Candidates, sign: int) -> Survey:
    counts, longest, ids, molecules = zip(*candidates.each("Surveying", _survey, sign), strict=True)
    n_spectra, n_listed, *others = np.sum(counts, axis=0).tolist()
    require(
        n_spectra,
        "No spectrum has a known truth. Fill in the column 'is_correct', or give a `truth` file "
        "with these spectra's identifiers.",
    )
    require(
        n_listed,
        f"The truth is missing from all {n_spectra:,} lists: no candidate is correct. Check that "
        "the truth and the candidates name molecules alike, or widen the candidate search.",
    )
    are_positions = count_distinct(np.concatenate(ids)) <= max(longest)
    n_molecules = count_distinct(np.concatenate([both[are_positions] for both in molecules]))
    return Survey(are_positions, n_molecules, n_listed, n_spectra - n_listed, *others)


def _survey(lists: Lists, store: Store) -> tuple[Any, ...]:
    """One partition's counts, longest list, some candidate keys, and molecules.

    The molecules come twice, for either answer to whether identifiers are positions.
    """
    lengths, listed = lists.lengths[lists.has_truth], lists.is_listed
    n_unknown = len(listed) - len(lengths)
    counts = len(lengths), np.count_nonzero(listed), lengths.sum(), lists.n_repeats, n_unknown
    ids = lists.table.get_column("candidate_key", default=pl.Series(dtype=pl.UInt64))
    ids = ids.unique().head(max(_IDS_TO_COMPARE, int(lists.lengths.max()) + 1))
    molecules = lists.molecules(False)[listed], lists.molecules(True)[listed]
    return counts, int(lengths.max(initial=0)), ids.to_numpy(), molecules
