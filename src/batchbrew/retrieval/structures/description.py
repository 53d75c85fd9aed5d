"""What is computed once per structure."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from batchbrew.formats.molecules import structures
from batchbrew.retrieval.spectra.adducts import plain_formula

REVISION = 4
"""Raise it when a column changes, so that caches are made anew."""
MOST_ATOMS = 200
_NO_GRAPH = bytes(4)
IS_TOO_LARGE = pl.col("graph") == _NO_GRAPH
_LONGEST_SMILES = 2000
_PROPERTIES = {
    "smiles": pl.String,
    "mass": pl.Float64,
    "formula": pl.String,
    "own_charge": pl.Int64,
}
# Arrays are kept as bytes, which is by far the quickest way in and out of a frame.
_STRUCTURES = {
    "smiles": pl.String,
    "inchikey": pl.String,
    "formula": pl.String,
    "graph": pl.Binary,
}
_in_hill_order = lru_cache(maxsize=1 << 14)(plain_formula)


def _parsed(smiles: str, with_aromaticity: bool = True) -> Any:
    if len(smiles) > _LONGEST_SMILES:
        return None
    return structures.parse_quickly(smiles, with_aromaticity)


def _formula(molecule: object) -> str:
    return _in_hill_order(structures.rdkit("Chem.rdMolDescriptors").CalcMolFormula(molecule))


def weigh(smiles: Sequence[str]) -> pl.DataFrame:
    """Mass, formula and charge, all null where the structure does not parse."""
    exact_mass = structures.rdkit("Chem.rdMolDescriptors").CalcExactMolWt
    charge = structures.rdkit().GetFormalCharge
    molecules = ((text, _parsed(text, with_aromaticity=False)) for text in smiles)
    rows = [
        (text, None, None, None) if m is None else (text, exact_mass(m), _formula(m), charge(m))
        for text, m in molecules
    ]
    return pl.DataFrame(rows, _PROPERTIES, orient="row")


def describe(smiles: Sequence[str]) -> pl.DataFrame:
    """InChIKey block, formula and graph. Null where the structure does not parse."""
    rows: list[tuple[object, ...]] = []
    for text in smiles:
        key = structures.inchikey_block(molecule := _parsed(text))
        rows.append(
            (text, key, _formula(molecule), _graph(molecule)) if key else (text, *[None] * 3)
        )
    return pl.DataFrame(rows, _STRUCTURES, orient="row")


def fingerprint(smiles: Sequence[str]) -> pl.DataFrame:
    """The `bits` of structures that parse."""
    rows = [
        (text, structures.fingerprint_bits(structures.parse_smiles(text)).tobytes())
        for text in smiles
    ]
    return pl.DataFrame(rows, {"smiles": pl.String, "bits": pl.Binary}, orient="row")


def _graph(molecule: Any) -> bytes:
    """32-bit codes: the number of atoms; each one's element and hydrogens; and the bonds.

    A bond's code holds its cell in the matrix of atoms, and its order in halves.
    """
    if (n_atoms := molecule.GetNumAtoms()) > MOST_ATOMS:
        return _NO_GRAPH
    atoms = map(molecule.GetAtomWithIdx, range(n_atoms))
    codes = [n_atoms, *[a.GetAtomicNum() << 4 | a.GetTotalNumHs() & 15 for a in atoms]]
    adjacency = structures.rdkit().GetAdjacencyMatrix
    orders = adjacency(molecule, True).ravel()
    (cells,) = orders.nonzero()
    if len(cells) < 2 * molecule.GetNumBonds():  # a dative bond is listed in one direction only
        orders = np.maximum(adjacency(molecule, True), adjacency(molecule, False, 0, True)).ravel()
        (cells,) = orders.nonzero()
    bonds = cells << 3 | (2 * orders[cells]).astype(np.int32) & 7
    return array("i", codes).tobytes() + bonds.astype(np.int32).tobytes()


def unpacked(column: Sequence[bytes], dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Arrays of several structures end to end, and the structure that each value belongs to."""
    sizes = np.array([len(data) for data in column]) // np.dtype(dtype).itemsize
    return np.frombuffer(b"".join(column), dtype), np.repeat(np.arange(len(sizes)), sizes)


def fingerprint_matrix(fingerprints: pl.Series) -> Any:
    from scipy.sparse import csr_array

    bits, owners = unpacked(fingerprints.to_list(), np.uint16)
    cells = owners.astype(np.int32), bits.astype(np.int32)
    return csr_array(
        (np.ones(len(bits), np.float32), cells), (len(fingerprints), structures.FINGERPRINT_BITS)
    )
