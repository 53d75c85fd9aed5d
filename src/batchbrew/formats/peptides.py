"""Peptide and protein notation as search engines write it.

A regex costs 50 ns a row, so rows are screened as bytes and only the odd ones meet one.
"""

from string import ascii_letters

import numpy as np
import polars as pl

from batchbrew.formats.cells import LIST_SEPARATOR
from batchbrew.stats.segments import as_bytes

_DECOY_WORD = r"(?:decoy|reversed?|rev|random|shuffled?|xxx)"
DECOY_TAG = rf"(?i)^#*{_DECOY_WORD}[_#:-]+|[_:-](?:decoy|reversed)\b"
"""The usual tags. `_REV` is not one, since HIV has a protein of that name."""
_FLANKS = [np.isin(np.arange(256), list(f"{ascii_letters}_*-{mark}".encode())) for mark in "[]"]
_EMPTY_FLANK = r"^[A-Za-z_*-]?\.(.+)\.[A-Za-z_*-]?$"
MODIFICATION = (
    r"^n[\[(][^\])]*[\])]|c\[[^\]]*\]$"  # the termini of Comet and MSFragger
    r"|\[(?:[^\[\]]|\[[^\]]*\])*\]|\((?:[^()]|\([^)]*\))*\)|\{[^}]*\}|[^A-Za-z]"
)


def without_flanks(peptides: pl.Series) -> pl.Series:
    """K.PEPM[15.99].R becomes PEPM[15.99]. Both flanks must be there, so other dots are safe.

    None may be empty.
    """
    data, starts, lengths = as_bytes(peptides)
    ends, dot = starts + lengths, ord(".")
    flanked = (lengths > 4) & _FLANKS[0][data[starts]] & _FLANKS[1][data[ends - 1]]
    flanked &= (data.take(starts + 1, mode="clip") == dot) & (data[ends - 2] == dot)
    if not flanked.any() and dot not in data:
        return peptides
    inner, rest = peptides.str.slice(2).str.head(-2), np.flatnonzero(~flanked)
    if not len(rest):
        return inner
    return inner.scatter(rest, peptides.gather(rest).str.replace(_EMPTY_FLANK, "$1"))


def without_modifications(peptidoforms: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """The rows that have modifications, and their bare sequences. None may be empty."""
    data, starts, _ = as_bytes(peptidoforms)
    rows = np.flatnonzero(np.maximum.reduceat(data - ord("A"), starts) > ord("Z") - ord("A"))
    return rows, peptidoforms.gather(rows).str.replace_all(MODIFICATION, "").str.to_uppercase()


def protein_lists(proteins: pl.Series) -> pl.Series:
    """Accessions separated by tabs or semicolons, to one separator and no empty entries."""
    several = proteins.str.contains(r"[;\t\n\r \xa0]").arg_true()
    rows = several.filter(proteins.gather(several).str.contains(r";|^\s|\s$|\t\s|\s\t"))
    if len(rows):
        tidy = proteins.gather(rows).str.replace_all(r"[\s;]*[;\t][\s;]*", LIST_SEPARATOR)
        proteins = proteins.clone().scatter(rows, tidy.str.strip_chars())
    return proteins.fill_null("") if proteins.has_nulls() else proteins


def as_lists(proteins: pl.Series) -> pl.Series:
    lists = proteins.str.split(LIST_SEPARATOR)
    return lists.list.filter(pl.element() != "") if (proteins == "").any() else lists
