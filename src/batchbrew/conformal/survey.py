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
from batchbrew.stats.segments import count_distinct, segment_starts

_IDS_TO_COMPARE = 20_000


@dataclass(frozen=True)
class Survey:
    n_molecules: int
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
    missing = (n_spectra - sum(part.n_listed for part in parts)) / n_spectra
    require(
        missing <= settings.alpha,
        f"The truth is missing from {missing:.1%} of the {n_spectra:,} lists (no row has "
        f"is_correct), so coverage cannot exceed {1 - missing:.1%}. Raise alpha above "
        f"{missing:.3f}, or widen the candidate search. Where the truth is not known, leave "
        "is_correct empty.",
    )
    n_ids = count_distinct(np.concatenate([part.some_ids for part in parts]))
    are_positions = n_ids <= max(part.longest for part in parts)
    molecules = [part.molecules[are_positions] for part in parts if part.molecules]
    return Survey(
        count_distinct(np.concatenate(molecules)) if molecules else n_spectra,
        sum(part.n_candidates for part in parts),
        sum(part.n_repeats for part in parts),
        sum(part.n_unknown for part in parts),
        are_positions,
    )


def _survey(partition: Partition, store: Store, sign: int) -> _Part:
    lists = load(partition, sign)
    known, ids, molecules = lists.has_truth, np.zeros(0, np.uint64), None
    if lists.table is not None:
        enough = max(_IDS_TO_COMPARE, int(lists.lengths.max()) + 1)
        ids = lists.table["candidate_key"].unique().head(enough).to_numpy()
        molecules = molecule_keys(lists, False)[known], molecule_keys(lists, True)[known]
    lengths = lists.lengths[known]
    return _Part(
        len(lengths),
        len(segment_starts(lists.correct_spectra)),
        int(lengths.sum()),
        lists.n_repeats,
        len(known) - len(lengths),
        int(lengths.max(initial=0)),
        ids,
        molecules,
    )
