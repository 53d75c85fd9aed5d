"""Which matches are decoys: by a label column, and by the tags of their proteins."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.formats.psms.proteins import tagged
from batchbrew.formats.tables.batch import TRUTH_VALUES, Batch, plain_name

_WORDS = {"target": False, "decoy": True}
_IS_DECOY = TRUTH_VALUES | _WORDS | {"t": True, "f": False, "y": True, "n": False}
_PIN_LABEL = {"1": False, "-1": True, "true": False, "false": True} | _WORDS
_IS_TARGET = {word: not meaning for word, meaning in TRUTH_VALUES.items()} | _PIN_LABEL
_INNER_TAG = r"(?i)[^\t#]_+(?:rev|decoy|xxx)_"
_MARKED_BY_PLUS = ("reverse", "decoy")


@dataclass(frozen=True)
class Labelled:
    is_decoy: np.ndarray
    relabelled: np.ndarray
    """Rows that were labelled decoys, and list a target protein."""
    untagged: np.ndarray
    """Rows that were labelled decoys, and list no protein with the tag."""


def marks_targets(column: str) -> bool:
    """Whether true or 1 in this column means a target, as in Percolator and mokapot."""
    return bool(re.fullmatch(r"labels?|(is)?target(psm|hit|match)?", plain_name(column)))


def given_labels(batch: Batch, column: str, is_pin: bool, may_be_empty: bool) -> pl.Series:
    """True for decoys. Null where the column says nothing, so that the proteins decide."""
    values = batch.frame[column]
    if values.dtype == pl.Boolean:
        is_decoy = batch.flags(column, {}, may_be_empty or not values.count())
        return ~is_decoy if marks_targets(column) else is_decoy
    if marks_targets(column):
        return batch.flags(column, _PIN_LABEL if is_pin else _IS_TARGET, not values.count())
    words = set(values.unique().drop_nulls()) - {""}
    if words == {"+"} or (not words and plain_name(column) in _MARKED_BY_PLUS):
        return (values == "+").fill_null(False)
    return batch.flags(column, _IS_DECOY, may_be_empty or not words)


def with_tags(
    given: pl.Series, proteins: pl.Series, tag: str, stands: np.ndarray, is_tagged: np.ndarray
) -> Labelled:
    """A match is a decoy only if all its proteins are, since otherwise its peptide is a real one.

    `stands` marks the rows whose given label is kept regardless. `is_tagged` marks the rows of
    files whose decoys are known to carry the tag, where a match without the tag is a target.
    """
    rows = np.flatnonzero(given.fill_null(True).to_numpy())
    lists, is_given = proteins.gather(rows), given.is_not_null().to_numpy()[rows]
    some, every = tagged(lists, tag)
    untagged = is_given & ~some & (lists != "").to_numpy()
    relabelled = ((is_given & some & ~every) | (untagged & is_tagged[rows])) & ~stands[rows]
    # A tag inside a name, as in the lists of cross-links, leaves open what the proteins are.
    relabelled[relabelled] = ~lists.filter(relabelled).str.contains(_INNER_TAG).to_numpy()
    flags = np.zeros((3, len(given)), bool)
    for whole, part in zip(
        flags, ((is_given & ~relabelled) | every, relabelled, untagged), strict=True
    ):
        whole[rows] = part
    return Labelled(*flags)
