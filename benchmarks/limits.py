"""Input at and past each stated limit, in a process with a bounded address space (`ulimit -v`).

Usage: python benchmarks/limits.py [WORD]   runs the cases that have WORD in their name.
"""

import gzip
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ADDRESS_SPACE = 4 << 30
CPU_SECONDS = 600
MB = 1 << 20


def pin(n_features: int = 3, n_rows: int = 400, proteins: str = "P", peptide: str = "K") -> str:
    """`proteins` and `peptide` are those of one line in the middle."""
    values = np.random.default_rng(0).integers(0, 99, (n_rows, n_features))
    values[::4, 0] += 200
    names = "\t".join(f"f{i}" for i in range(n_features))
    lines = [f"SpecId\tLabel\tScanNr\t{names}\tPeptide\tProteins"]
    for row, cells in enumerate(values):
        label, tag = (-1, "decoy_") if row % 4 == 1 else (1, "")
        last = f"K.{peptide}.A\t{proteins}" if row == n_rows // 2 else f"K.PEPK.A\t{tag}P{row}"
        lines.append("\t".join(map(str, [f"s{row}", label, row, *cells, last])))
    return "\n".join(lines) + "\n"


def many_proteins(size: int) -> str:
    return "\t".join(f"P{i:014}" for i in range(size // 16))


def packed_long_line() -> bytes:
    start = pin(proteins="protéine").encode("cp1252")
    return gzip.compress(start) + gzip.compress(b"A" * (16 * MB)) * 256


CASES = {
    "past: a line of 17 MB": ("a.pin", lambda: pin(proteins=many_proteins(17 * MB)).encode()),
    "past: 4 GB in a line, gzip, Windows-1252": ("a.pin.gz", packed_long_line),
    "past: 20,001 columns": ("a.pin", lambda: pin(19_996, 40).encode()),
    "past: 19,985 features": ("a.pin", lambda: pin(19_985, 40).encode()),
    "past: 2,001 features": ("a.pin", lambda: pin(2_001).encode()),
    "within: 2,000 features": ("a.pin", lambda: pin(2_000).encode()),
    "within: 15 MB of proteins": ("a.pin", lambda: pin(proteins=many_proteins(15 * MB)).encode()),
    "within: 15 MB in a protein": ("a.pin", lambda: pin(proteins="P" * 15 * MB).encode()),
    "within: 15 MB in a peptide": ("a.pin", lambda: pin(peptide="K" * 15 * MB).encode()),
}


def bound() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def main(word: str = "") -> None:
    for case, (name, make) in CASES.items():
        if word not in case:
            continue
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, name)).write_bytes(make())
            command = ["-m", "batchbrew", "rescore", path, "--out", Path(folder, "out")]
            start, before = time.perf_counter(), sum(os.times()[2:4])
            done = subprocess.run(
                [sys.executable, *command],
                preexec_fn=bound,
                capture_output=True,
                text=True,
            )
            seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - before
            last = done.stderr.strip().rpartition("\n")[2].replace(folder, "")
            print(f"{case}: {seconds:.1f} s ({cpu:.1f} s of CPU), status {done.returncode}. {last}")


if __name__ == "__main__":
    main(*sys.argv[1:])
