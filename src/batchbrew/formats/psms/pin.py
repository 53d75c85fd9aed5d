"""Percolator's input format: identifiers, features, a peptide, then any number of proteins."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.tables.batch import Header, plain_name

_FILE_NAMES = ("filename", "spectrafile")
_NEVER_FEATURES = ("specid", "psmid", "label", "scannr", "expmass", "calcmass", *_FILE_NAMES)
_CACHED_BYTES = 1 << 18  # a stretch that stays in the processor's cache
_RETENTION_TIME = ("rt", "retentiontime")


@lru_cache(maxsize=256)
def is_pin(columns: tuple[str, ...]) -> bool:
    names = [plain_name(column) for column in columns]
    return (
        ({"label", "scannr"} <= set(names) or names[1:2] == ["label"])
        and names[0] in ("specid", "psmid", "id")
        and (names[-1] == "peptide" or (names[-2] == "peptide" and "protein" in names[-1]))
    )


def is_ragged(columns: tuple[str, ...]) -> bool:
    """Whether lines end in any number of proteins, as those of Percolator's results do too."""
    return is_pin(columns) or (columns[0], columns[-1]) == ("PSMId", "proteinIds")


def is_direction_line(line: bytes) -> bool:
    return line.lstrip(b'" ')[:16].lower() == b"defaultdirection"


def features(columns: tuple[str, ...]) -> tuple[str, ...]:
    found: list[str] = []
    for column in columns[1:]:
        name = plain_name(column)
        if name == "peptide":
            break
        if name not in _NEVER_FEATURES and (found or name not in _RETENTION_TIME):
            found.append(column)
    return tuple(found)


def header(where: str, columns: tuple[str, ...], directions: Sequence[str]) -> Header:
    numeric = features(columns)
    weights = {}
    for column, cell in zip(columns, directions, strict=False):
        if column in numeric and cell not in ("", "-"):
            try:
                weights[column] = float(cell.replace(",", "."))
            except ValueError:
                raise InputError(
                    f"{where}, DefaultDirection, column {column!r}: {cell!r} is not a number. "
                    "Correct it, or remove that line."
                ) from None
    return Header(where, columns, numeric, "pin", weights)


def whole_last_field(data: bytes, fields: pl.DataFrame, n_before: int) -> pl.Series:
    """All proteins of each line, given the first few. Only lines with more are split again."""
    proteins, second, *_, last = fields
    # After an empty cell, a line may go on although its last parsed field is empty.
    is_long = pl.ones(len(last), pl.Boolean, eager=True) if _has_gaps(data) else last.is_not_null()
    if len(rows := (second.is_not_null() & ~is_long).arg_true()):
        joined = fields[rows].select(pl.concat_str(pl.all(), separator="\t", ignore_nulls=True))
        proteins = proteins.scatter(rows, joined.to_series())
    if len(rows := is_long.arg_true()):
        lines = pl.scan_lines(data).collect().to_series().gather(rows)
        fields_before = rf"^(?:[^\t]*(?:\t|$)){{{n_before}}}"
        proteins = proteins.scatter(rows, lines.str.replace(fields_before, ""))
    return proteins


def _has_gaps(data: bytes) -> bool:
    """Whether two tabs meet. `in` would stop to look at every tab."""
    text = np.frombuffer(data, np.uint8)
    for start in range(0, len(text), _CACHED_BYTES):
        is_tab = text[start : start + _CACHED_BYTES + 1] == ord("\t")
        if (is_tab[1:] & is_tab[:-1]).any():
            return True
    return False
