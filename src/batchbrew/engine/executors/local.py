"""Executors on this machine: threads and processes. Stages are the same code in every executor."""

import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

import psutil
from threadpoolctl import ThreadpoolController

from batchbrew.engine.budget import usable_cores

ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Executor(Protocol):
    workers: int

    def run(
        self, task: Callable[[Any], Any], items: Sequence[Any], on_actors: bool
    ) -> Iterator[tuple[int, Any]]:
        """Each item's position and result, as they finish. Only Ray has actors."""


class ThreadExecutor:
    """Polars and NumPy release the GIL, so threads fill the cores at no cost in start-up."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        # If the job has every core, a spare thread uses the time that others wait for the GIL.
        self.threads = workers + (1 < workers == usable_cores())
        self._pool = ThreadPoolExecutor(self.threads, "batchbrew")
        self._blas = one_blas_thread()
        self._processes: ProcessExecutor | None = None

    def processes(self, count: int) -> "ProcessExecutor":
        """One pool for the job, started when it is first asked for."""
        self._processes = self._processes or ProcessExecutor(count)
        return self._processes

    def run(
        self, task: Callable[[Any], Any], items: Sequence[Any], on_actors: bool
    ) -> Iterator[tuple[int, Any]]:
        # Unlike `as_completed`, a callback also hears of the tasks that `close` cancels.
        finished = SimpleQueue[Future]()
        places = {self._pool.submit(task, item): place for place, item in enumerate(items)}
        for future in places:
            future.add_done_callback(finished.put)
        for _ in places:
            future = finished.get()
            yield places[future], future.result()

    def close(self) -> None:
        if self._processes:
            self._processes.close()
        self._pool.shutdown(cancel_futures=True)
        self._blas.restore_original_limits()


def one_blas_thread() -> Any:
    """BLAS rounds differently with each number of threads, and results must not depend on it."""
    return _controller(len(sys.modules)).limit(limits=1, user_api="blas")


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Finding the libraries is slow. Only an import can add one, so `n_modules` keys the cache."""
    return ThreadpoolController()


class ProcessExecutor(ThreadExecutor):
    """For stages that hold the GIL. loky, unlike multiprocessing, needs no `__main__` guard."""

    def __init__(self, workers: int) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        self.workers = workers
        self._pool = ProcessPoolExecutor(
            workers, initializer=_prepare, initargs=(os.getpid(),), env=ONE_THREAD
        )

    def run(
        self, task: Callable[[Any], Any], items: Sequence[Any], on_actors: bool
    ) -> Iterator[tuple[int, Any]]:
        """A task may hold a large model, so it is pickled once, and each worker loads it once."""
        from joblib.externals.loky.backend.reduction import dumps

        with tempfile.TemporaryDirectory(prefix="batchbrew-", ignore_cleanup_errors=True) as folder:
            (path := Path(folder, "task")).write_bytes(dumps(task))
            yield from super().run(partial(_call, path), items, on_actors)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)  # type: ignore[call-arg]


def _call(task: Path, item: Any) -> Any:
    return _loaded(task)(item)


@lru_cache(maxsize=1)
def _loaded(task: Path) -> Callable[[Any], Any]:
    with task.open("rb") as stream:
        return pickle.load(stream)


def _prepare(driver: int) -> None:
    from joblib.externals.loky import process_executor

    # loky takes a loaded model for a leak, and would replace the worker. It has no option for this.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    _end_with(driver)


def _end_with(driver: int) -> None:
    """The workers of a killed job would otherwise wait for tasks for ever."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(driver)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
