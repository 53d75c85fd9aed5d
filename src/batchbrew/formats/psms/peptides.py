"""Peptide notation as search engines write it.

Regexes are slow, so rows are screened as bytes first, and only the unusual ones meet a regex.
"""

from string import ascii_uppercase

import numpy as np
import polars as pl

from batchbrew.stats.segments import as_bytes

_FLANKS = [np.isin(np.arange(256), list(f"{ascii_uppercase}_*-{end}".encode())) for end in "[]"]
_ANY_FLANK = r"(?:[A-Z_*-]*|[a-z]|\[[A-Z-]+\])"
_FLANKED = rf"^{_ANY_FLANK}\.(.+)\.{_ANY_FLANK}$"

_SQUARE = r"\[(?:[^\[\]]|\[[^\]]*\])*\]"
BRACKETED = rf"{_SQUARE}|\((?:[^()]|\([^)]*\))*\)|\{{[^}}]*\}}"
_GROUP = rf"(?:{BRACKETED}|<(?:{_SQUARE}|[^>])*>)"
_MASS = r"[+-][0-9]*\.[0-9]+"
MODIFICATION = rf"^n{_GROUP}|c{_GROUP}$|{_GROUP}|[^A-Za-z]"
MODIFICATION_MARK = rf"{_GROUP}|{_MASS}|\+[0-9]+|[0-9]+\.[0-9]+|[*#@$&!%~^]|ox|[abd-mo-z]"
"""One modification, without the letters n and c that only name an end."""
_USUAL_MODIFICATION = (
    rf"^(?:n{_SQUARE}|{_SQUARE}-)|[c-]{_SQUARE}$|{_SQUARE}|{_MASS}"
    r"|\([A-Za-z]*[a-z0-9][^()\[]*\)"  # capitals alone may be a ProForma range of residues
)
_MARK = "\x00"
"""Stands for a modification while the text around it is read."""
_REWRITES = (
    # ProForma: ranges, and residues of unknown order
    (rf"\(\?([A-Z]+)\)|\(((?:[A-Z](?:{_SQUARE})?){{2,}})\){_SQUARE}", "${1}${2}"),
    (rf"{_GROUP}|{_MASS}|\+[0-9]+|[0-9]+\.[0-9]{{2,}}", _MARK),
    # Named modifications with their positions, and ProForma's charge
    (rf"(?:#[^#:]+:[^#]*)+$|/-?[0-9]{{1,2}}{_MARK}?$", ""),
    # Whole negative masses, which at the end would be the number of a key; phosphates; oxidation
    (r"-[0-9]{2,3}([A-Z])|ox(M)", f"{_MARK}${{1}}${{2}}"),
    (r"^(p[STY])|p([STY])", "${1}${2}"),
    # The symbols of Sequest and its heirs
    (r"[*#@$&!%~]|\^(?:[0-9]+\?)?|\[$", _MARK),
    (r"^([A-Z]?)\]", f"${{1}}{_MARK}"),
    # Marks at both ends: MaxQuant and Spectronaut, chemical groups, MSFragger
    (
        rf"^_(.+)_{_MARK}*(?:\.[0-9])?$|^[A-Za-z0-9]+-(.+)-(?:COOH|CONH2|OH|NH2)$"
        rf"|^n([A-Z{_MARK}]+)c{_MARK}*[1-9]?$",
        "${1}${2}${3}",
    ),
    # Marks at one end. A lone n is a modified residue only beside others in lower case.
    (rf"^(?:[n.]?{_MARK}+[?-]?)+|[c.-]{_MARK}+([1-9]?)$|{_MARK}", "${1}"),
    (r"^n([A-Z]+)$", "${1}"),
)
_PEPTIDE_AMONG_PROTEINS = rf"(?:^|\t)(?:[A-Z_-]\.\S+\.[A-Z_-]|(?:[A-Z](?:{_GROUP})?){{5,}})\t"
_PLAINLY_A_KEY = r"^[^A-Z]*$|^[A-Za-z0-9]+[0-9_][A-Za-z0-9_]+$"


