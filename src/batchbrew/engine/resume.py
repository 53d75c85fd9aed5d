"""Finished tasks, recorded in the work folder so that a killed job can go on where it stopped.

A job runs the same stages on the same items every time, so a task is known by its stage's name
and its own number. The plan ties the records to the input and the options.
"""

import io
import json
import logging
import os
import pickle
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from itertools import count
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import polars as pl

from batchbrew.formats.io.paths import as_path, is_local, remove_folder, write_whole
from batchbrew.formats.results.documents import checksum

logger = logging.getLogger("batchbrew")


@dataclass(frozen=True)
class Plan:
    """What fixes a job's division into tasks."""

    job: str
    workers: int
    partition_bytes: int


class Records:
    """A record is a checksum, a line of JSON on the work files, and its task's pickled result."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        """Resume an earlier plan for this job if its partitions fit in memory, or start afresh."""
        self._plan_file, self._folder = folder / "plan.json", folder / "records"
        self._done: set[str] = set()
        self._numbers = count()
        with suppress(FileNotFoundError, ValueError, TypeError):
            earlier = Plan(**json.loads(self._plan_file.read_bytes()))
            if earlier.job == plan.job and earlier.partition_bytes <= plan.partition_bytes:
                if self._take_over():
                    self.plan, self.is_valid = earlier, True
                    return
                logger.warning(
                    "The work folder is damaged, so the job starts afresh. Its result is the same."
                )
        self.invalidate()
        remove_folder(folder)
        write_whole(self._plan_file, json.dumps(vars(plan)).encode())
        self.plan, self.is_valid = plan, True

    def __len__(self) -> int:
        return len(self._done)

    def __contains__(self, task: str) -> bool:
        return task in self._done

    def load(self, task: str) -> Any:
        result = (self._folder / task).read_bytes().split(b"\n", 2)[2]
        return _DataUnpickler(io.BytesIO(result)).load()

    def save(self, task: str, result: Any) -> None:
        (pickler := _DataPickler(stream := io.BytesIO())).dump(result)
        own = (path for path in pickler.paths if path.parent == self._folder.parent)
        self._write(task, stream.getvalue(), {path.name: _stamp(path) for path in own})

    def note_spent(self, paths: Collection[Path]) -> None:
        """Call this before removing work files, or their absence counts as damage."""
        self._write(f"spent-{os.urandom(8).hex()}", b"", {path.name: None for path in paths})

    def invalidate(self) -> None:
        self.is_valid = False
        self._plan_file.unlink(missing_ok=True)

    def _write(self, name: str, result: bytes, stamps: Mapping[str, str | None]) -> None:
        data = json.dumps([next(self._numbers), stamps]).encode() + b"\n" + result
        write_whole(self._folder / name, checksum(data).encode() + b"\n" + data)

    def _take_over(self) -> bool:
        """Adopt the stored records, unless one of them, or a file it needs, is lost or changed."""
        done, numbers = set(), []
        files: dict[str, str | None] = {}
        for path in (p for p in self._folder.iterdir() if not p.name.startswith(".")):
            stated, _, data = path.read_bytes().partition(b"\n")
            if not data or stated != checksum(data).encode():
                return False
            header, _, result = data.partition(b"\n")
            number, stamps = json.loads(header)
            numbers.append(number)
            files |= {name: s for name, s in stamps.items() if s is None or name not in files}
            done |= {path.name} if result else set()
        present = {path.name: path for path in self._folder.parent.iterdir()}
        if sorted(numbers) != list(range(len(numbers))) or any(
            stamp is not None and (name not in present or _stamp(present[name]) != stamp)
            for name, stamp in files.items()
        ):
            return False
        self._done, self._numbers = done, count(len(numbers))
        return True


def _stamp(path: Path) -> str | None:
    """Size and time, or None if the file is gone. Object storage writes whole, so it has none."""
    if not is_local(path):
        return ""
    with suppress(FileNotFoundError):
        return f"{(status := path.stat()).st_size} {status.st_mtime_ns}"
    return None


def _array(data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)[()]


def _frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc(io.BytesIO(data))


def _schema(empty: pl.DataFrame) -> pl.Schema:
    return empty.schema


def _dtype(schema: pl.Schema) -> pl.DataType:
    return schema.dtypes()[0]


class _DataPickler(pickle.Pickler):
    """Writes only what `_DataUnpickler` admits, and collects the paths that a result names."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.paths: set[Any] = set()

    def reducer_override(self, value: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if isinstance(value, np.ndarray | np.generic):
            np.save(stream := io.BytesIO(), value, allow_pickle=False)
            return _array, (stream.getvalue(),)
        if isinstance(value, pl.DataFrame):
            return _frame, (value.write_ipc(None).getvalue(),)
        if isinstance(value, pl.Schema):
            return _schema, (value.to_frame(),)
        if isinstance(value, pl.DataType):
            return _dtype, (pl.Schema({"value": value}),)
        if isinstance(value, PurePath) or hasattr(type(value), "storage_options"):
            self.paths.add(value)
            return as_path, (str(value),)
        return NotImplemented


class _DataUnpickler(pickle.Unpickler):
    """The work folder may be shared, so a record can hold our data types and run nothing."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "Counter") or (
            module.startswith("batchbrew.") and "." not in name
        ):
            found = super().find_class(module, name)
            is_record = isinstance(found, type) and (
                is_dataclass(found) or issubclass(found, tuple | dict)
            )
            if is_record or found in (_array, _frame, _schema, _dtype, as_path):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} has no place in a record")
