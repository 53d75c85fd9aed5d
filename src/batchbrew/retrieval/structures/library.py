"""Descriptions of structures, kept in a cache on disk."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Store
from batchbrew.formats.io.paths import PathLike, write_whole
from batchbrew.formats.molecules import structures
from batchbrew.retrieval.structures import description

_TASK_STRUCTURES = 2000


class Library:
    def __init__(self, engine: Engine, cache_dir: PathLike | None) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "batchbrew"
        version = f"{description.REVISION}-rdkit-{structures.rdkit('rdBase').rdkitVersion}"
        self._folder = Path(cache_dir or usual) / f"structures-{version}"
        self._engine = engine

    def properties(self, smiles: pl.Series) -> pl.DataFrame:
        """Mass, formula and charge, all null where the structure does not parse."""
        return self._cached(smiles, _properties)

    def structures(self, smiles: pl.Series) -> pl.DataFrame:
        """InChIKey block, formula, fingerprint and fragments. Null where it does not parse."""
        return self._cached(smiles, _structures)

    def _cached(
        self, smiles: pl.Series, stage: Callable[[Sequence[str], Store], pl.DataFrame]
    ) -> pl.DataFrame:
        wanted = smiles.drop_nulls().unique().sort()
        folder, tables = self._folder / stage.__name__.strip("_"), [stage([], self._engine.store)]
        for part in sorted(folder.glob("*.parquet")):
            with suppress(OSError, pl.exceptions.PolarsError):  # a damaged part is computed again
                rows = pl.scan_parquet(part, glob=False).filter(
                    pl.col("smiles").is_in(wanted.implode())
                )
                tables.append(rows.collect())
        missing = wanted.filter(~wanted.is_in(pl.concat(tables)["smiles"].implode())).to_list()
        if missing:
            n_tasks = -(-len(missing) // _TASK_STRUCTURES)
            tasks = [missing[first::n_tasks] for first in range(n_tasks)]
            with self._engine.in_processes(n_tasks > 1) as engine:
                tables.append(pl.concat(engine.map("Structures", stage, tasks)))
            tables[-1].write_parquet(data := BytesIO(), compression="lz4")
            with suppress(OSError):  # the job does not depend on a writable cache
                name = hashlib.sha256("\n".join(missing).encode()).hexdigest()[:24]
                write_whole(folder / f"{name}.parquet", data.getvalue())
        return pl.concat(tables).unique("smiles")


def _properties(smiles: Sequence[str], store: Store) -> pl.DataFrame:
    return description.weigh(smiles)


def _structures(smiles: Sequence[str], store: Store) -> pl.DataFrame:
    return description.describe(smiles)
