"""Text tables, plain or compressed: find the header, then cut the body into blocks of lines."""

import csv
import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import IO

from batchbrew.errors import InputError, listing, require
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.io.streams import MAX_LINE_BYTES, open_text, read_line, within_line_limit
from batchbrew.formats.io.workbooks import with_sheet
from batchbrew.formats.psms import pin
from batchbrew.formats.tables.batch import Header, plain_name
from batchbrew.formats.tables.cells import mostly_numbers
from batchbrew.formats.tables.limits import MAX_COLUMNS

_MAX_TITLE_LINES = 50
_PREVIEW_ROWS = 200


@dataclass(frozen=True)
class Dialect:
    separator: str
    columns: tuple[str, ...]
    directions: tuple[str, ...] = ()
    is_quoted: bool = False
    """Whether the header has quotation marks."""
    optional_fields: int = 0
    """How many fields a whole line may lack at its end."""
    is_verbatim: bool = False
    """Whether quotation marks and spaces in a PIN's fields are part of their text."""

    @property
    def ragged(self) -> bool:
        """Whether lines vary in length, as in a PIN: no quoting, and a field for each protein."""
        return self.separator == "\t" and pin.is_ragged(self.columns)


@dataclass(frozen=True)
class Block:
    """Whole lines of a source."""

    source: Source
    offset: int
    data: bytes

    def locate(self, line: int) -> str:
        """Name the file and line. Counting lines is left until an error needs it."""
        before, left = 0, self.offset
        with open_text(self.source) as stream:
            while left and (data := stream.read(min(left, MAX_LINE_BYTES))):
                before, left = before + data.count(b"\n"), left - len(data)
        return f"{self.source.path}, line {before + line + 1}"


def read_dialect(
    stream: IO[bytes], source: Source, known: Collection[str]
) -> tuple[Dialect, int, bytes] | None:
    """The dialect, the offset of the first row, and that row. None for an empty file.

    The header is the first line with two `known` names, so a title may stand above it.
    """
    offset, first_guess = 0, None
    for _ in range(_MAX_TITLE_LINES):
        line = read_line(stream, source)
        if not line:
            break
        offset += len(line)
        for separator in sorted("\t,;", key=lambda mark: -line.count(mark.encode())):
            names = _split_header(line, separator, source)
            first_guess = first_guess or names
            if sum(plain_name(name) in known for name in names) >= min(len(known), 2):
                row, directions = read_line(stream, source), tuple[str, ...]()
                if pin.is_direction_line(row):
                    directions = tuple(_split_header(row, separator, source))
                    offset, row = offset + len(row), read_line(stream, source)
                columns = _distinct(names, known, source)
                return Dialect(separator, columns, directions, b'"' in line), offset, row
    if first_guess is None or not (first_guess or stream.read(1)):
        return None
    remedy = "Add a header line or, if its columns have unusual names, give them as options."
    if len(known) == 1:
        remedy = f"Add a header with a column named {listing(known)}."
    raise InputError(
        f"{source.path} has no header with the columns that this job needs; it starts with "
        f"{listing(first_guess)}. {remedy}"
    )


def _split_header(line: bytes, separator: str, source: Source) -> list[str]:
    require(
        line.count(separator.encode()) < MAX_COLUMNS,
        f"{source.path} has more than the limit of {MAX_COLUMNS:,} columns. "
        "Save it without those that the job does not need.",
    )
    try:
        text = line.decode("utf-8-sig").rstrip("\r\n")
        names = [name.strip() for name in next(split_rows(text, separator), [])]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{source.path} is not a UTF-8 text table. Save it as one.") from None
    while names and not names[-1]:
        names.pop()
    return names


def split_rows(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_LINE_BYTES)
    stream = io.StringIO(text, newline="")
    return csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)


def _distinct(names: list[str], known: Collection[str], source: Source) -> tuple[str, ...]:
    distinct: dict[str, None] = {}
    for position, name in enumerate(names, start=1):
        require(
            name not in distinct or plain_name(name) not in known,
            f"{source.path} has two columns named {name!r}. Rename or remove one.",
        )
        name = name or f"Unnamed: {position}"
        distinct[f"{name}.{position}" if name in distinct else name] = None
    return tuple(distinct)


def describe(dialect: Dialect, block: Block) -> Header:
    where, columns = str(block.source.path), dialect.columns
    if pin.is_pin(columns):
        return pin.header(where, columns, dialect.directions)
    lines = block.data.split(b"\n", _PREVIEW_ROWS)[:_PREVIEW_ROWS]
    text = b"\n".join(lines).decode(errors="replace")
    cells = zip_longest(columns, *split_rows(text, dialect.separator))
    numeric = tuple(name for name, *values in cells if name and mostly_numbers(values))
    return Header(where, columns, numeric, texts=tuple(c for c in columns if c not in numeric))


def read_blocks(span: Span, known: Collection[str], size: int) -> Iterator[tuple[Dialect, Block]]:
    """A line belongs to the span in which it starts."""
    source = with_sheet(span.source, known)
    with open_text(source) as stream:
        length = 0 if source.compressed else stream.seek(0, io.SEEK_END)
        stream.seek(0)
        start = read_dialect(stream, source, known)
        if start is None:
            return
        dialect, offset, data = start
        end = None
        if span.parts > 1 and (dialect.ragged or span.has_whole_rows):
            first, end = span.bounds(length)
            if first > offset:
                offset = _next_line_start(stream, source, first)
        elif span.part:  # a quoted cell may span lines, so the first span reads it all
            return
        while end is None or offset < end:
            if source.compressed:
                data = b"".join([data, stream.read(size), read_line(stream, source)])
            else:  # finding the end first spares a copy of the block
                left = (end or length) - offset
                stop = _next_line_start(
                    stream, source, offset + (left if left < 1.5 * size else size)
                )
                stream.seek(offset)
                data = stream.read(max(stop - offset, 0))
            if not dialect.ragged and b'"' in data and data.count(b'"') % 2:
                room = MAX_LINE_BYTES if end is None else end - offset - len(data)
                data += _rest_of_quoted_cell(stream, source, min(room, MAX_LINE_BYTES))
            if not data:
                return
            yield dialect, Block(source, offset, within_line_limit(data, source))
            offset, data = offset + len(data), b""


def has_paired_quotes(span: Span, size: int) -> bool:
    """If every span of a file has an even number of quotes, none starts inside a quoted cell."""
    with open_text(span.source) as stream:
        first, end = (
            place and _next_line_start(stream, span.source, place)
            for place in span.bounds(stream.seek(0, io.SEEK_END))
        )
        stream.seek(first)
        blocks = (stream.read(min(size, end - start)) for start in range(first, end, size))
        return sum(data.count(b'"') for data in blocks if b'"' in data) % 2 == 0


def _next_line_start(stream: IO[bytes], source: Source, position: int) -> int:
    stream.seek(position - 1)
    return position - 1 + len(read_line(stream, source))


def _rest_of_quoted_cell(stream: IO[bytes], source: Source, room: int) -> bytes:
    rest = bytearray()
    while len(rest) < room and (line := read_line(stream, source)):
        rest += line
        if line.count(b'"') % 2:
            break
    return bytes(rest)
