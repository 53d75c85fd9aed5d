"""Time whole processes, with the peak memory of each one's process tree."""

import compileall
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import batchbrew
from batchbrew.simulate import candidate_table

BATCHBREW = [sys.executable, "-m", "batchbrew"]
PERCOLATOR = [str(Path(sys.executable).with_name("batchbrew-percolator"))]
CALLS = [sys.executable, str(Path(__file__).with_name("calls.py"))]


@dataclass
class Timing:
    seconds: float
    """Of the call alone, where the process printed its clock."""
    process_seconds: float
    was_stopped: bool
    peak_mb: float
    output: str
    own_cpu: float
    tree_cpu: float


def run(command: Sequence[object], limit: float = np.inf) -> Timing:
    """A process that takes more seconds than `limit` is stopped."""
    started = time.time()
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    peak, cpu, done = 0, {}, threading.Event()

    def watch() -> None:
        nonlocal peak
        family, ticks = [process], 0
        while not done.wait(0.02):
            ticks += 1
            with suppress(psutil.Error):
                if ticks % 50 == 0:
                    family = [process, *process.children(recursive=True)]
            total = 0
            for member in family:
                with suppress(psutil.Error):
                    total += member.memory_info().rss
                    cpu[member.pid] = sum(member.cpu_times()[:2])
            peak = max(peak, total)
            if time.time() - started > limit:
                with suppress(psutil.Error):
                    for member in [*process.children(recursive=True), process]:
                        member.kill()

    watcher = threading.Thread(target=watch)
    watcher.start()
    output, errors = process.communicate()
    ended = time.time()
    done.set()
    watcher.join()
    was_stopped = bool(process.returncode) and ended - started > limit
    if process.returncode and not was_stopped:
        raise RuntimeError(f"{command[:8]} failed:\n{errors}")
    clock = [*map(float, re.findall(r"^@(.+)", output, re.MULTILINE))] or [started]
    return Timing(
        [*clock, ended][1] - clock[0],
        ended - started,
        was_stopped,
        peak / 1e6,
        output,
        cpu.get(process.pid, 0),
        sum(cpu.values()),
    )


def side_by_side(
    commands: Mapping[str, Sequence[object]], out: Path, repeats: int = 5, is_folder: bool = False
) -> dict[str, Timing]:
    """The median run of each command, taking turns. One that takes over 30 s runs once.

    The commands write to `out`, which each finds absent, or empty if it `is_folder`.
    """
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            if not timings[name] or timings[name][0].seconds < 30:
                clear(out)
                if is_folder:
                    out.mkdir()
                timings[name].append(run(command))
    clear(out)
    return {
        name: sorted(runs, key=lambda t: t.seconds)[len(runs) // 2]
        for name, runs in timings.items()
    }


def clear(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def scratch(needed_gb: float = 1) -> Iterator[Path]:
    compileall.compile_dir(Path(batchbrew.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(prefix="batchbrew-benchmark-") as folder:
        if shutil.disk_usage(folder).free < needed_gb * 1e9:
            sys.exit(
                f"This needs {needed_gb:.0f} GB free in {folder}. Set TMPDIR to a larger disk."
            )
        yield Path(folder)


def write_candidates(millions: int, path: Path) -> Path:
    """About a million rows at a time, into one Parquet file."""
    parts = [path.with_suffix(f".{seed}.part") for seed in range(millions)]
    for seed, part in enumerate(parts):
        candidate_table(40_000, seed=seed).drop("is_correct").write_parquet(part, compression="lz4")
    pl.scan_parquet(parts).sink_parquet(path)
    for part in parts:
        part.unlink()
    return path


def mean_and_error(shares: Sequence[float]) -> str:
    return f"{100 * np.mean(shares):.2f} ± {100 * np.std(shares, ddof=1) / len(shares) ** 0.5:.2f}%"


def as_markdown(rows: Sequence[Mapping[str, object]]) -> str:
    settings = {"tbl_hide_column_data_types": True, "tbl_hide_dataframe_shape": True}
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=80,
        **settings,
    ):
        return str(pl.DataFrame(rows, strict=False, infer_schema_length=None))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    print(as_markdown(rows), end="\n\n", flush=True)
