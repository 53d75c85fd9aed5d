"""Converts cells, as people write them, to the types that a layout asks for."""

import re
from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from batchbrew.formats.tables.batch import NUMBER_OR_TEXT, Batch, Dtypes, plain_name

LIST_SEPARATOR = "\t"
"""Lists travel as one string, which is far cheaper to move than a list column."""
NO_NAMES = ("na", "n/a", "nan", "null", "none", "unknown")
"""What tools write in place of a name that they do not know."""

_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "-nan", "-nan(ind)")
_NUMBER = re.compile(r"[+\u2212-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_ACCESSION = re.compile(r"(protein)?(accession|id|name)|protein")
_GLANCE = 20
_DECIMAL_COMMA = r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"
_THOUSANDS_COMMA = r"^[+-]?[1-9]\d{0,2},\d{3}$"


def mostly_numbers(cells: Iterable[str | None]) -> bool:
    """Whether a column is meant to be numeric, so that text in it is a mistake to report."""
    filled = [text for cell in cells if (text := (cell or "").strip()).lower() not in _MISSING]
    return 2 * sum(bool(_NUMBER.fullmatch(text)) for text in filled) >= len(filled)


def distinct_cells(cells: pl.Series) -> pl.Series:
    """`unique`, faster where equal cells follow each other."""
    return cells.rle().struct.field("value").unique()


def typed(batch: Batch, dtypes: Dtypes) -> Batch:
    """Convert the named columns. Boolean stands for labels, which may also stay as text."""
    schema = batch.frame.schema
    converted = [
        _convert(batch, name, dtype)
        for name, dtype in dtypes.items()
        if dtype != NUMBER_OR_TEXT and schema[name] != dtype
    ]
    return replace(batch, frame=batch.frame.with_columns(converted)) if converted else batch


def strict_numbers(batch: Batch, name: str) -> pl.Series:
    values = batch.frame[name]
    return values if values.dtype.is_float() else _convert(batch, name, pl.Float64())


def numbers_among_text(batch: Batch, name: str) -> tuple[pl.Series, int]:
    """The numbers of a column, and how many of its cells hold something else."""
    text = batch.frame[name]
    if text.dtype != pl.String:
        return strict_numbers(batch, name), 0
    numbers = text.cast(pl.Float64, strict=False)
    if not numbers.count() and not mostly_numbers(text.drop_nulls().head(_GLANCE)):
        return numbers, text.count()
    numbers, is_text, is_ambiguous = _numbers(text, batch.comma_is_decimal)
    return numbers, int(is_text.sum()) + is_ambiguous.any()


def _convert(batch: Batch, name: str, dtype: pl.DataType) -> pl.Series:
    values = batch.frame[name]
    if dtype.is_numeric() and (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        return values.cast(dtype)
    if values.dtype in (pl.List, pl.Array) and dtype == pl.String:
        return _joined(batch, values)
    if values.dtype.is_nested() or values.dtype == pl.Object:
        batch.refuse(values.is_not_null(), name, "is neither text nor a number. Convert it.")
    if values.dtype.is_float():
        values = values.fill_nan(None)
    text = values.cast(pl.String)
    if not dtype.is_float():
        return text
    numbers, is_text, is_ambiguous = _numbers(text, batch.comma_is_decimal)
    problem = "could have a decimal comma or a thousands separator. Save it with decimal points."
    batch.refuse(is_ambiguous, name, problem)
    batch.refuse(is_text, name, "is not a number. Correct it.")
    return numbers.cast(dtype)


def _joined(batch: Batch, values: pl.Series) -> pl.Series:
    """A list as one text. Of a list of records, only the accessions count."""
    lists = values.arr.to_list() if values.dtype == pl.Array else values
    if (inner := lists.explode().dtype).is_nested():
        fields = [field.name for field in getattr(inner, "fields", ())]
        named = [name for name in fields if _ACCESSION.fullmatch(plain_name(name))]
        if not named:
            problem = "is a nested list with no field named accession. Give a list of names."
            batch.refuse(lists.list.len() > 0, values.name, problem)
            return pl.Series(values.name, [None] * len(values), pl.String)
        field = min(named, key=lambda name: "accession" not in name.casefold())
        lists = lists.list.eval(pl.element().struct.field(field))
    return lists.cast(pl.List(pl.String)).list.join(LIST_SEPARATOR)


def _numbers(text: pl.Series, comma_is_decimal: bool) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The numbers, which cells hold other text, and which have an ambiguous comma, as in 1,234."""
    numbers = text.cast(pl.Float64, strict=False)
    is_ambiguous = none = pl.zeros(len(text), pl.Boolean, eager=True)
    if numbers.null_count() == text.null_count():
        return numbers, none, none
    text = text.str.strip_chars().str.replace("\u2212", "-", literal=True)
    has_comma = text.str.contains(_DECIMAL_COMMA)
    if has_comma.any() and not text.str.contains(".", literal=True).any():
        if not comma_is_decimal and text.filter(has_comma).str.contains(_THOUSANDS_COMMA).all():
            is_ambiguous = has_comma
        text = text.str.replace(",", ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    return numbers, numbers.is_null() & ~text.str.to_lowercase().is_in(_MISSING), is_ambiguous
