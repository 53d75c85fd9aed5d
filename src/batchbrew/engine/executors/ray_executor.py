"""Stages as Ray tasks, or on a pool of actors. Ray places them, and repeats what is lost."""

import logging
import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError
from ray.util import client

from batchbrew.engine.executors.local import ONE_THREAD
from batchbrew.engine.executors.preflight import node_check
from batchbrew.engine.executors.ray_start import knock
from batchbrew.errors import JobError
from batchbrew.formats.io.paths import write_whole
from batchbrew.formats.io.sources import Source

logger = logging.getLogger("batchbrew")

_RETRIES = 3
_HEAD_SECONDS = 30  # after 60 s without its head, Ray kills this process with no message
_GRACE_SECONDS = 3
_RETIRED = (1, 4)  # Ray's NodeDeathInfo: shut down in good order, or drained for being idle
_UNFIT = "unfit node"  # marks a RuntimeError, since a node without batchbrew has no JobError
_FEWEST_PLANNED = 64  # a cluster may grow, but a job's partitions are fixed at its start


class RayExecutor:
    def __init__(self, most: int | None, sources: Sequence[Source], shared: Path | None) -> None:
        """`most` caps the tasks that run at once. `shared` is the work folder, on a cluster."""
        self._most, self._is_head_lost = most, False
        self._lost_nodes = _n_lost_nodes()  # nodes lost before this job do not concern it
        # A ray:// client may have no route to this address, and reports a lost head itself.
        self._head = not client.ray.is_connected() and ray.get_runtime_context().gcs_address
        self._probe = shared and shared / f"probe-{os.urandom(8).hex()}"
        check_node = self._probe and node_check(sources, self._probe)
        variables = dict(ONE_THREAD)
        if shared is None:  # Ray's own processes have a private home; credentials are in ours
            variables |= dict.fromkeys(("HOME", "USERPROFILE"), str(Path.home()))
        one_core: Any = {
            "num_cpus": 1,
            "runtime_env": {"env_vars": variables},
            "scheduling_strategy": "SPREAD",
        }

        # Ray sends local functions whole, and the task is unpickled only after the check. So the
        # check runs even on a node that lacks batchbrew.
        def batchbrew_task(task: bytes, item: bytes) -> Any:
            if check_node and (problem := check_node()):
                raise RuntimeError(_UNFIT, problem)
            return cloudpickle.loads(task)(cloudpickle.loads(item))

        class BatchbrewActor:
            def run(self, task: bytes, item: bytes) -> Any:
                return batchbrew_task(task, item)

        self._task = ray.remote(max_retries=_RETRIES, **one_core)(batchbrew_task)
        # Calls fail many times before Ray sees that a node is dead, so only restarts are counted.
        self._actor: Any = ray.remote(max_restarts=_RETRIES, max_task_retries=-1, **one_core)(
            BatchbrewActor
        )
        while not (nodes := _nodes_with_cores()):
            logger.warning("The Ray cluster has no cores yet. Waiting for a node to join.")
            demand = ray.remote(**one_core)(lambda: None).remote()  # for an autoscaler to see
            while not self._finished([demand]):
                pass
        cores = [int(node["CPU"]) for node in nodes]
        self.workers = most or max(sum(cores), _FEWEST_PLANNED if shared else 1)
        self.workers_per_node = min(self.workers, max(cores))
        self.node_memory = int(0.8 * min(node.get("memory", 0) for node in nodes))
        """What Ray leaves for tasks on the smallest node, less a margin."""

    def run(
        self, task: Callable[[Any], Any], items: Sequence[Any], on_actors: bool
    ) -> Iterator[tuple[int, Any]]:
        # Every node must see this file. It is written only now, because a job that cannot resume
        # empties the work folder after the executor is made.
        if items and self._probe is not None:
            write_whole(self._probe, b"probe")
            self._probe = None
        left = dict(enumerate(items))
        while left:
            places = list(left)
            with closing(self._attempt(task, list(left.values()), on_actors)) as results:
                for index, result in results:
                    del left[places[index]]
                    yield places[index], result

    def _attempt(
        self, task: Callable[[Any], Any], items: Sequence[Any], on_actors: bool
    ) -> Generator[tuple[int, Any], None, None]:
        """Stops early if a node is lost and no task finishes, so that `run` submits the rest again.

        When a network link is cut, Ray itself waits many minutes before it retries.
        """
        calls = enumerate(self._calls(task, items, on_actors))
        at_once = self._most if self._most and not on_actors else len(items)
        running: dict[Any, tuple[int, Any]] = {}
        try:
            while True:
                for place, (call, actor) in islice(calls, at_once - len(running)):
                    running[call] = place, actor
                if not (running and (done := self._finished(list(running)))):
                    return
                for call in done:
                    result = ray.get(call)
                    place, actor = running.pop(call)
                    # An idle actor would hold the core that a new or restarted one waits for.
                    if actor and all(other is not actor for _, other in running.values()):
                        ray.kill(actor)
                    yield place, result
        except RayTaskError as error:
            if error.cause.args[:1] == (_UNFIT,):
                raise JobError(error.cause.args[1]) from None
            raise error.cause from error
        except RayError as error:
            reason = str(error).partition("\n")[0]
            raise JobError(
                f"Ray could not finish a task: {reason} If memory ran out, lower `memory_limit` or "
                "`n_jobs`. Then run the job again."
            ) from error
        finally:
            if ray.is_initialized() and not self._is_head_lost:
                for _, actor in running.values():
                    if actor:
                        ray.kill(actor)
                _cancel([call for call, (_, actor) in running.items() if not actor])

    def _calls(
        self, task: Callable[[Any], Any], items: Sequence[Any], on_actors: bool
    ) -> Iterator[tuple[Any, Any]]:
        """Submits each item when it is asked for. Gives the call, and its actor if it has one."""
        shared, pool = ray.put(cloudpickle.dumps(task)), []
        if on_actors:
            pool = [self._actor.remote() for _ in items[: min(_n_cores(), self.workers)]]
        for place, item in enumerate(items):
            actor = pool[place % len(pool)] if pool else None
            yield (
                (actor.run if actor else self._task).remote(shared, cloudpickle.dumps(item)),
                actor,
            )

    def _finished(self, calls: list[Any]) -> list[Any]:
        """Wait for some of `calls` to finish. Gives none if a node is lost meanwhile."""
        # Each wait passes all calls to Ray, so with many of them it asks for a twentieth at once.
        while not (done := ray.wait(calls, num_returns=len(calls) // 20 + 1, timeout=1)[0]):
            self._require_head()
            if (lost := _n_lost_nodes()) > self._lost_nodes:
                self._lost_nodes = lost
                break
        return done

    def _require_head(self) -> None:
        if not self._head:
            return
        deadline = time.monotonic() + _HEAD_SECONDS
        while time.monotonic() < deadline:
            try:
                return knock(self._head, _HEAD_SECONDS / 6)
            except OSError:
                time.sleep(1)
        self._is_head_lost = True
        raise JobError("The Ray head does not answer. Once the cluster is back, run the job again.")


def _cancel(calls: list[Any]) -> None:
    """Ray kills this process if a task is cancelled just as it returns.

    So queued tasks are cancelled first, and running ones get a few seconds to finish.
    """
    if left := _unfinished(calls, 0):
        n_begun = _n_cores()
        for call in reversed(left[n_begun:]):
            ray.cancel(call, force=True)
        for call in _unfinished(left[:n_begun], _GRACE_SECONDS):
            ray.cancel(call, force=True)


def _unfinished(calls: list[Any], seconds: float) -> list[Any]:
    return ray.wait(calls, num_returns=len(calls), timeout=seconds)[1] if calls else []


def _n_cores() -> int:
    return sum(int(node["CPU"]) for node in _nodes_with_cores()) or 1


def _n_lost_nodes() -> int:
    return sum(not n["Alive"] and n.get("DeathReason") not in _RETIRED for n in ray.nodes())


def _nodes_with_cores() -> list[dict[str, float]]:
    return [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1]
