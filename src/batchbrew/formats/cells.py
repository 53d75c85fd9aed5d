"""Cells as people write them, to the types that a layout asks for."""

import re
from collections.abc import Iterable

import polars as pl

from batchbrew.formats.batch import Batch, Dtypes

LIST_SEPARATOR = "\t"
"""Lists travel as one string, which is far cheaper to move than a list column."""

_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "-nan", "-nan(ind)")
_NUMBER = re.compile(r"[+\u2212-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_DECIMAL_COMMA = r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"
_THOUSANDS_COMMA = r"^[+-]?[1-9]\d{0,2},\d{3}$"


def mostly_numbers(cells: Iterable[str | None]) -> bool:
    """Whether a column is meant to be numeric, so that text in it is a mistake to report."""
    filled = [text for cell in cells if (text := (cell or "").strip()).lower() not in _MISSING]
    return 2 * sum(bool(_NUMBER.fullmatch(text)) for text in filled) >= len(filled)


def typed(batch: Batch, dtypes: Dtypes, comma_is_decimal: bool = False) -> Batch:
    """Convert the named columns. Boolean stands for labels, which may also stay as text."""
    schema = batch.frame.schema
    converted = [
        _convert(batch, name, dtype, comma_is_decimal)
        for name, dtype in dtypes.items()
        if schema[name] != dtype
    ]
    return Batch(batch.frame.with_columns(converted), batch.origins) if converted else batch


def _convert(batch: Batch, name: str, dtype: pl.DataType, comma_is_decimal: bool) -> pl.Series:
    values = batch.frame[name]
    if dtype.is_numeric() and (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        return values.cast(dtype)
    if values.dtype in (pl.List, pl.Array) and dtype == pl.String:
        return values.cast(pl.List(pl.String)).list.join(LIST_SEPARATOR)
    if values.dtype.is_nested() or values.dtype == pl.Object:
        batch.refuse(values.is_not_null(), name, "is neither text nor a number.")
    if values.dtype.is_float():
        values = values.fill_nan(None)
    text = values.cast(pl.String)
    return _numbers(batch, text, comma_is_decimal).cast(dtype) if dtype.is_float() else text


def _numbers(batch: Batch, text: pl.Series, comma_is_decimal: bool) -> pl.Series:
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers
    text = text.str.strip_chars().str.replace("\u2212", "-", literal=True)
    has_comma = text.str.contains(_DECIMAL_COMMA)
    if has_comma.any() and not text.str.contains(".", literal=True).any():
        if not comma_is_decimal and text.filter(has_comma).str.contains(_THOUSANDS_COMMA).all():
            batch.refuse(
                has_comma,
                text.name,
                "could have a decimal comma or a thousands separator. Save it with decimal points.",
            )
        text = text.str.replace(",", ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    is_text = numbers.is_null() & ~text.str.to_lowercase().is_in(_MISSING)
    batch.refuse(is_text, text.name, "is not a number. Correct it.")
    return numbers