def without_flanks(peptides: pl.Series) -> pl.Series:
    """K.PEPM[15.99].R becomes PEPM[15.99]. Both flanks must be there, so other dots are safe.

    No peptide may be an empty string.
    """
    data, starts, lengths = as_bytes(peptides)
    ends, dot = starts + lengths, ord(".")
    flanked = (lengths > 4) & _FLANKS[0][data[starts]] & _FLANKS[1][data[ends - 1]]
    flanked &= (data.take(starts + 1, mode="clip") == dot) & (data[ends - 2] == dot)
    if not flanked.any() and dot not in data:
        return peptides
    flanked &= data.take(starts + 2, mode="clip") - ord("0") > 9
    inner, rest = peptides.str.slice(2).str.head(-2), np.flatnonzero(~flanked)
    if not len(rest):
        return inner
    return inner.scatter(rest, _without_unusual_flanks(peptides.gather(rest)))


def _without_unusual_flanks(texts: pl.Series) -> pl.Series:
    """Dots are flanks only around a peptide, so that the keys a.1.b and c.1.d stay apart."""
    rows = texts.str.contains(_FLANKED).arg_true()
    if not len(rows):
        return texts
    inner = texts.gather(rows).str.replace(_FLANKED, "${1}")
    is_peptide = _is_plain(bare_sequences(inner))
    return texts.scatter(rows.filter(is_peptide), inner.filter(is_peptide))


def without_modifications(peptidoforms: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """The rows that have modifications, and their bare sequences. No text may be empty.

    Text that is no peptide, such as pep_17, serves as a key as it is, and is not among the rows.
    """
    rows = np.flatnonzero(~_is_plain(peptidoforms))
    written = peptidoforms.gather(rows)
    if not len(rows):
        return rows, written
    bare = written.str.replace_all(_USUAL_MODIFICATION, "")
    if (is_enclosed := bare.str.starts_with("_") & bare.str.ends_with("_")).any():
        bare = bare.str.slice(1).str.head(-1).zip_with(is_enclosed, bare)
    if (is_parsed := _is_plain(bare)).all():
        return rows, bare
    is_parsed = _is_plain(bare := _without_charge(bare))
    odd = np.flatnonzero(~is_parsed)
    odd = odd[~written.gather(odd).str.contains(_PLAINLY_A_KEY).to_numpy()]
    if len(odd):
        residues = _without_charge(_residues(written.gather(odd)))
        bare, is_parsed[odd] = bare.scatter(odd, residues), _is_plain(residues)
    return rows[is_parsed], bare.filter(is_parsed)


def bare_sequences(peptidoforms: pl.Series) -> pl.Series:
    return peptidoforms.clone().scatter(*without_modifications(peptidoforms))


def are_displaced(peptides: pl.Series, proteins: pl.Series) -> pl.Series:
    """Whether an extra field has put a number in the peptide's place, and it among the proteins."""
    suspect = peptides < "A"
    if suspect.any():
        suspect &= peptides.cast(pl.Float64, strict=False).is_not_null()
    if suspect.any():
        suspect &= proteins.str.contains(_PEPTIDE_AMONG_PROTEINS)
    return suspect


def _is_plain(texts: pl.Series) -> np.ndarray:
    """Whether each is one or more capital letters."""
    data, starts, lengths = as_bytes(texts)
    if not lengths.all():
        return texts.str.contains("^[A-Z]+$").to_numpy(writable=True)
    return np.maximum.reduceat(data - ord("A"), starts) <= ord("Z") - ord("A")


def _without_charge(texts: pl.Series) -> pl.Series:
    """MSFragger appends the charge. Shorter words, and PEPTIDE1, are numbered keys."""
    shorter = texts.str.head(-1)
    has_charge = texts.str.contains("^[AC-IK-NP-TVWY]{7,}[1-9]$") & (shorter != "PEPTIDE")
    return shorter.zip_with(has_charge, texts)


def _residues(written: pl.Series) -> pl.Series:
    """What is left without every known notation: capitals alone, if it was a peptide."""
    for pattern, replacement in _REWRITES:
        rows = written.str.contains(pattern).arg_true()  # far cheaper than capturing
        written = written.scatter(rows, written.gather(rows).str.replace_all(pattern, replacement))
    # Modified residues in lower case are a minority. Otherwise it is a word.
    is_word = 2 * written.str.count_matches("[a-z]") > written.str.len_bytes()
    is_word |= written.str.len_bytes() != written.str.len_chars()
    return written.zip_with(is_word, written.str.to_uppercase())
