"""Simulated inputs of many shapes. Each writer takes a number of rows and a path to fill."""

import gzip
import shutil
from collections.abc import Callable
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np
import polars as pl

from batchbrew.simulate import Cohort, Proteome, candidate_table, probability_array

_PART_ROWS = 100_000
_TINY_ROWS = 200
_PIN = {"separator": "\t", "quote_style": "never"}


def cohort(
    rows: int, part_rows: int = _PART_ROWS, matches: int = 1, kind=Cohort, **shape
) -> Cohort:
    part_rows = min(rows, part_rows)
    peptides = min(rows // 10, 100_000)
    return kind(rows // part_rows, part_rows // matches, matches, n_peptides=peptides, **shape)


def one_pin(rows: int, path: Path, edit: Callable = lambda pin: pin, **shape) -> None:
    """One run in one file."""
    parts = cohort(rows, **shape)
    with path.open("wb") as stream:
        for number in range(parts.n_runs):
            scans = pl.col("ScanNr") + number * parts.n_spectra
            table = edit(parts.as_pin(parts.run(number)).with_columns(scans))
            table.write_csv(stream, include_header=not number, **_PIN)


def with_context(rows: int, path: Path) -> None:
    """One run whose scans follow the time, with masses and with proteins of many peptides."""
    parts = cohort(rows, kind=Proteome)
    with path.open("wb") as stream:
        for number in range(parts.n_runs):
            scans = pl.col("ScanNr") * parts.n_runs + number
            table = parts.as_pin(parts.run(number)).with_columns(scans)
            table.write_csv(stream, include_header=not number, **_PIN)


def with_isoforms(pin: pl.DataFrame) -> pl.DataFrame:
    """Each protein has 40 isoforms, and each peptide lies in a stretch of up to all of them."""
    draw = pl.col("Peptide").str.replace_all(r"\[.*?\]", "").hash()
    first, count = draw % 40, draw // 40 % 40 + 1
    isoforms = pin.select(
        pl.col("Proteins").str.extract(r"^(.*?)\|SIM"), number=pl.int_ranges(first, first + count)
    )
    names = (
        isoforms.with_row_index()
        .explode("number")
        .group_by("index", maintain_order=True)
        .agg(pl.format("{}-{}|SIM_HUMAN", "Proteins", pl.col("number") % 40).str.join("\t"))
    )
    return pin.with_columns(names["Proteins"])


def two_searches(rows: int, path: Path) -> None:
    """Each spectrum's matches lie in both halves of the file."""
    one_pin(rows, path, matches=2)
    header, *lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([header, *lines[::2], *lines[1::2]]))


def packed(write: Callable[[int, Path], None], rows: int, path: Path) -> None:
    write(rows, plain := path.with_suffix(".plain"))
    with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target)
    plain.unlink()


