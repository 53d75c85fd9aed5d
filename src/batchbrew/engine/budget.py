"""From a memory limit, the partition size and the number of tasks that keep a job within it."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from batchbrew.errors import InputError

_MB = 1 << 20
_DEFAULT_SHARE = 0.6
_PROCESS_MB = 300  # what a process takes before it holds any data
_OVERHEAD_VARIABLE = "BATCHBREW_PROCESS_MB"
_PROCESSES_PER_RAY_NODE = 7 / 3  # Ray's own services, in units of _PROCESS_MB
_SMALLEST_SHARE = 1 / 4  # of a default limit goes to data, whatever the processes take
_LEAST_ROOM = 1 / 10  # a given limit must exceed what the processes take by this share
_SLACK = 160 * _MB  # the part of _PROCESS_MB that one large task may use
_LOW_LIMIT = 1500 * _MB
_COPIES_PER_STAGE = 5  # a stage holds its input, its output and temporaries
_LARGEST_PARTITION = 192 * _MB  # larger ones are no faster


@dataclass(frozen=True)
class Budget:
    partition_bytes: int
    held_bytes: int
    """How much may stay in memory between stages."""

    workers: int = 1
    free: int = 0
    """What the limit leaves for data."""
    limit: int | None = None
    """The limit that the user gave. A job may exceed the default one, and is not refused."""
    processes: int = 0
    """How many worker processes the limit has room for, beside the driver."""

    @classmethod
    def within(cls, limit: int, workers: int, on_ray: bool, is_given: bool = False) -> "Budget":
        """`limit` and `workers` are those of one machine."""
        processes = 1 + on_ray * (_PROCESSES_PER_RAY_NODE + workers / 2)
        fixed = int(processes * _process_bytes())
        if is_given:
            least = fixed * (1 + _LEAST_ROOM)
            _require(limit, least, "Ray and its workers" if on_ray else "a process")
        free = limit - fixed if is_given else max(limit - fixed, int(limit * _SMALLEST_SHARE))
        return cls._sharing(free, workers, on_ray, limit if is_given else None)

    @classmethod
    def _sharing(cls, free: int, workers: int, on_ray: bool, limit: int | None) -> "Budget":
        partition = min(free // (2 * workers * _COPIES_PER_STAGE), _LARGEST_PARTITION)
        return cls(max(partition, _MB // 16), 0 if on_ray else free // 3, workers, free, limit)

    def with_processes(self, most: int) -> "Budget":
        """Make room for worker processes, in half of what is free, if two or more fit."""
        count = min(most, self.free // max(2 * _process_bytes(), 1))
        if count < 2:
            return self
        free = self.free - count * _process_bytes()
        return replace(self._sharing(free, self.workers, False, self.limit), processes=count)

    def tasks_at_once(self, task_bytes: float, what: str) -> int | None:
        """How many tasks of this size fit in memory. None if every worker can have one."""
        if self.limit is not None:
            _require(self.limit, self.limit - self.free + task_bytes - _SLACK, what)
        fitting = int(self.free // max(task_bytes, 1))
        return max(fitting, 1) if fitting < self.workers else None

    @property
    def largest_partition(self) -> int:
        """Overshooting the planned size is cheaper than a shuffle."""
        return 2 * self.partition_bytes

    @property
    def block_bytes(self) -> int:
        """How much text to parse at a time."""
        return min(self.partition_bytes // 2, 16 * _MB)


def _process_bytes() -> int:
    return int(float(os.environ.get(_OVERHEAD_VARIABLE, _PROCESS_MB)) * _MB)


def _require(limit: int, least: float, what: str) -> None:
    if limit < least:
        raise InputError(
            f"A memory limit of {limit / 1e6:,.0f}MB is too low for {what}. "
            f"Set `memory_limit` to {math.ceil(least / 1e7) * 10}MB or more."
        )


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*([kmgt]?)(i?)b?\s*", str(size), re.IGNORECASE)
    if match:
        power = " kmgt".index(match[2].lower() or " ")
        amount = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
        if amount >= 10**6:
            return amount
    raise InputError(f"`memory_limit` must be a size of 1MB or more, such as 4GB, not {size!r}.")


def is_low(limit: str | None) -> bool:
    """Whether the memory that allocators keep for reuse would take much of this limit."""
    with suppress(InputError):  # the job itself reports a wrong one
        return limit is not None and parse_size(limit) < _LOW_LIMIT
    return False


def default_limit() -> int:
    """A share of the machine's memory, or of the tightest cgroup above this process."""
    limits = [psutil.virtual_memory().total]
    root = Path("/sys/fs/cgroup")
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            own = Path(group.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):
                    limits.append(int((root / controllers / folder / name).read_text()))
    return int(min(limits) * _DEFAULT_SHARE)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
