"""Gives protein lists, however a tool writes them, one separator; and finds their decoy tags."""

import re

import numpy as np
import polars as pl

from batchbrew.formats.tables.cells import LIST_SEPARATOR

_DECOY_WORD = r"(?:decoy|reversed?|rev|random|shuffled?|xxx)"
DECOY_TAG = rf"(?i)^#*{_DECOY_WORD}[_#:-]+|[_:-](?:decoy|reversed)\b"
"""The usual tags. `_REV` is not one, since HIV has a protein of that name."""
_PRINTED_LIST = r"""(?s)^[\[({]\s*(?:['"].*)?[\])}]$"""
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_DESCRIPTION_OR_BRACKET = r"[^\s;,][ \xa0]+[^\s;,]|[(\[][^)\]]*[;,]"
_OUTSIDE_BRACKETS = r"(?![^()\[\]]*[)\]])"


def protein_lists(proteins: pl.Series, only_tabs: bool = False) -> pl.Series:
    """Each row's proteins, with no empty entries. With `only_tabs`, only tabs separate them."""
    proteins = proteins.fill_null("") if proteins.has_nulls() else proteins
    suspects = proteins.str.contains(r"[;,\t\n\r \xa0\])}]").arg_true()
    untidy = r"^\s|\s$|\t\s|\s\t" + ("" if only_tabs else r"|[;,]|^[\[({]")
    rows = suspects.filter(proteins.gather(suspects).str.contains(untidy))
    if not len(rows):
        return proteins
    lists = proteins.gather(rows).str.strip_chars()
    if not only_tabs:
        lists = _separated(lists)
    tidy = lists.str.replace_all(r"\s*\t\s*", LIST_SEPARATOR).str.strip_chars()
    return proteins.clone().scatter(rows, tidy)


def _separated(lists: pl.Series) -> pl.Series:
    printed = lists.str.contains(_PRINTED_LIST)
    careful = lists.str.contains(_DESCRIPTION_OR_BRACKET) & ~printed
    # Commas separate only where nothing else does, as accessions of variants can hold one.
    has_other = lists.str.contains("[;\t]")
    plain = lists.str.replace_all(";", LIST_SEPARATOR, literal=True)
    if not has_other.all():
        plain = plain.zip_with(has_other, lists.str.replace_all(",", LIST_SEPARATOR, literal=True))
    if printed.any():
        entries = lists.filter(printed).str.extract_all(_QUOTED)
        names = entries.list.eval(pl.element().str.slice(1).str.head(-1))
        plain = plain.scatter(printed.arg_true(), names.list.join(LIST_SEPARATOR))
    if careful.any():
        texts = lists.filter(careful)
        split = {text: _split_described(text) for text in texts.unique()}
        plain = plain.scatter(careful.arg_true(), texts.replace_strict(split))
    return plain


def _split_described(text: str) -> str:
    """Descriptions can hold ; and , so after one these separate only if an accession follows."""
    entries = []
    for field in text.split(LIST_SEPARATOR):
        marks = ";" if re.search(rf"\t|;{_OUTSIDE_BRACKETS}", text) else ","
        first, *parts = re.split(marks + _OUTSIDE_BRACKETS, field)
        entries.append(first)
        for part in parts:
            if len(entries[-1].split()) > 1 and not _is_accession_like(part, first):
                entries[-1] += marks + part
            else:
                entries.append(part)
    return LIST_SEPARATOR.join(entries)


def _is_accession_like(text: str, example: str) -> bool:
    word, known = (re.sub(DECOY_TAG, "", (t.split() or [""])[0]) for t in (text, example))
    if not word or word == known or "|" in word or re.match(r"[A-Z]+_?\d{5}|[A-Z]\d\w{3}\d", word):
        return True
    shape, known_shape = (re.sub("[A-Z]", "A", re.sub(r"\d+", "9", w)) for w in (word, known))
    return shape == known_shape and "9" in shape and "A" in shape


def as_lists(proteins: pl.Series) -> pl.Series:
    lists = proteins.str.split(LIST_SEPARATOR)
    return lists.list.filter(pl.element() != "") if (proteins == "").any() else lists


def tagged(lists: pl.Series, tag: str) -> tuple[np.ndarray, np.ndarray]:
    """Whether any, and whether every, protein of each list has the tag. An empty one has none."""
    some = _has_tag(lists, tag) & (lists != "").to_numpy()
    every, several = some.copy(), np.flatnonzero(lists.str.contains(LIST_SEPARATOR, literal=True))
    if len(several):
        names = lists.gather(several).str.split(LIST_SEPARATOR)
        lengths, flags = names.list.len().to_numpy(), _has_tag(names.explode(), tag)
        starts = np.cumsum(lengths, dtype=int) - lengths
        some[several] = np.logical_or.reduceat(flags, starts)
        every[several] = np.logical_and.reduceat(flags, starts)
    return some, every


def _has_tag(names: pl.Series, tag: str) -> np.ndarray:
    try:
        return names.str.contains(tag).to_numpy()
    except pl.exceptions.PolarsError:  # look-around, which only Python's engine has
        found = pl.Series(list(filter(re.compile(tag).search, names.unique())), dtype=pl.String)
        return names.is_in(found.implode()).to_numpy()
