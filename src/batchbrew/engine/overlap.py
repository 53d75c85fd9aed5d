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
    executor, takes_turns = engine.executor, engine.records is not None or engine.budget.limit
    if takes_turns or not isinstance(executor, ThreadExecutor) or engine.workers == 1:
        return [part() for part in parts]
    with ThreadPoolExecutor(len(parts), "batchbrew-driver") as drivers:
        try:
            return list(drivers.map(lambda part: part(), parts))
        except BaseException:
            # End the other parts first, or one could write to the work folder once it is removed.
            executor.close()
            raise
