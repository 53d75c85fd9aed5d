"""The life of a job: its executor, its work folder and its result folder."""

import atexit
import hashlib
import logging
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import polars as pl

from batchbrew.engine.budget import Budget, default_limit, parse_size, usable_cores
from batchbrew.engine.engine import Engine
from batchbrew.engine.executors import Executor, ThreadExecutor
from batchbrew.engine.store import Store, TablePart
from batchbrew.errors import JobError, require, require_choice
from batchbrew.formats.output import OutputFolder
from batchbrew.formats.paths import PathLike, as_path, remove_folder
from batchbrew.formats.sources import Source
from batchbrew.formats.tables import FORMATS, scan_table

logger = logging.getLogger("batchbrew")


class JobOptions(TypedDict, total=False):
    """The keywords that every job takes. None of them changes a result."""

    out: PathLike | None
    format: str
    ray: str | None
    n_jobs: int | None
    memory_limit: int | str | None
    work_dir: PathLike | None
    n_partitions: int | None
    progress: bool


@dataclass
class Job:
    engine: Engine
    output: OutputFolder | None
    lends_work_files: bool = False

    def finish(
        self,
        tables: Mapping[str, Sequence[TablePart]],
        summary: Mapping[str, Any],
        files: Mapping[str, bytes],
    ) -> dict[str, pl.LazyFrame]:
        """Publish the result, if there is a folder for it, and return its tables."""
        for note in summary["notes"]:
            logger.warning("%s", note)
        pieces = {
            name: [part.piece for part in parts if part.piece.rows] or [parts[0].piece]
            for name, parts in tables.items()
        }
        if self.output is None:
            self.lends_work_files = any(p.path for table in pieces.values() for p in table)
            return {name: pl.concat(p.scan() for p in table) for name, table in pieces.items()}
        paths = {name: [p.path for p in table if p.path] for name, table in pieces.items()}
        placed = self.output.commit(paths, files, summary)
        return {name: scan_table(placed[name], parts[0].schema) for name, parts in tables.items()}


@contextmanager
def start_job(
    options: JobOptions, sources: Sequence[Source], outputs: Collection[str]
) -> Iterator[Job]:
    """`outputs` names the tables and documents that the job writes."""
    for name in options.keys() - JobOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    table_format = options.get("format", "parquet")
    require_choice("format", table_format, FORMATS)
    n_partitions, workers = options.get("n_partitions"), options.get("n_jobs")
    require(n_partitions is None or n_partitions >= 1, "n_partitions must be at least 1.")
    require(workers != 0, "n_jobs must be at least 1, or -1 for all cores.")
    limit = options.get("memory_limit")
    limit = default_limit() if limit is None else parse_size(limit)
    out, address = options.get("out"), options.get("ray")
    output = None if out is None else OutputFolder(as_path(out), table_format)
    folder = _work_folder(options.get("work_dir"), output)
    try:
        with ExitStack() as stack:
            if output is not None:
                output.open(outputs, [source.path for source in sources])
                stack.callback(output.close)
            cleanup = stack.enter_context(ExitStack())
            cleanup.callback(remove_folder, folder)
            executor, local_workers = _executor(address, workers if workers != -1 else None)
            stack.callback(executor.close)
            budget = Budget.within(limit, local_workers, on_ray=bool(address))
            store = Store(folder, budget.held_bytes, table_format if output else None)
            job = Job(
                Engine(executor, store, budget, n_partitions, options.get("progress", True)), output
            )
            yield job
            if job.lends_work_files:
                atexit.register(cleanup.pop_all().close)
    except OSError as error:
        raise JobError(
            f"Cannot write to {out or folder}: {error}. Check the free space and the permissions."
        ) from error


def _executor(address: str | None, workers: int | None) -> tuple[Executor, int]:
    """The executor, and how many of its workers share one machine's memory."""
    if address:
        from batchbrew.engine.ray_executor import RayExecutor

        pool = RayExecutor(address, workers)
        return pool, pool.workers_per_node
    threads = ThreadExecutor(min(max(workers or usable_cores(), 1), usable_cores()))
    return threads, threads.workers


def _work_folder(work_dir: PathLike | None, output: OutputFolder | None) -> Path:
    """A folder of this job's own, the same again for the same output folder."""
    if work_dir is None and output is not None:
        return output.private / "work"
    owner = str(output.path).encode() if output else os.urandom(16)
    parent = as_path(tempfile.gettempdir() if work_dir is None else work_dir)
    return parent / f"batchbrew-{hashlib.sha256(owner).hexdigest()[:16]}"
