"""Maps stages over items, with a store for what they produce."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from batchbrew.engine.budget import Budget
from batchbrew.engine.executors.local import Executor, ThreadExecutor
from batchbrew.engine.resume import Records
from batchbrew.engine.store import Piece, Store

R = TypeVar("R")


@dataclass
class Engine:
    executor: Executor
    store: Store
    budget: Budget
    n_partitions: int | None = None
    progress: bool = False
    records: Records | None = None
    _on_actors: bool = False
    _at_once: int | None = None
    _uses: Counter[str] = field(default_factory=Counter)

    @property
    def workers(self) -> int:
        """How many workers to plan for. A resumed job keeps its first number, and so its tasks."""
        return self.records.plan.workers if self.records is not None else self.executor.workers

    def map(
        self,
        label: str,
        stage: Callable[..., R],
        items: Sequence[Any],
        spent: Callable[[Any], Iterable[Piece]] = lambda item: (),
        /,
        **shared: Any,
    ) -> list[R]:
        """Call `stage(item, store, **shared)` for each item. Results keep the items' order.

        `spent` gives the pieces of an item that can be freed as soon as its task is done.
        """
        self._uses[label] += 1
        prefix = f"{label.lower().replace(' ', '-')}-{self._uses[label]}"
        records, names = self.records, [f"{prefix}-{place}" for place in range(len(items))]
        results = {
            p: records.load(name) for p, name in enumerate(names) if records and name in records
        }
        left = [place for place in range(len(items)) if place not in results]
        task = partial(stage, store=self.store, **shared)
        with self._progress_bar(label, len(left)) as advance:
            for place, result in self._run(task, items, left):
                results[place] = result
                if records is not None:
                    records.save(names[place], result)
                self.store.release(p for p in spent(items[place]) if p.extent is None)
                advance()
        self.store.sweep()
        return [results[place] for place in range(len(items))]

    def _run(
        self, task: Callable[[Any], R], items: Sequence[Any], places: list[int]
    ) -> Iterator[tuple[int, R]]:
        size = self._at_once or max(len(places), 1)
        for wave in (places[start : start + size] for start in range(0, len(places), size)):
            for index, result in self.executor.run(task, [items[p] for p in wave], self._on_actors):
                yield wave[index], result

    def with_room(self, task_bytes: float, what: str) -> "Engine":
        """This engine, running only as many tasks at once as fit in memory. Raises if none does."""
        return replace(self, _at_once=self.budget.tasks_at_once(task_bytes, what))

    @property
    def actors(self) -> "Engine":
        """This engine, for stages that fit models. On Ray, each gets a pool of actors."""
        return replace(self, _on_actors=True)

    def in_processes(self, worthwhile: bool) -> "Engine":
        """This engine, with processes in place of threads, for stages that hold the GIL."""
        if not (worthwhile and isinstance(self.executor, ThreadExecutor)):
            return self
        if self.budget.processes:
            return replace(self, executor=self.executor.processes(self.budget.processes))
        return replace(self, _at_once=1)  # more threads would only take more memory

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
