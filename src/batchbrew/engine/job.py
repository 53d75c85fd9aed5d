"""The life of a job: its executor, its work folder and its result folder."""

import atexit
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

import polars as pl

from batchbrew import __version__
from batchbrew.engine.budget import Budget, default_limit, parse_size, usable_cores
from batchbrew.engine.engine import Engine
from batchbrew.engine.executors.local import Executor, ThreadExecutor
from batchbrew.engine.executors.ray_start import connected
from batchbrew.engine.executors.signals import sigterm_as_exit
from batchbrew.engine.resume import Plan, Records
from batchbrew.engine.store import Store, TablePart
from batchbrew.engine.tasks import expected_bytes
from batchbrew.errors import InputError, JobError, require, require_choice, spelled
from batchbrew.formats.io.paths import PathLike, as_path, remove_folder
from batchbrew.formats.io.sources import Source, require_unchanged
from batchbrew.formats.results.output import OutputFolder
from batchbrew.formats.results.tables import FORMATS, scan_table

logger = logging.getLogger("batchbrew")
_REPORT = "report.html"
_LONG_HEAVY_JOB = 1 << 20
Renderer = Callable[[Mapping[str, Any]], bytes]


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
    report: bool | Renderer | None


@dataclass
class Job:
    engine: Engine
    output: OutputFolder | None
    report: Renderer | None
    inputs: list[Source]
    """The files that must not change while the job runs."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """What is known of the input before it is read, for the summary."""
    notes: list[str] = field(default_factory=list)
    """Notes for the summary that the user has been shown already."""
    lends_work_files: bool = False
    """Whether the returned tables read from the work folder, which must then outlive the job."""

    def finish(
        self,
        tables: Mapping[str, Sequence[TablePart]],
        summary: dict[str, Any],
        files: Mapping[str, bytes],
    ) -> dict[str, pl.LazyFrame]:
        """Publish the result, if there is a folder for it, and return its tables."""
        require_unchanged(self.inputs)
        self.inputs = []  # extending a cohort in place replaces its own inputs
        for note in summary["notes"]:
            logger.warning("%s", note)
        summary.update(self.provenance, notes=list(map(spelled, [*self.notes, *summary["notes"]])))
        pieces = {
            name: [part.piece for part in parts if part.piece.rows] or [parts[0].piece]
            for name, parts in tables.items()
        }
        if self.output is None:
            self.lends_work_files = any(p.path for table in pieces.values() for p in table)
            return {name: pl.concat(p.scan() for p in table) for name, table in pieces.items()}
        paths = {name: [p.path for p in table if p.path] for name, table in pieces.items()}
        files = {**files, _REPORT: self.report(summary)} if self.report else files
        if self.engine.records is not None:
            self.engine.records.invalidate()  # their files are about to move
        with _writing_to(self.output.path):
            placed = self.output.commit(paths, files, summary)
        return {name: scan_table(placed[name], parts[0].schema) for name, parts in tables.items()}


@contextmanager
def locked_output(options: JobOptions) -> Iterator[OutputFolder | None]:
    """The job's result folder, if it has one, which no other job can write to meanwhile."""
    for name in options.keys() - JobOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    table_format, out = options.get("format", "parquet"), options.get("out")
    require_choice("format", table_format, FORMATS)
    with sigterm_as_exit():
        if out is None:
            yield None
            return
        with _writing_to(out), (output := OutputFolder(as_path(out), table_format)).locked():
            yield output


