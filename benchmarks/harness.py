"""Time whole processes, with the peak memory of each one's process tree."""

import compileall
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
from batchbrew.simulate import Cohort, candidate_table

BATCHBREW = [sys.executable, "-m", "batchbrew"]
PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]


@dataclass
class Timing:
    seconds: float
    peak_mb: float
    output: str
    own_cpu: float
    tree_cpu: float


def run(command: Sequence[object]) -> Timing:
    started = time.perf_counter()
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

    watcher = threading.Thread(target=watch)
    watcher.start()
    output, errors = process.communicate()
    seconds = time.perf_counter() - started
    done.set()
    watcher.join()
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{errors}")
    return Timing(seconds, peak / 1e6, output, cpu.get(process.pid, 0), sum(cpu.values()))


def side_by_side(commands: Mapping[str, Sequence[object]], repeats: int = 5) -> dict[str, Timing]:
    """The median run of each command, taking turns. One that takes over 15 s runs once."""
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            if not timings[name] or timings[name][0].seconds < 15:
                timings[name].append(run(command))
    return {
        name: sorted(runs, key=lambda t: t.seconds)[len(runs) // 2]
        for name, runs in timings.items()
    }


@contextmanager
def scratch(needed_gb: float = 1) -> Iterator[Path]:
    compileall.compile_dir(Path(batchbrew.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(prefix="batchbrew-benchmark-") as folder:
        if shutil.disk_usage(folder).free < needed_gb * 1e9:
            sys.exit(
                f"This needs {needed_gb:.0f} GB free in {folder}. Set TMPDIR to a larger disk."
            )
        yield Path(folder)


def write_one_pin(cohort: Cohort, path: Path) -> Path:
    """The whole cohort as one run in one file."""
    with path.open("wb") as stream:
        for number in range(cohort.n_runs):
            scans = pl.col("ScanNr") + number * cohort.n_spectra
            table = cohort.as_pin(cohort.run(number)).with_columns(scans)
            table.write_csv(stream, separator="\t", quote_style="never", include_header=not number)
    return path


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


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    settings = {"tbl_hide_column_data_types": True, "tbl_hide_dataframe_shape": True}
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=250,
        fmt_str_lengths=80,
        **settings,
    ):
        print(pl.DataFrame(rows, strict=False, infer_schema_length=None), end="\n\n", flush=True)
