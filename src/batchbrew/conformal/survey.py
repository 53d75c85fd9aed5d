"""A first pass over the calibration lists: how many molecules, and is their truth listed?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchbrew.conformal.describe import molecule_keys
from batchbrew.conformal.lists import Partition, load
from batchbrew.conformal.settings import Settings
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Store
from batchbrew.errors import require
from batchbrew.stats.segments import count_distinct

_IDS_TO_COMPARE = 20_000


@dataclass(frozen=True)
class Survey:
    n_molecules: int
    """Of the spectra that list their truth."""
    n_unlisted: int
    n_candidates: int
    n_repeats: int
    n_unknown: int
    """Spectra without a known truth, which are in no other count."""
    ids_are_positions: bool
    """Identifiers such as 1, 2, 3 in every list do not say which spectra share a molecule."""


@dataclass
class _Part:
    n_spectra: int
    n_listed: int
    n_candidates: int
    n_repeats: int
    n_unknown: int
    longest: int
    some_ids: np.ndarray
    molecules: tuple[np.ndarray, np.ndarray] | None
    """By their identifiers, and without. None for an array, where each spectrum is its own."""


def surveyed(engine: Engine, partitions: Sequence[Partition], settings: Settings) -> Survey:
    parts = engine.map("Surveying", _survey, partitions, sign=settings.sign)
    n_spectra = sum(part.n_spectra for part in parts)
    require(
        n_spectra,
        "No spectrum has a known truth: is_correct is empty, or the truth file is for others.",
    )
    n_listed = sum(part.n_listed for part in parts)
    require(
        n_listed,
        f"The truth is missing from all {n_spectra:,} lists: no row has is_correct. Check that "
        "the truth and the candidates name molecules alike, or widen the candidate search.",
    )
    n_ids = count_distinct(np.concatenate([part.some_ids for part in parts]))
    are_positions = n_ids <= max(part.longest for part in parts)
    molecules = [part.molecules[are_positions] for part in parts if part.molecules]
    return Survey(
        count_distinct(np.concatenate(molecules)) if molecules else n_listed,
        n_spectra - n_listed,
        sum(part.n_candidates for part in parts),
        sum(part.n_repeats for part in parts),
        sum(part.n_unknown for part in parts),
        are_positions,
    )


def _survey(partition: Partition, store: Store, sign: int) -> _Part:
    lists = load(partition, sign)
    known, listed = lists.has_truth, lists.is_listed
    ids, molecules = np.zeros(0, np.uint64), None
    if lists.table is not None:
        enough = max(_IDS_TO_COMPARE, int(lists.lengths.max()) + 1)
        ids = lists.table["candidate_key"].unique().head(enough).to_numpy()
        molecules = molecule_keys(lists, False)[listed], molecule_keys(lists, True)[listed]
    lengths = lists.lengths[known]
    return _Part(
        len(lengths),
        int(np.count_nonzero(listed)),
        int(lengths.sum()),
        lists.n_repeats,
        len(known) - len(lengths),
        int(lengths.max(initial=0)),
        ids,
        molecules,
    )
