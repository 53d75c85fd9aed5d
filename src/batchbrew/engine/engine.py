"""Maps stages over items, with a store for what they produce."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from batchbrew.engine.budget import Budget
from batchbrew.engine.executors import Executor
from batchbrew.engine.store import Store

R = TypeVar("R")


@dataclass
class Engine:
    executor: Executor
    store: Store
    budget: Budget
    n_partitions: int | None = None
    progress: bool = False

    def map(
        self, label: str, stage: Callable[..., R], items: Sequence[Any], /, **shared: Any
    ) -> list[R]:
        """Call `stage(item, store, **shared)` for each item. Results keep the items' order."""
        results: list[Any] = [None] * len(items)
        with self._progress_bar(label, len(items)) as advance:
            for place, result in self.executor.run(
                partial(stage, store=self.store, **shared), items
            ):
                results[place] = result
                advance()
        return results

    def buckets_for(self, size: float) -> int:
        """How many partitions to make of `size` bytes."""
        return self.n_partitions or max(1, -int(-size // self.budget.partition_bytes))

    @contextmanager
    def _progress_bar(self, label: str, total: int) -> Iterator[Callable[[], object]]:
        if not (self.progress and sys.stderr.isatty()):
            yield lambda: None
            return
        from tqdm import tqdm

        with tqdm(desc=label, total=total, leave=False, unit="part") as bar:
            yield bar.update
