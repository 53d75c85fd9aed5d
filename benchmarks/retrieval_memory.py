"""Peak memory of `retrieve` under a limit of 2GB, in a job that is killed once and then resumed.

python benchmarks/retrieval_memory.py [SPECTRA [STRUCTURES [SECONDS_BEFORE_THE_KILL]]]
"""

import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from harness import BATCHBREW, print_table, run, scratch

from batchbrew.retrieval.spectra.adducts import PROTON
from batchbrew.retrieval.structures.description import weigh

LIMIT_MB = 2000
N_PEAKS = 60
ENDS = ("C", "N", "F", "Cl", "Br", "I", "c1ccccc1", "N#C")
LINKS = ("C", "CO", "CN", "CS", "C(=O)", "C(F)", "c1ccc(cc1)")


def write_structures(n_rows: int, path: Path) -> np.ndarray:
    """Small molecules, whose masses are returned, among peptides that no precursor reaches."""
    small = weigh(["".join(parts) for parts in product(ENDS, *[LINKS] * 4)]).drop_nulls()
    number = pl.int_range(n_rows - small.height)
    residues = pl.Series(["NCC(=O)", "NC(C)C(=O)", "NC(CO)C(=O)", "NC(CS)C(=O)"])
    masses = pl.Series([57.021464, 71.037114, 87.032028, 103.009185])
    places = [number // 4**place % 4 for place in range(13)]
    peptides = pl.select(
        smiles=pl.concat_str(pl.lit(residues).gather(place) for place in places) + "O",
        mass=pl.sum_horizontal(pl.lit(masses).gather(place) for place in places) + 18.010565,
    )
    table = pl.concat([small["smiles", "mass"], peptides]).sample(fraction=1, shuffle=True, seed=0)
    table.with_row_index("cid").rename({"mass": "exact_mass"}).write_csv(path, separator="\t")
    return small["mass"].unique().sort().to_numpy()


def write_spectra(n_spectra: int, masses: np.ndarray, path: Path) -> None:
    """None states its adduct, so each is also a row of `problems`."""
    rng = np.random.default_rng(0)
    with path.open("w") as stream:
        for number, mz in enumerate(rng.choice(masses, n_spectra) + PROTON):
            peaks = rng.uniform([30, 1], [mz, 1000], (N_PEAKS, 2)).ravel().tolist()
            stream.write(f"BEGIN IONS\nTITLE={number}\nPEPMASS={mz:.5f}\nCHARGE=1+\n")
            stream.write("%.4f %.0f\n" * N_PEAKS % tuple(peaks) + "END IONS\n")


def main(n_spectra: int = 200_000, n_structures: int = 5_000_000, seconds: int = 60) -> None:
    with scratch(6) as folder:
        spectra, structures, out = folder / "study.mgf", folder / "structures.tsv", folder / "out"
        write_spectra(n_spectra, write_structures(n_structures, structures), spectra)
        command = [*BATCHBREW, "retrieve", spectra, "--candidates", structures, "--out", out]
        command += ["--cache-dir", folder / "cache", "--memory-limit", f"{LIMIT_MB}MB"]
        runs = {"first": run(command, seconds)}
        if runs["first"].was_stopped:
            runs["resumed"] = run(command)
        summary = json.loads((out / "summary.json").read_text())
    print(f"{summary['n_candidates']:,} candidates for {summary['n_spectra']:,} spectra.")
    print_table(
        [
            {"run": name, "CPU s": round(timing.tree_cpu), "peak MB": round(timing.peak_mb)}
            for name, timing in runs.items()
        ]
    )
    sys.exit(any(timing.peak_mb > LIMIT_MB for timing in runs.values()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