@contextmanager
def _writing_to(place: object, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobError(
            f"Cannot write to {place}: {error}. Check the free space and the permissions{remedy}."
        ) from error


@contextmanager
def start_job(
    options: JobOptions,
    sources: Sequence[Source],
    outputs: Collection[str],
    recipe: Callable[[], object] | None = None,
    other_bytes: int = 0,
    output: OutputFolder | None = None,
    is_heavy: bool = False,
) -> Iterator[Job]:
    """`outputs` names the tables and documents that the job writes.

    The repr of `recipe()` must cover all that decides the result, besides the sources. A job
    without a recipe cannot resume.
    `other_bytes` is the size of what the job reads besides its sources.
    `output` is for a caller that has entered `locked_output` already.
    `is_heavy` marks a job that takes long on a small input. It gets room for worker processes,
    and can resume even if its input fits in memory.
    """
    with ExitStack() as stack:
        output = output or stack.enter_context(locked_output(options))
        report = _renderer(options, output)
        if output is not None:
            names = [*outputs, *[_REPORT] * bool(report)]
            output.require_room(names, [source.path for source in sources])
        folder = _work_folder(options.get("work_dir"), output)
        stack.enter_context(_writing_to(f"the work folder {folder}", ", or set `work_dir`"))
        cleanup = stack.enter_context(ExitStack())
        store = Store(folder, 0, output.table_format if output else None)
        resumable = output is not None and sources and recipe is not None
        recipe = recipe if resumable else None
        with _engine(options, sources, store, recipe, other_bytes, is_heavy) as engine:
            cleanup.callback(_remove_work, folder, output)
            job = Job(engine, output, report, list(sources))
            try:
                yield job
            except (KeyboardInterrupt, SystemExit, JobError):
                if engine.records is not None and engine.records.is_valid:
                    cleanup.pop_all()  # a rerun can use what is done
                raise
            except InputError:
                require_unchanged(job.inputs)  # a file that changed meanwhile is the real cause
                raise
        if job.lends_work_files:
            atexit.register(cleanup.pop_all().close)


@contextmanager
def _engine(
    options: JobOptions,
    sources: Sequence[Source],
    store: Store,
    recipe: Callable[[], object] | None,
    other_bytes: int,
    is_heavy: bool,
) -> Iterator[Engine]:
    n_partitions = options.get("n_partitions")
    require(n_partitions is None or n_partitions >= 1, "`n_partitions` must be at least 1.")
    with _executor(options, sources, store.folder) as (executor, budget):
        if is_heavy and isinstance(executor, ThreadExecutor):
            budget = budget.with_processes(executor.workers)
        size = sum(map(expected_bytes, sources), other_bytes)
        fits, is_long = 1.2 * size < budget.held_bytes, is_heavy and size > _LONG_HEAVY_JOB
        records = None
        if recipe is not None and (not fits or is_long or options.get("work_dir")):
            job = repr((__version__, sources, recipe(), store.table_format, n_partitions)).encode()
            plan = Plan(hashlib.sha256(job).hexdigest(), executor.workers, budget.partition_bytes)
            records = Records(store.folder, plan)
            store.before_removing = records.note_spent
            budget = replace(budget, partition_bytes=records.plan.partition_bytes)
            if records:
                logger.warning("Resuming: %d finished tasks are reused.", len(records))
        elif fits:
            store.held_bytes = budget.held_bytes
        yield Engine(executor, store, budget, n_partitions, options.get("progress", True), records)


@contextmanager
def _executor(
    options: JobOptions, sources: Sequence[Source], work_folder: Path
) -> Iterator[tuple[Executor, Budget]]:
    workers = None if options.get("n_jobs") == -1 else options.get("n_jobs")
    require(workers is None or workers >= 1, "`n_jobs` must be 1 or more, or -1 for all cores.")
    address, limit = options.get("ray"), options.get("memory_limit")
    limit = None if limit is None else parse_size(limit)
    is_given = limit is not None
    if not address:
        with closing(ThreadExecutor(min(workers or usable_cores(), usable_cores()))) as local:
            yield local, Budget.within(limit or default_limit(), local.threads, False, is_given)
        return
    with connected(address, workers or usable_cores()):
        from batchbrew.engine.executors.ray_executor import RayExecutor

        pool = RayExecutor(workers, sources, None if address == "local" else work_folder)
        if address != "local":
            limit = limit or pool.node_memory
        yield pool, Budget.within(limit or default_limit(), pool.workers_per_node, True, is_given)


def _renderer(options: JobOptions, output: OutputFolder | None) -> Renderer | None:
    if output is None or not (report := options.get("report", True)):
        return None
    if "report" not in options and output.has_foreign(_REPORT):
        logger.warning(
            "No report is written, because %s is in the way and was not written by batchbrew. "
            "Move it to get one.",
            output.path / _REPORT,
        )
        return None
    from batchbrew.report import render_report  # its chart library takes time to load

    return report if callable(report) else render_report


def _remove_work(folder: Path, output: OutputFolder | None) -> None:
    if output is None or not output.is_taken_over():  # a job that took the lock owns it now
        remove_folder(folder)


def _work_folder(work_dir: PathLike | None, output: OutputFolder | None) -> Path:
    """The same output folder always gives the same work folder, so that a rerun can resume."""
    if work_dir is None and output is not None:
        return output.private / "work"
    owner = os.fsencode(str(output.path)) if output else os.urandom(16)
    parent = as_path(tempfile.gettempdir() if work_dir is None else work_dir)
    return parent / f"batchbrew-{hashlib.sha256(owner).hexdigest()[:16]}"
