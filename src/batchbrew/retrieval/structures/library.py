"""What is computed once per structure, and kept in a cache on disk."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Store
from batchbrew.formats.io.paths import PathLike, write_whole
from batchbrew.formats.molecules import structures
from batchbrew.retrieval.evidence.fragments import MOST_ATOMS, fragment
from batchbrew.retrieval.spectra.adducts import plain_formula

_CACHE_VERSION = 3
_LONGEST_SMILES = 2000
_TASK_STRUCTURES = 2000
_PROPERTIES = {
    "smiles": pl.String,
    "mass": pl.Float64,
    "formula": pl.String,
    "own_charge": pl.Int64,
}
# Arrays are kept as bytes, which is by far the quickest way in and out of a frame.
_STRUCTURES = {
    "smiles": pl.String,
    "inchikey": pl.String,
    "formula": pl.String,
    **dict.fromkeys(("bits", "masses", "costs", "n_bonds"), pl.Binary),
}


class Library:
    def __init__(self, engine: Engine, cache_dir: PathLike | None) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "batchbrew"
        version = f"{_CACHE_VERSION}-rdkit-{structures.rdkit('rdBase').rdkitVersion}"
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


def _parsed(smiles: str) -> object:
    return structures.parse_smiles(smiles) if len(smiles) <= _LONGEST_SMILES else None


def _formula(molecule: object) -> str:
    return plain_formula(structures.rdkit("Chem.rdMolDescriptors").CalcMolFormula(molecule))


def _properties(smiles: Sequence[str], store: Store) -> pl.DataFrame:
    weigh = structures.rdkit("Chem.rdMolDescriptors").CalcExactMolWt
    charge = structures.rdkit().GetFormalCharge
    molecules = ((text, _parsed(text)) for text in smiles)
    rows = [
        (text, None, None, None) if m is None else (text, weigh(m), _formula(m), charge(m))
        for text, m in molecules
    ]
    return pl.DataFrame(rows, _PROPERTIES, orient="row")


def _structures(smiles: Sequence[str], store: Store) -> pl.DataFrame:
    rows: list[tuple[object, ...]] = []
    for text in smiles:
        molecule: Any = _parsed(text)
        key = structures.inchikey_block(molecule)
        if not key:
            rows.append((text, *[None] * 6))
            continue
        is_small = molecule.GetNumAtoms() <= MOST_ATOMS
        arrays = (
            structures.fingerprint_bits(molecule),
            *(fragment(molecule) if is_small else [np.zeros(0)] * 3),
        )
        rows.append((text, key, _formula(molecule), *(array.tobytes() for array in arrays)))
    return pl.DataFrame(rows, _STRUCTURES, orient="row")


def unpacked(column: Sequence[bytes], dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Arrays of several structures end to end, and the structure that each value belongs to."""
    sizes = np.array([len(data) for data in column]) // np.dtype(dtype).itemsize
    return np.frombuffer(b"".join(column), dtype), np.repeat(np.arange(len(sizes)), sizes)


def fingerprint_matrix(fingerprints: pl.Series) -> Any:
    from scipy.sparse import csr_array

    bits, owners = unpacked(fingerprints.to_list(), np.uint16)
    cells = owners.astype(np.int32), bits.astype(np.int32)
    return csr_array(
        (np.ones(len(bits), np.float32), cells), (len(fingerprints), structures.FINGERPRINT_BITS)
    )
