"""What the jobs on spectra share: their inputs, the cache, and stages that report problems."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.job import Job, JobOptions, start_job
from batchbrew.engine.store import Partition, Piece, Store, TablePart
from batchbrew.errors import InputError, listing
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.io.sources import SPECTRA, Source, find_sources
from batchbrew.formats.molecules.peak_lists import FAULT
from batchbrew.formats.tables.frames import is_frame, like
from batchbrew.retrieval.problems import SKIPPED, Log, Problems
from batchbrew.retrieval.spectra.reading import read_dataset
from batchbrew.retrieval.structures.cache import StructureCache
from batchbrew.retrieval.structures.description import REVISION

R = TypeVar("R")
STRUCTURES_PER_TASK = 2000
"""For RDKit. Fewer than these are not worth starting processes for."""


@dataclass(frozen=True)
class Input:
    given: Any
    sources: Sequence[Source]
    """Empty for a frame or a dict."""

    @classmethod
    def of(cls, given: Any, kinds: Collection[str] = SPECTRA) -> "Input":
        is_in_memory = is_frame(given) or isinstance(given, Mapping)
        return cls(given, [] if is_in_memory else find_sources(given, kinds))


@dataclass(frozen=True)
class Work:
    """A running job, with its structure cache and its record of problems."""

    job: Job
    given: Any
    """The first input, whose kind of frame the results take."""
    cache: StructureCache
    problems: Problems
    kind: str = "spectrum"

    @property
    def engine(self) -> Engine:
        return self.job.engine

    def about(self, kind: str) -> "Work":
        """The same work, with problems reported under this `kind`, such as "library spectrum"."""
        return replace(self, kind=kind)

    def read(
        self, spectra: Input, extra: Sequence[str] = (), is_unknown: pl.Expr | bool = False
    ) -> Dataset:
        usable, faulty = read_dataset(
            self.engine, spectra.given, spectra.sources, extra, is_unknown
        )
        self.note_faults(faulty)
        return usable

    def note_faults(self, records: Dataset) -> None:
        if records.rows:
            self.check("Reading", records, _note_faults)

    def map(
        self, name: str, stage: Callable[..., R], items: Sequence[Any], slow: bool, /, **shared: Any
    ) -> list[R]:
        """`stage(item, store, log, **shared)` for each item. `slow` ones get processes."""
        done = self.engine.in_processes(slow and len(items) > 1).map(
            name, _logged, items, _stage=stage, _log=self._log(), **shared
        )
        self.problems.add(problems for _, problems in done)
        return [result for result, _ in done]

    def apply(
        self, name: str, rows: Dataset, step: Callable[..., pl.DataFrame], **given: Any
    ) -> Dataset:
        """Store `step(rows: DataFrame, log, **given)` for each partition."""
        pieces = self.map(name, _applied, rows.planned(), False, _step=step, **given)
        return Dataset.of(self.engine, pieces, rows.whole)

    def check(self, name: str, rows: Dataset, step: Callable[..., None], **given: Any) -> None:
        """Like `apply`, for a step that only notes problems."""
        self.map(name, _checked, rows.planned(), False, _step=step, **given)

    @contextmanager
    def logging(self) -> Iterator[Log]:
        """A log for problems that the driver finds, outside any task."""
        yield (log := Log(*self._log()))
        if (problems := log.table()) is not None:
            self.problems.add([self.engine.store.put(problems)])

    def require_any(self, rows: Dataset, lack: str = "No spectrum is left to work on.") -> Dataset:
        if not rows.rows:
            raise InputError(" ".join([lack, *self.problems.notes()]))
        return rows

    def emit(self, rows: Dataset) -> list[TablePart]:
        return rows.each("Writing", _emitted)

    def finish(
        self,
        tables: dict[str, list[TablePart]],
        summary: dict[str, Any],
        files: Mapping[str, bytes],
    ) -> dict[str, Any]:
        summary["notes"] = [*self.problems.notes(), *summary.get("notes", ())]
        tables["problems"] = self.emit(self.problems.table())
        results = self.job.finish(tables, summary, files)
        if is_frame(self.given):
            self.job.lends_work_files = False
            return {name: like(self.given, table.collect()) for name, table in results.items()}
        return dict(results)

    def _log(self) -> tuple[str, int]:
        return self.kind, self.problems.first_check()


@contextmanager
def opened(
    inputs: Sequence[Input],
    outputs: Sequence[str],
    cache_dir: PathLike | None,
    options: JobOptions,
    settings: object = None,
) -> Iterator[Work]:
    """Start a job.

    One on files can resume if it has `settings`, whose repr must hold all options.
    """
    sources = [source for given in inputs for source in given.sources]
    resumes = settings is not None and all(given.sources for given in inputs)
    recipe = [len(given.sources) for given in inputs], REVISION, settings
    with start_job(
        options,
        sources,
        (*outputs, "problems"),
        (lambda: recipe) if resumes else None,
        is_heavy=True,
    ) as job:
        yield Work(job, inputs[0].given, StructureCache.at(cache_dir), Problems(job.engine))


def only_fold(spectra: Dataset, fold: str) -> Dataset:
    rows = spectra.map(_of_fold, fold=fold.lower()).checkpoint("Folds")
    if not rows.rows:
        folds = spectra.select(pl.col("fold").unique()).collect("Folds")["fold"].unique().sort()
        raise InputError(f"No spectrum has the fold {fold!r}. The folds are {listing(folds)}.")
    return rows


def _of_fold(spectra: pl.LazyFrame, fold: str) -> pl.LazyFrame:
    return spectra.filter(pl.col("fold").str.to_lowercase() == fold)


def _note_faults(records: pl.DataFrame, log: Log) -> None:
    name = pl.concat_str("spectrum_id", "place", separator=", ", ignore_nulls=True)
    log.note(records.with_columns(name), SKIPPED + pl.col(FAULT))


def _logged(
    item: Any, store: Store, _stage: Callable[..., R], _log: tuple[str, int], **shared: Any
) -> tuple[R, Piece | None]:
    result = _stage(item, store, log := Log(*_log), **shared)
    problems = log.table()
    return result, None if problems is None else store.put(problems)


def _applied(
    rows: Partition, store: Store, log: Log, _step: Callable[..., pl.DataFrame], **given: Any
) -> Piece:
    return store.put(_step(rows.read(), log, **given))


def _checked(
    rows: Partition, store: Store, log: Log, _step: Callable[..., None], **given: Any
) -> None:
    _step(rows.read(), log, **given)


def _emitted(rows: Partition, store: Store) -> TablePart:
    return store.emit(rows.read())
