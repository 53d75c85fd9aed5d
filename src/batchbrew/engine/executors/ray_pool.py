"""A pool of Ray actors, one core each. They keep no state, so any of them can die."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from batchbrew.engine.budget import usable_cores
from batchbrew.engine.executors.local import ONE_THREAD
from batchbrew.engine.executors.ray_start import connected
from batchbrew.errors import JobError

logger = logging.getLogger("batchbrew")

_MAX_ATTEMPTS = 4
_PATIENCE_SECONDS = 300


class RayExecutor:
    def __init__(self, address: str, workers: int | None) -> None:
        self._exit = ExitStack()
        variables = dict(ONE_THREAD)
        if address == "local":  # Ray's own processes get a private home; credentials are in ours
            variables |= dict.fromkeys(("HOME", "USERPROFILE"), str(Path.home()))
        self._exit.enter_context(connected(address, workers or usable_cores()))
        import ray

        self._ray = ray
        self._nodes = [
            node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
        ]
        cores = [int(node["Resources"]["CPU"]) for node in self._nodes] or [1]
        self.workers = workers or sum(cores)
        self.workers_per_node = min(self.workers, max(cores))
        memory = [int(node["Resources"].get("memory", 0)) for node in self._nodes]
        self.node_memory = int(0.8 * min(memory, default=0))
        """What Ray leaves for tasks on the smallest node, less a margin."""
        self._runtime_env = {"env_vars": variables}
        self._actor_class: Any = ray.remote(_worker_class()).options(
            num_cpus=1, runtime_env=self._runtime_env, scheduling_strategy="SPREAD"
        )
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}
        self._actors: list[Any] = []
        self._failed_starts = 0
        for _ in range(self.workers):
            self._start_actor()

    def on_every_node(self, task: Callable[[], Any]) -> dict[str, Any]:
        """Each node's result or error, by its address."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        remote: Any = self._ray.remote(task)
        calls = {
            f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})": remote.options(
                num_cpus=0,
                runtime_env=self._runtime_env,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            ).remote()
            for node in self._nodes
        }
        results = {}
        for name, call in calls.items():
            try:
                results[name] = self._ray.get(call, timeout=_PATIENCE_SECONDS)
            except self._ray.exceptions.RayTaskError as error:
                results[name] = error.cause
            except self._ray.exceptions.RayError:
                logger.warning("Node %s does not answer.", name)
        return results

    def run(
        self, task: Callable[[Any], Any], items: Sequence[Any], on_actors: bool
    ) -> Iterator[tuple[int, Any]]:
        """Work goes only to actors that have answered.

        Ray's own retry would tie a task to its restarting actor, which waits for ever when the
        lost node leaves no core free.
        """
        if not items:
            return
        ray = self._ray
        shared = ray.put(task)
        waiting = deque(range(len(items)))
        running: dict[Any, tuple[Any, int]] = {}
        attempts = Counter[int]()
        last_work = time.monotonic()
        while waiting or running:
            while waiting and self._idle:
                actor, place = self._idle.pop(), waiting.popleft()
                running[actor.run.remote(shared, items[place])] = actor, place
            if running:
                last_work = time.monotonic()
            elif time.monotonic() - last_work > _PATIENCE_SECONDS:
                raise JobError(f"Ray had no free core for {_PATIENCE_SECONDS} s. Add workers.")
            for call in ray.wait([*running, *self._starting], timeout=5)[0]:
                if call in self._starting:
                    self._enlist(call)
                    continue
                actor, place = running.pop(call)
                try:
                    result = ray.get(call)
                except ray.exceptions.RayTaskError as error:
                    raise error.cause from error
                except ray.exceptions.RayError as error:
                    attempts[place] += 1
                    if attempts[place] == _MAX_ATTEMPTS:
                        raise JobError(
                            f"One task lost its worker {_MAX_ATTEMPTS} times: {_first_line(error)} "
                            "If memory ran out, lower the memory limit or the number of workers."
                        ) from error
                    logger.warning("A worker was lost. Its task goes to another.")
                    waiting.appendleft(place)
                    ray.kill(actor)
                    self._start_actor()
                else:
                    self._idle.append(actor)
                    yield place, result

    def close(self) -> None:
        for actor in self._actors:
            self._ray.kill(actor)
        self._exit.close()

    def _start_actor(self) -> None:
        actor = self._actor_class.remote()
        self._actors.append(actor)
        self._starting[actor.ready.remote()] = actor

    def _enlist(self, call: Any) -> None:
        actor = self._starting.pop(call)
        try:
            self._ray.get(call)
            self._idle.append(actor)
        except self._ray.exceptions.RayError as error:
            self._failed_starts += 1
            if self._failed_starts > _MAX_ATTEMPTS * self.workers:
                raise JobError(f"Ray workers fail to start: {_first_line(error)}") from error
            self._start_actor()


def _worker_class() -> type:
    class BatchbrewWorker:
        """Defined here so that it travels by value, and starts even where versions differ."""

        def ready(self) -> int:
            import polars  # noqa: F401 (loaded while the driver plans)

            return os.getpid()

        def run(self, task: Callable[[Any], Any], item: Any) -> Any:
            return task(item)

    return BatchbrewWorker


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