def pins(rows: int, folder: Path, n_runs: int | None = None) -> None:
    cohort(rows, rows // n_runs if n_runs else _TINY_ROWS).write_pins(folder)


def psm_table(rows: int) -> pl.DataFrame:
    """In ristretto's layout, with one protein key for each match."""
    table = cohort(rows, rows // 10).table().drop("is_correct", "psm_id")
    return table.with_columns(pl.col("proteins").list.first())


def sites(rows: int, path: Path) -> None:
    """Groups of five candidates, for `rank_within_groups`."""
    table = cohort(rows, rows, matches=5, correct_share=1).table()
    table.select("spectrum_id", "is_decoy", "^feature_.*$").write_parquet(path)


def candidates(rows: int, length: int = 25, seed: int = 0) -> pl.DataFrame:
    return candidate_table(rows // length, list_length=length, seed=seed)


def candidate_files(rows: int, folder: Path) -> None:
    """A file for each spectrum, as MetFrag writes them."""
    folder.mkdir()
    for number, part in enumerate(candidates(rows, 1000).partition_by("spectrum_id")):
        part.write_csv(folder / f"{number}.tsv", separator="\t")


def probabilities(rows: int, path: Path, width: int) -> None:
    np.savez(path, *probability_array(rows // width, width))


def spectra(rows: int, folder: Path) -> None:
    """A library of made-up amides as a table and as MGF, and twice as many structures."""
    from rdkit import Chem
    from rdkit.Chem.rdMolDescriptors import CalcExactMolWt

    ends = ["C", "O", "N", "F", "Cl", "c1ccccc1", "c1ccncc1", "C1CCOC1", "C1CC1", "OC(=O)C"]
    links = ["C", "CC", "C(C)", "C(O)C", "CCO", "C=C", "C(=O)C", "CSC", "c2ccc(cc2)", "C(N)C"]
    every = ["{}{}{}C(=O)N{}{}".format(*parts) for parts in product(ends, *[links] * 3, ends)]
    random = np.random.default_rng(0)
    smiles = list(islice(random.permutation(every).tolist(), 2 * rows))
    masses = np.array([CalcExactMolWt(Chem.MolFromSmiles(text)) for text in smiles[:rows]])
    library = pl.DataFrame(
        {
            "identifier": [f"spectrum-{number}" for number in range(rows)],
            "smiles": smiles[:rows],
            "precursor_mz": masses + 1.007276,
            "mzs": np.sort(random.uniform(0.1, 1, (rows, 50)) * masses[:, None]).round(4),
            "intensities": random.random((rows, 50)).round(3),
        }
    ).with_columns(adduct=pl.lit("[M+H]+"))
    folder.mkdir()
    pl.DataFrame({"smiles": smiles}).write_csv(folder / "structures.csv")
    library.cast({pl.Array(pl.Float64, 50): pl.List(pl.Float64)}).write_parquet(
        folder / "library.parquet"
    )
    with (folder / "library.mgf").open("w") as stream:
        for name, text, precursor, mzs, heights, adduct in library.iter_rows():
            peaks = "".join(f"{mz} {height}\n" for mz, height in zip(mzs, heights, strict=True))
            stream.write(
                f"BEGIN IONS\nTITLE={name}\nPEPMASS={precursor}\nADDUCT={adduct}\n"
                f"SMILES={text}\n{peaks}END IONS\n"
            )


def _tsv(table: Callable[[int], pl.DataFrame]) -> Callable[[int, Path], None]:
    return lambda rows, path: table(rows).write_csv(path, separator="\t")


def _parquet(table: Callable[[int], pl.DataFrame]) -> Callable[[int, Path], None]:
    return lambda rows, path: table(rows).write_parquet(path)


WRITERS: dict[str, Callable[[int, Path], None]] = {
    "plain.pin": one_pin,
    "context.pin": with_context,
    "ten-matches.pin": partial(one_pin, matches=10),
    "200-features.pin": partial(one_pin, n_features=200),
    "1%-signal.pin": partial(one_pin, correct_share=0.01),
    "long-protein-lists.pin": partial(one_pin, edit=with_isoforms),
    "two-searches.pin": two_searches,
    "plain.pin.gz": partial(packed, one_pin),
    "ten-runs": partial(pins, n_runs=10),
    "tiny-runs": pins,
    "psms.tsv": _tsv(psm_table),
    "psms.parquet": _parquet(psm_table),
    "sites.parquet": sites,
    "lists-of-25.parquet": _parquet(candidates),
    "lists-of-2.parquet": _parquet(partial(candidates, length=2)),
    "lists-of-5000.parquet": _parquet(partial(candidates, length=5000)),
    "shuffled-lists.parquet": _parquet(
        lambda rows: candidates(rows).sample(fraction=1, shuffle=True, seed=0)
    ),
    "lists-of-25.tsv.gz": partial(packed, _tsv(candidates)),
    "a-file-per-list": candidate_files,
    "lists-of-2.npz": partial(probabilities, width=2),
    "lists-of-5000.npz": partial(probabilities, width=5000),
    "spectra": spectra,
}


def made(name: str, rows: int, folder: Path) -> Path:
    """The input's path. It is written unless the folder has it already."""
    path = folder / str(rows) / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[name](rows, draft := path.with_name(f"draft-{name}"))
        draft.rename(path)
    return path
