"""Frames between stages: in memory while they fit, else as Arrow files in the work folder."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from batchbrew.formats.io.paths import for_polars, make_folder, read_range, writing
from batchbrew.formats.results.tables import write_table

Step = Callable[[pl.LazyFrame], pl.LazyFrame | pl.DataFrame]
_STRING_VIEW_BYTES = 16
_WORTH_STREAMING = 60_000


def collect(query: pl.LazyFrame, n_rows: int) -> pl.DataFrame:
    """The streaming engine is quicker on many rows, but slower to start."""
    return query.collect(engine="streaming" if n_rows > _WORTH_STREAMING else "in-memory")


def left_joined(
    rows: pl.DataFrame, other: pl.DataFrame | pl.LazyFrame, on: Sequence[str]
) -> pl.DataFrame:
    """The rows in their order, with the columns of the one row of `other` that has their key.

    Joined in memory, since the streaming engine is slow to keep the order.
    """
    found = rows.lazy().select(on).join(other.lazy(), list(on), "left", maintain_order="left")
    return rows.hstack(found.drop(on).collect(engine="in-memory").get_columns())


@dataclass(eq=False)
class Piece:
    """A stored frame, or one bucket of a shuffle file."""

    rows: int
    size: int
    columns: tuple[str, ...] = ()
    frame: pl.DataFrame | None = None
    path: Path | None = None
    extent: tuple[int, int] | None = None
    first_row: int | None = None
    """Set where the piece is only some of the rows of its frame or file."""

    def __getstate__(self) -> dict[str, object]:
        """Only its own rows travel to another process."""
        if self.frame is None or self.first_row is None:
            return vars(self)
        return vars(self) | {"frame": self.read(), "first_row": None}

    def part(self, first: int, rows: int) -> "Piece":
        size = self.size * rows // max(self.rows, 1)
        return replace(self, rows=rows, size=size, first_row=first)

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return Partition([self]).read(columns)

    def scan(self) -> pl.LazyFrame:
        if self.frame is not None:
            return self.frame.slice(self.first_row or 0, self.rows).lazy()
        assert self.path is not None, "the piece was released"
        if self.extent is not None:
            return pl.read_ipc(read_range(self.path, *self.extent)).lazy()
        table = pl.scan_ipc(**for_polars(self.path), hive_partitioning=False)
        return table if self.first_row is None else table.slice(self.first_row, self.rows)


@dataclass(frozen=True)
class Partition:
    """Stored rows, and what is still to be done to them."""

    pieces: Sequence[Piece]
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> "Partition":
        return Partition(self.pieces, self.steps + steps)

    def scan(self) -> pl.LazyFrame:
        tables = [piece.scan() for piece in self.pieces]
        rows = tables[0] if len(tables) == 1 else pl.concat(tables, how="diagonal_relaxed")
        for step in self.steps:
            rows = step(rows).lazy()
        return rows

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Of `columns`, those that there are."""
        first = self.pieces[0]
        if first.frame is not None and len(self.pieces) == 1 and not self.steps:
            frame = first.frame.slice(first.first_row or 0, first.rows)
            return frame if columns is None else frame[[c for c in columns if c in frame]]
        rows = self.scan()
        if columns is not None:
            rows = rows.select(pl.selectors.by_name(*columns, require_all=False))
        return rows.collect(engine="in-memory")


@dataclass(eq=False)
class Scattered:
    """A frame split into buckets, as the offsets of each in rows and, in a file, in bytes."""

    whole: Piece
    row_offsets: np.ndarray
    byte_offsets: np.ndarray | None = None

    def __getitem__(self, bucket: int) -> Piece:
        first, end = self.row_offsets[bucket : bucket + 2].tolist()
        size = self.whole.size * (end - first) // max(self.whole.rows, 1)
        if self.byte_offsets is None:
            assert self.whole.frame is not None
            return self.whole.part(first, end - first)
        # Every empty bucket is served by the empty frame at the head of the file.
        start, stop = self.byte_offsets[bucket : bucket + 2].tolist()
        extent = (start, stop) if end > first else (0, int(self.byte_offsets[0]))
        return replace(self.whole, rows=end - first, size=size, extent=extent)


@dataclass(eq=False)
class TablePart:
    """Part of a result table: a finished file if the job has an output folder, else a piece."""

    schema: pl.Schema
    piece: Piece


