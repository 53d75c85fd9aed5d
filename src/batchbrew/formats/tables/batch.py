"""What every table reader gives: a header to resolve, then batches that know their origin."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from batchbrew.errors import InputError, listing, require

ROW = "__row"
"""The column that holds a row's position among its batch's origins."""

TRUTH_VALUES = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}

Text = TypeVar("Text", pl.Series, pl.Expr)
Dtypes = Mapping[str, pl.DataType]
NUMBER_OR_TEXT = pl.Unknown()
"""The type to ask for to get numbers where a column has nothing else, and text otherwise."""


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A column name without the case, spaces and underscores that people vary."""
    return re.sub(r"[\s_]", "", name).casefold()


def without_point_zero(identifiers: Text) -> Text:
    """pandas writes the identifier 12 as 12.0 if its column has an empty cell."""
    return identifiers.str.replace(r"^(\d+)\.0$", "$1")


@dataclass(frozen=True)
class Header:
    where: str
    columns: tuple[str, ...]
    numeric: tuple[str, ...]
    """The columns that mostly hold numbers."""
    kind: str = "table"
    directions: Mapping[str, float] = field(default_factory=dict)
    """A PIN's DefaultDirection."""
    integers: tuple[str, ...] = ()
    """The columns that are stored as integers."""
    texts: tuple[str, ...] = ()
    """The other columns of text, which may hold numbers further down."""

    def find(self, *names: str) -> str | None:
        """The column of the first name found. An exact spelling wins over one by `plain_name`."""
        for name in names:
            alike = [column for column in self.columns if plain_name(column) == plain_name(name)]
            if name in alike or (alike and self.kind != "frame"):
                require(
                    name in alike or len(alike) == 1,
                    f"{self.where}: columns {listing(alike)} could all be {name!r}. Rename one.",
                )
                return name if name in alike else alike[0]
        return None

    def need(self, remedy: str, *names: str) -> str:
        column = self.find(*names)
        if column is None:
            raise InputError(
                f"{self.where} has no column {' or '.join(map(repr, names))}; its columns are "
                f"{listing(self.columns, 40)}. {remedy}"
            )
        return column


class Layout(Protocol):
    """The columns to read from a table, and as what."""

    @property
    def dtypes(self) -> Dtypes: ...


@dataclass(frozen=True)
class RoleLayout:
    """A layout that only says which of the table's columns serves each purpose."""

    roles: dict[str, str]
    dtypes: Dtypes


@dataclass(frozen=True)
class Origin:
    """Consecutive rows of one source."""

    name: str
    rows: int
    locate: Callable[[int], str]


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    origins: Sequence[Origin]
    comma_is_decimal: bool = False

    @classmethod
    def concat(cls, batches: Iterable["Batch"]) -> "Batch":
        frames, origins, rows = [], list[Origin](), 0
        for batch in batches:
            frames.append(batch.frame.with_columns(pl.col(ROW) + rows) if rows else batch.frame)
            origins += batch.origins
            rows += sum(origin.rows for origin in batch.origins)
        return cls(pl.concat(frames, rechunk=True), origins)

    def source_names(self) -> pl.Series:
        """For each row, the name of its source."""
        names = pl.Series([origin.name for origin in self.origins])
        if len(names) == 1:
            return names.new_from_index(0, self.frame.height)
        sizes = [origin.rows for origin in self.origins]
        return names.gather(np.repeat(np.arange(len(sizes)), sizes)[self.frame[ROW].to_numpy()])

    def refuse(self, is_bad: pl.Series, column: str, problem: str) -> None:
        """Raise for the first bad row, with its file, line, column and value."""
        if not is_bad.any():
            return
        index = int(is_bad.arg_true()[0])
        row, value = self.frame[ROW, column].row(index)
        for origin in self.origins:
            if row < origin.rows:
                break
            row -= origin.rows
        shown = "an empty cell" if value in (None, "") else repr(value)[:80]
        raise InputError(f"{origin.locate(row)}, column {column!r}: {shown} {problem}")

    def filled(self, column: str, meaning: str) -> pl.Series:
        """A text column in which every row must have a value."""
        values = self.frame[column]
        is_empty = (values == "").fill_null(True) if values.dtype == pl.String else values.is_null()
        self.refuse(is_empty, column, f"where {meaning} should be. Fill it in or remove the row.")
        if values.dtype == pl.String and values.str.ends_with(".0").any():
            return without_point_zero(values)
        return values

    def flags(
        self, column: str, meanings: Mapping[str, bool], may_be_empty: bool = False
    ) -> pl.Series:
        """A column of words or numbers that each mean true or false."""
        flags = values = self.frame[column]
        problem = f"is not a known label. Use {listing(meanings)}."
        if values.dtype != pl.Boolean:
            spelled = {text: _spelling(text) for text in values.unique().drop_nulls()}
            if unknown := [text for text, word in spelled.items() if word not in meanings]:
                self.refuse(values.is_in(unknown), column, problem)
            flags = values.is_in([text for text, word in spelled.items() if meanings[word]])
        if not may_be_empty:
            self.refuse(flags.is_null(), column, problem)
        return flags


def _spelling(text: str) -> str:
    return re.sub(r"^\+|[.,]0*$", "", text.strip().casefold().replace("\u2212", "-"))
