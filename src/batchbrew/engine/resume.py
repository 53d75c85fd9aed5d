"""Finished tasks, recorded in the work folder so that a killed job can go on where it stopped.

A job runs the same stages on the same items every time, so a task is known by its stage's name
and its own number. The plan ties the records to the input and the options.
"""

import io
import json
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import polars as pl

from batchbrew.formats.io.paths import as_path, remove_folder, write_whole


@dataclass(frozen=True)
class Plan:
    """What fixes a job's division into tasks."""

    job: str
    workers: int
    partition_bytes: int


class Records:
    def __init__(self, folder: Path, plan: Plan) -> None:
        """Take over an earlier plan for this job if its partitions fit. Otherwise start afresh."""
        self._plan_file, self._folder = folder / "plan.json", folder / "records"
        self._done: set[str] = set()
        with suppress(FileNotFoundError, ValueError, TypeError):
            earlier = Plan(**json.loads(self._plan_file.read_bytes()))
            if earlier.job == plan.job and earlier.partition_bytes <= plan.partition_bytes:
                self._done = {path.name for path in self._folder.iterdir()}
                self.plan = earlier
                return
        self.plan = plan
        self.invalidate()
        remove_folder(folder)
        write_whole(self._plan_file, json.dumps(vars(plan)).encode())

    def __len__(self) -> int:
        return len(self._done)

    def __contains__(self, task: str) -> bool:
        return task in self._done

    def load(self, task: str) -> Any:
        return _DataUnpickler(io.BytesIO((self._folder / task).read_bytes())).load()

    def save(self, task: str, result: Any) -> None:
        _DataPickler(stream := io.BytesIO()).dump(result)
        write_whole(self._folder / task, stream.getvalue())

    def invalidate(self) -> None:
        self._plan_file.unlink(missing_ok=True)


def _array(data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)[()]


def _frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc(io.BytesIO(data))


def _schema(empty: pl.DataFrame) -> pl.Schema:
    return empty.schema


def _dtype(schema: pl.Schema) -> pl.DataType:
    return schema.dtypes()[0]


class _DataPickler(pickle.Pickler):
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
