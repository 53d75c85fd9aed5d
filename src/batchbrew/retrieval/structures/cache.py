"""What has been computed of structures, kept on disk from job to job.

It is an SQLite file, so a task reads only its own rows however many there are, and jobs can share
it. Each row has a checksum. Whatever cannot be read or written is computed again.
"""

import json
import marshal
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.molecules import structures
from batchbrew.retrieval.structures import description

_PATIENCE_SECONDS = 20
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_MARSHAL_VERSION = 4
_WANTED = "FROM json_each(?) AS wanted CROSS JOIN rows ON rows.smiles = wanted.value"


@dataclass(frozen=True)
class Cached:
    """A function from SMILES to a table with a row for each, cached in the file `path`."""

    compute: Callable[[Sequence[str]], pl.DataFrame]
    path: Path

    def __call__(self, smiles: pl.Series) -> pl.DataFrame:
        wanted, rows = smiles.drop_nulls().unique(maintain_order=True).to_list(), {}
        empty = self.compute([])
        if not wanted:
            return empty
        with self._database() as database:
            query = f"SELECT smiles, checksum, data {_WANTED}"
            for text, checksum, data in database.execute(query, [json.dumps(wanted)]):
                if isinstance(data, bytes) and checksum == _checksum(text, data):
                    rows[text] = marshal.loads(data)
        found = pl.DataFrame(list(rows.values()), empty.schema, orient="row")
        missing = [text for text in wanted if text not in rows]
        return pl.concat([found, self._computed(missing)]) if missing else found

    def n_missing(self, smiles: pl.Series) -> int:
        wanted, n_found = smiles.drop_nulls().unique().to_list(), 0
        if wanted:
            with self._database() as database:
                query = f"SELECT count(*) {_WANTED}"
                (n_found,) = database.execute(query, [json.dumps(wanted)]).fetchone()
        return len(wanted) - n_found

    def _computed(self, smiles: Sequence[str]) -> pl.DataFrame:
        table = self.compute(smiles)
        packed = (marshal.dumps(row, _MARSHAL_VERSION) for row in table.iter_rows())
        rows = [(s, _checksum(s, d), d) for s, d in zip(table["smiles"], packed, strict=True)]
        with self._database() as database, database:
            database.executemany("REPLACE INTO rows VALUES (?, ?, ?)", rows)
        return table

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(self.path, _PATIENCE_SECONDS)
        except (OSError, sqlite3.Error):
            connection = sqlite3.connect(":memory:")
        with closing(connection):
            with self._forgiving():
                connection.executescript(
                    "PRAGMA synchronous = OFF; PRAGMA page_size = 16384;"
                    "CREATE TABLE IF NOT EXISTS rows (smiles TEXT PRIMARY KEY, checksum, data)"
                )
            with self._forgiving():
                yield connection

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """Ignore the cache's failures, and delete it if it is damaged."""
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
                with suppress(OSError):
                    self.path.unlink()


def _checksum(smiles: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(smiles.encode()))


@dataclass(frozen=True)
class StructureCache:
    """The functions of `description`, each with its own file. It can travel to any task."""

    weigh: Cached
    describe: Cached
    fingerprint: Cached

    @classmethod
    def at(cls, cache_dir: PathLike | None) -> "StructureCache":
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "batchbrew"
        version = f"{description.REVISION}-rdkit-{structures.rdkit('rdBase').rdkitVersion}"
        folder = Path(cache_dir or usual).absolute() / f"structures-{version}"
        return cls(
            Cached(description.weigh, folder / "masses.sqlite"),
            Cached(description.describe, folder / "descriptions.sqlite"),
            Cached(description.fingerprint, folder / "fingerprints.sqlite"),
        )
