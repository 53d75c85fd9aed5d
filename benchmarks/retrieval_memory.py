"""Peak memory under a limit of 2GB, in a job that is killed once and then resumed."""

import sys
from itertools import product
from pathlib import Path

import click
import numpy as np
import polars as pl
from harness import BATCHBREW, print_table, run, scratch

from batchbrew.retrieval.spectra.adducts import PROTON
from batchbrew.retrieval.structures.description import weigh

LIMIT_MB = 2000
N_PEAKS = 60
N_REFERENCES = 2000
ENDS = ("C", "N", "F", "Cl", "Br", "I", "c1ccccc1", "N#C")
LINKS = ("C", "CO", "CN", "CS", "C(=O)", "C(F)", "c1ccc(cc1)")


def write_structures(n_rows: int, path: Path) -> pl.DataFrame:
    """Small molecules, which are returned, among peptides that no precursor reaches."""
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
    return small


def write_spectra(n_spectra: int, molecules: pl.DataFrame, path: Path, known: bool = False) -> None:
    """No unknown states its adduct, so each is also a row of `problems`."""
    rng = np.random.default_rng(int(known))
    drawn = molecules[rng.integers(molecules.height, size=n_spectra)]
    with path.open("w") as stream:
        for number, (smiles, mass) in enumerate(drawn["smiles", "mass"].iter_rows()):
            peaks = rng.uniform([30, 1], [mass, 1000], (N_PEAKS, 2)).ravel().tolist()
            stream.write(f"BEGIN IONS\nTITLE={number}\nPEPMASS={mass + PROTON:.5f}\nCHARGE=1+\n")
            stream.write(f"SMILES={smiles}\nADDUCT=[M+H]+\n" * known)
            stream.write("%.4f %.0f\n" * N_PEAKS % tuple(peaks) + "END IONS\n")


@click.command(help=__doc__)
@click.argument("job", type=click.Choice(["retrieve", "annotate"]))
@click.option("--spectra", "n_spectra", default=200_000)
@click.option("--structures", "n_structures", default=5_000_000)
@click.option("--seconds", default=60, help="Before the kill.")
def main(job: str, n_spectra: int, n_structures: int, seconds: int) -> None:
    with scratch(6) as folder:
        spectra, structures, out = folder / "study.mgf", folder / "structures.tsv", folder / "out"
        molecules = write_structures(n_structures, structures)
        write_spectra(n_spectra, molecules.unique("mass", maintain_order=True), spectra)
        command = [*BATCHBREW, job, spectra, "--out", out]
        if job == "annotate":
            write_spectra(N_REFERENCES, molecules, library := folder / "library.mgf", known=True)
            command += ["--library", library, "--structures", structures]
        else:
            command += ["--candidates", structures]
        command += ["--cache-dir", folder / "cache", "--memory-limit", f"{LIMIT_MB}MB"]
        runs = {"first": run(command, seconds)}
        if runs["first"].was_stopped:
            runs["resumed"] = run(command)
    print([*runs.values()][-1].output)
    print_table(
        [
            {"run": name, "CPU s": round(timing.tree_cpu), "peak MB": round(timing.peak_mb)}
            for name, timing in runs.items()
        ]
    )
    sys.exit(any(timing.peak_mb > LIMIT_MB for timing in runs.values()))


if __name__ == "__main__":
    main()
