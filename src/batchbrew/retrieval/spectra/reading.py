"""Files or a frame of spectra to datasets."""

from collections.abc import Sequence
from typing import Any

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.formats.io.sources import Source
from batchbrew.formats.molecules.spectra import read_spectra


def read_dataset(
    engine: Engine, given: Any, sources: Sequence[Source], extra: Sequence[str] = ()
) -> tuple[Dataset, Dataset]:
    """The usable spectra in the canonical columns, and the records that cannot be used.

    The latter have `run`, `spectrum_id`, `place`, `FAULT`, `feature_id`, `precursor_mz` and
    `retention_time`.
    """
    spectra, faulty = read_spectra(given, sources, extra)
    return Dataset.of(engine, [engine.store.put(spectra)]), Dataset.of(
        engine, [engine.store.put(faulty)]
    )
