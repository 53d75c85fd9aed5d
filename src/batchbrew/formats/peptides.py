"""Peptide and protein notation as search engines write it."""

import polars as pl

from batchbrew.formats.cells import LIST_SEPARATOR

_DECOY_WORD = r"(?:decoy|reversed?|rev|random|shuffled?|xxx)"
DECOY_TAG = rf"(?i)^#*{_DECOY_WORD}[_#:-]+|[_:-](?:decoy|reversed)\b"
"""The usual tags. `_REV` is not one, since HIV has a protein of that name."""
_FLANKED = r"^[A-Za-z_*\[-]\..+\.[A-Za-z_*\]-]$"
_EMPTY_FLANK = r"^[A-Za-z_*-]?\.(.+)\.[A-Za-z_*-]?$"
MODIFICATION = (
    r"^n[\[(][^\])]*[\])]|c\[[^\]]*\]$"  # the termini of Comet and MSFragger
    r"|\[(?:[^\[\]]|\[[^\]]*\])*\]|\((?:[^()]|\([^)]*\))*\)|\{[^}]*\}|[^A-Za-z]"
)


def without_flanks(peptides: pl.Series) -> pl.Series:
    """K.PEPM[15.99].R becomes PEPM[15.99]. Both flanks must be there, so other dots are safe."""
    flanked = peptides.str.contains(_FLANKED)
    inner = peptides.str.slice(2).str.head(-2)
    if flanked.all():
        return inner
    rest = (~flanked).arg_true()
    return inner.scatter(rest, peptides.gather(rest).str.replace(_EMPTY_FLANK, "$1"))


def without_modifications(peptidoforms: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The rows that have modifications, and their bare sequences."""
    rows = peptidoforms.str.contains("[^A-Z]").arg_true()
    return rows, peptidoforms.gather(rows).str.replace_all(MODIFICATION, "").str.to_uppercase()


def protein_lists(proteins: pl.Series) -> pl.Series:
    """Accessions separated by tabs or semicolons, to one separator and no empty entries."""
    untidy = proteins.str.contains(r";|^\s|\s$|\t\s|\s\t").arg_true()
    if len(untidy):
        tidy = proteins.gather(untidy).str.replace_all(r"[\s;]*[;\t][\s;]*", LIST_SEPARATOR)
        proteins = proteins.clone().scatter(untidy, tidy.str.strip_chars())
    return proteins.fill_null("") if proteins.has_nulls() else proteins


def as_lists(proteins: pl.Series) -> pl.Series:
    lists = proteins.str.split(LIST_SEPARATOR)
    return lists.list.filter(pl.element() != "") if (proteins == "").any() else lists
