"""Made-up amides with their spectra, as a library and as a study, in each format."""

import base64
import json
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from tool_tables import PROTON

ENDS = ["C", "O", "N", "F", "Cl", "c1ccccc1", "c1ccncc1", "C1CCOC1", "C1CC1", "OC(=O)C"]
LINKS = ["C", "CC", "C(C)", "C(O)C", "CCO", "C=C", "C(=O)C", "CSC", "c2ccc(cc2)", "C(N)C"]
PARTS = [ENDS, LINKS, LINKS, ["C(=O)N"], LINKS, ENDS]
ADDUCT = "[M+H]+"
_HYDROGEN, _N_PEAKS = 1.007825, 50


def amides(count: int) -> tuple[list[str], np.ndarray]:
    """Their SMILES, and the masses of their parts. A longer list starts with the shorter one."""
    from rdkit import Chem
    from rdkit.Chem.rdMolDescriptors import CalcExactMolWt

    def masses(parts: list[str]) -> np.ndarray:
        pattern = "*{}" if parts is ENDS else "*{}*"
        return np.array([CalcExactMolWt(Chem.MolFromSmiles(pattern.format(p))) for p in parts])

    shape = [*map(len, PARTS)]
    picks = np.unravel_index(np.random.default_rng(0).permutation(np.prod(shape))[:count], shape)
    columns = [(np.array(p)[pick], masses(p)[pick]) for p, pick in zip(PARTS, picks, strict=True)]
    texts, weights = zip(*columns, strict=True)
    return [*map("".join, zip(*texts, strict=True))], np.column_stack(weights)


def library(rows: int) -> pl.DataFrame:
    """Each molecule breaks between its parts. The other peaks are weak noise."""
    smiles, parts = amides(rows)
    draws = np.random.default_rng(1).random((rows, 2, _N_PEAKS))  # the same for any `rows`
    masses, left = parts.sum(axis=1, keepdims=True), parts.cumsum(axis=1)[:, :-1]
    fragments = np.hstack([left - _HYDROGEN, masses - left + _HYDROGEN]) + PROTON
    count = fragments.shape[1]
    mzs = np.hstack([fragments, (0.1 + 0.9 * draws[:, 0, count:]) * masses])
    heights = (0.1 + draws[:, 1]) * np.where(np.arange(_N_PEAKS) < count, 100, 3)
    order = mzs.argsort(axis=1)
    table = {
        "identifier": [f"spectrum-{number}" for number in range(rows)],
        "smiles": smiles,
        "precursor_mz": (masses[:, 0] + PROTON).round(5),
        "mzs": np.take_along_axis(mzs, order, 1).round(4).tolist(),
        "intensities": np.take_along_axis(heights, order, 1).round(2).tolist(),
    }
    return pl.DataFrame(table).with_columns(adduct=pl.lit(ADDUCT))


def study(rows: int, n_molecules: int = 200) -> pl.DataFrame:
    """Spectra of the first molecules, without their structures and with noise of their own."""
    known = library(n_molecules).drop("smiles")
    drawn = known.sample(rows, with_replacement=True, seed=0)
    heights = np.array(drawn["intensities"].to_list())
    heights *= np.random.default_rng(2).uniform(0.7, 1.3, heights.shape)
    return drawn.with_columns(
        identifier=pl.format("feature-{}", pl.int_range(rows)),
        intensities=pl.Series(heights.round(2).tolist()),
    )


def _peaks(spectrum: dict) -> list[tuple[float, float]]:
    return list(zip(spectrum["mzs"], spectrum["intensities"], strict=True))


def _peak_lines(spectrum: dict) -> str:
    return "".join(f"{mz} {height}\n" for mz, height in _peaks(spectrum))


def mgf(spectra: pl.DataFrame) -> str:
    head = "BEGIN IONS\nTITLE={identifier}\nPEPMASS={precursor_mz}\nADDUCT={adduct}\n"
    head += "SMILES={smiles}\n" * ("smiles" in spectra)
    rows = spectra.iter_rows(named=True)
    return "".join(f"{head.format(**row)}{_peak_lines(row)}END IONS\n" for row in rows)


def msp(spectra: pl.DataFrame) -> str:
    head = "Name: {identifier}\nPrecursorMZ: {precursor_mz}\nPrecursor_type: {adduct}\n"
    rows = spectra.iter_rows(named=True)
    return "".join(
        f"{head.format(**row)}Num Peaks: {_N_PEAKS}\n{_peak_lines(row)}\n" for row in rows
    )


def gnps_json(spectra: pl.DataFrame) -> str:
    records = [
        {
            "spectrum_id": row["identifier"],
            "Precursor_MZ": str(row["precursor_mz"]),
            "Adduct": row["adduct"],
            "peaks_json": json.dumps(_peaks(row)),
        }
        for row in spectra.iter_rows(named=True)
    ]
    return json.dumps(records)


def _term(accession: int, name: str, value: object = "") -> str:
    return f'<cvParam cvRef="MS" accession="MS:{accession}" name="{name}" value="{value}"/>'


def _array(term: str, values: list[float]) -> str:
    packed = base64.b64encode(zlib.compress(np.array(values).tobytes(), 1)).decode()
    terms = _term(1000523, "64-bit float") + _term(1000574, "zlib compression") + term
    return f"<binaryDataArray>{terms}<binary>{packed}</binary></binaryDataArray>"


def mzml(spectra: pl.DataFrame) -> str:
    kind = _term(1000511, "ms level", 2) + _term(1000127, "centroid spectrum")
    kind += _term(1000130, "positive scan")
    scans = "".join(
        f'<spectrum index="{n}" id="scan={n + 1}" defaultArrayLength="{_N_PEAKS}">{kind}'
        "<precursorList><precursor><selectedIonList><selectedIon>"
        f"{_term(1000744, 'selected ion m/z', row['precursor_mz'])}"
        "</selectedIon></selectedIonList></precursor></precursorList><binaryDataArrayList>"
        f"{_array(_term(1000514, 'm/z array'), row['mzs'])}"
        f"{_array(_term(1000515, 'intensity array'), row['intensities'])}"
        "</binaryDataArrayList></spectrum>\n"
        for n, row in enumerate(spectra.iter_rows(named=True))
    )
    instrument = '<instrumentConfiguration id="i"/>'
    instrument = f"<instrumentConfigurationList>{instrument}</instrumentConfigurationList>"
    run = f'<run id="study"><spectrumList>{scans}</spectrumList></run>'
    return f'<mzML xmlns="http://psi.hupo.org/ms/mzml" version="1.1.0">{instrument}{run}</mzML>'


def write_folder(rows: int, folder: Path) -> None:
    """A library, twice as many structures, and a study that the library covers by half."""
    folder.mkdir()
    spectra = library(rows)
    spectra.write_parquet(folder / "library.parquet")
    (folder / "library.mgf").write_text(mgf(spectra))
    (folder / "study.mgf").write_text(mgf(study(rows, 2 * rows)))
    pl.DataFrame({"smiles": amides(2 * rows)[0]}).write_csv(folder / "structures.csv")


FORMATS: dict[str, Callable[[pl.DataFrame], str]] = {
    "mgf": mgf,
    "msp": msp,
    "mzML": mzml,
    "json": gnps_json,
}
