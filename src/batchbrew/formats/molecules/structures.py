"""SMILES to molecules and fingerprints, with RDKit from the extra `molecules`."""

import re
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from batchbrew.errors import InputError
from batchbrew.formats.extras import needs_extra

FINGERPRINT_BITS = 4096
_NEEDS_CARE = re.compile(r"^$|\.|\[\d*H")  # salts, and hydrogens written as atoms


@cache
def rdkit(module: str = "Chem") -> Any:
    try:
        import_module("rdkit.RDLogger").DisableLog("rdApp.*")
    except ImportError:
        raise InputError(f"Reading structures with RDKit {needs_extra('molecules')}") from None
    return import_module(f"rdkit.{module}")


@cache
def _morgan() -> Any:
    return rdkit("Chem.rdFingerprintGenerator").GetMorganGenerator(
        radius=2, fpSize=FINGERPRINT_BITS
    )


def parse_smiles(smiles: str | None) -> Any:
    """The molecule, or None if it does not parse. A salt gives its largest part, uncharged."""
    chem = rdkit()
    molecule = chem.MolFromSmiles(smiles) if smiles else None
    if molecule is not None and "." in (smiles or ""):
        parts = chem.GetMolFrags(molecule, asMols=True)
        largest = max(parts, key=lambda part: (part.GetNumHeavyAtoms(), chem.MolToSmiles(part)))
        return rdkit("Chem.MolStandardize.rdMolStandardize").Uncharger().uncharge(largest)
    return molecule


def parse_quickly(smiles: str, with_aromaticity: bool) -> Any:
    """A faster `parse_smiles` for when only atoms and bonds matter, and stereochemistry not."""
    chem = rdkit()
    molecule = None if _NEEDS_CARE.search(smiles) else chem.MolFromSmiles(smiles, sanitize=False)
    if molecule is None or chem.SanitizeMol(molecule, _checks(with_aromaticity), catchErrors=True):
        return parse_smiles(smiles)
    return molecule


@cache
def _checks(with_aromaticity: bool) -> int:
    names = ["CLEANUP", "PROPERTIES", "KEKULIZE", "FINDRADICALS"]
    names += ["SYMMRINGS", "SETAROMATICITY", "ADJUSTHS"] * with_aromaticity
    return sum(getattr(rdkit().SanitizeFlags, f"SANITIZE_{name}") for name in names)


def inchikey_block(molecule: Any) -> str | None:
    """The first block, which is equal for all stereoisomers."""
    return None if molecule is None else rdkit().MolToInchiKey(molecule, "-SNon")[:14] or None


def fingerprint_bits(molecule: Any) -> np.ndarray:
    """The set bits of the Morgan fingerprint of radius 2."""
    return np.array(_morgan().GetFingerprint(molecule).GetOnBits(), np.uint16)


def tanimoto(fingerprints: list[np.ndarray]) -> np.ndarray:
    """All pairwise similarities."""
    sizes = np.array([len(bits) for bits in fingerprints])
    used, columns = np.unique(np.concatenate(fingerprints), return_inverse=True)
    dense = np.zeros((len(sizes), len(used)), np.float32)
    dense[np.repeat(np.arange(len(sizes)), sizes), columns] = 1
    shared = dense @ dense.T
    return shared / np.maximum(sizes[:, None] + sizes - shared, 1)
