"""A memory limit to the sizes that keep a job within it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from batchbrew.errors import InputError

_MB = 1 << 20
_DEFAULT_SHARE = 0.6
_PROCESS_BYTES = 300 * _MB
_RAY_NODE_BYTES = 700 * _MB
_COPIES_PER_STAGE = 5  # a stage holds its input, its output and temporaries
_LARGEST_PARTITION = 192 * _MB  # larger ones are no faster


@dataclass(frozen=True)
class Budget:
    partition_bytes: int
    held_bytes: int
    """How much may stay in memory between stages."""

    @classmethod
    def within(cls, limit: int, workers: int, on_ray: bool) -> "Budget":
        """`limit` and `workers` are those of one machine."""
        fixed = _PROCESS_BYTES + on_ray * (_RAY_NODE_BYTES + workers * _PROCESS_BYTES // 2)
        free = max(limit - fixed, limit // 4)
        partition = min(free // (2 * workers * _COPIES_PER_STAGE), _LARGEST_PARTITION)
        return cls(max(partition, _MB // 16), 0 if on_ray else free // 3)

    @property
    def largest_partition(self) -> int:
        """Overshooting the planned size is cheaper than a shuffle."""
        return 2 * self.partition_bytes

    @property
    def block_bytes(self) -> int:
        """How much text to parse at a time."""
        return min(self.partition_bytes // 2, 16 * _MB)


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*([kmgt]?)(i?)b?\s*", str(size), re.IGNORECASE)
    if match:
        power = " kmgt".index(match[2].lower() or " ")
        amount = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
        if amount >= 10**6:
            return amount
    raise InputError(f"The memory limit must be 1MB or more, such as 4GB or 500MB, not {size!r}.")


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