def bucket_of(keys: np.ndarray, n_buckets: int | np.ndarray) -> np.ndarray:
    """Scales the low 32 bits to the number of buckets, which is quicker than a remainder."""
    return ((keys & 0xFFFFFFFF) * n_buckets >> 32).view(np.int64)


def frame_bytes(frame: pl.DataFrame) -> int:
    views = sum(dtype == pl.String for dtype in frame.dtypes) * _STRING_VIEW_BYTES
    return int(frame.estimated_size()) + views * frame.height


class Lease:
    """Keeps the pieces of a stage stored for as long as something refers to it."""

    def __init__(self, store: "Store", pieces: Sequence[Piece]) -> None:
        self.end = weakref.finalize(self, store.discard, pieces)
        self.end.atexit = False


class Store:
    def __init__(self, folder: Path, held_bytes: int, table_format: str | None) -> None:
        self.folder = folder
        self.held_bytes = held_bytes
        self.table_format = table_format
        self.before_removing: Callable[[set[Path]], None] = lambda paths: None
        self._held = 0
        self._discarded: list[Piece] = []
        self._lock = threading.RLock()  # garbage collection can re-enter `_add_held`

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Store, (self.folder, 0, self.table_format)  # a worker's copy stores only files

    def put(self, frame: pl.DataFrame) -> Piece:
        piece = self._hold(frame)
        if piece.frame is None:
            piece.path = self._new_path("arrow")
            with writing(piece.path) as stream:
                frame.write_ipc(stream)
        return piece

    def scatter(self, frame: pl.DataFrame, buckets: np.ndarray, n_buckets: int) -> Scattered:
        """Split by bucket number. Rows keep their order within a bucket."""
        buckets = buckets.astype(np.min_scalar_type(n_buckets))
        if (buckets[1:] < buckets[:-1]).any():
            order = np.argsort(buckets, kind="stable")
            frame, buckets = frame.rechunk()[order], buckets[order]
        offsets = np.searchsorted(buckets, np.arange(n_buckets + 1, dtype=buckets.dtype))
        whole = self._hold(frame)
        if whole.frame is not None:
            return Scattered(whole, offsets)
        whole.path = self._new_path("shuffle")
        with whole.path.open("wb") as stream:
            sizes = [stream.write(frame.clear().write_ipc(None).getvalue())]
            for first, rows in zip(offsets.tolist(), np.diff(offsets).tolist(), strict=False):
                data = frame.slice(first, rows).write_ipc(None).getbuffer() if rows else b""
                sizes.append(stream.write(data))
        return Scattered(whole, offsets, np.cumsum(sizes))

    def emit(self, table: pl.DataFrame) -> TablePart:
        if self.table_format is None:
            return TablePart(table.schema, self.put(table))
        path = self._new_path(self.table_format)
        write_table(table, path, self.table_format)
        return TablePart(table.schema, Piece(table.height, 0, path=path))

    def discard(self, pieces: Iterable[Piece]) -> None:
        """Files stay until the next stage is done, so that a job that fails before can resume."""
        for piece in pieces:
            piece.frame = None
            self._discarded.append(piece)

    def sweep(self) -> None:
        discarded, self._discarded = self._discarded, []
        self.release(discarded)

    def release(self, pieces: Iterable[Piece]) -> None:
        """Free pieces that no later stage reads."""
        paths = set()
        for piece in pieces:
            piece.frame = None
            if piece.path is not None:
                paths.add(piece.path)
        if paths:
            self.before_removing(paths)
        for path in paths:
            path.unlink(missing_ok=True)

    def _hold(self, frame: pl.DataFrame) -> Piece:
        piece = Piece(frame.height, frame_bytes(frame), tuple(frame.columns))
        with self._lock:
            if self._held + piece.size < self.held_bytes:
                piece.frame = frame.clone()
                self._add_held(piece.size)
                weakref.finalize(piece.frame, self._add_held, -piece.size).atexit = False
        return piece

    def _add_held(self, size: int) -> None:
        with self._lock:
            self._held += size

    def _new_path(self, extension: str) -> Path:
        # A retried task must not write over the file of an attempt that may still be running.
        make_folder(self.folder)
        return self.folder / f"{os.urandom(12).hex()}.{extension}"
