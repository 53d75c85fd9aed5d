"""What runs a stage over its items. The stages are the same code in every executor."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import lru_cache
from typing import Any, Protocol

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
        # With every core ours, one thread more fills the waits for the GIL.
        self.threads = workers + (1 < workers == usable_cores())
        self._pool = ThreadPoolExecutor(self.threads, "batchbrew")
        self._blas = one_blas_thread()

    def run(
        self, task: Callable[[Any], Any], items: Sequence[Any], on_actors: bool
    ) -> Iterator[tuple[int, Any]]:
        futures = {self._pool.submit(task, item): place for place, item in enumerate(items)}
        for future in as_completed(futures):
            yield futures[future], future.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._blas.restore_original_limits()


def one_blas_thread() -> Any:
    """BLAS results change with its thread count, and ours must not."""
    return _controller(len(sys.modules)).limit(limits=1, user_api="blas")


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Finding the libraries is slow, and only an import can add one."""
    return ThreadpoolController()


class ProcessExecutor(ThreadExecutor):
    """For stages that hold the GIL. loky, unlike multiprocessing, needs no `__main__` guard."""

    def __init__(self, workers: int) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        self.workers = workers
        self._pool = ProcessPoolExecutor(workers, env=ONE_THREAD)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)  # type: ignore[call-arg]
