"""Independent parts of a job at the same time, so that a stage of one task idles no core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from batchbrew.engine.engine import Engine
from batchbrew.engine.executors.local import ThreadExecutor

R = TypeVar("R")


def side_by_side(engine: Engine, parts: Sequence[Callable[[], R]]) -> list[R]:
    """Each part runs stages of its own, whose tasks all share the engine's threads.

    They take turns if the job can resume, since its stages are recorded in their order, and
    under a memory limit, since a stage of large tasks counts on being alone.
    """
    has_threads = isinstance(engine.executor, ThreadExecutor) and engine.workers > 1
    if not has_threads or engine.records is not None or engine.budget.limit is not None:
        return [part() for part in parts]
    drivers = ThreadPoolExecutor(len(parts), "batchbrew-driver")
    try:
        return list(drivers.map(lambda part: part(), parts))
    finally:
        drivers.shutdown(wait=False)  # after a failure, closing the engine ends the other parts
