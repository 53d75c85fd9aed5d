"""Blocks of delimited text to typed batches, losing no row and no field in silence."""

import csv
import re
from collections.abc import Collection, Sequence

import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.psms import pin
from batchbrew.formats.results.tables import unguarded
from batchbrew.formats.tables.batch import NUMBER_OR_TEXT, ROW, Batch, Dtypes, Origin, plain_name
from batchbrew.formats.tables.cells import typed
from batchbrew.formats.tables.text import Block, Dialect, split_rows

_FURTHER_PROTEINS = ("__second", "__third", "__fourth")
_QUOTED_FIELD = re.compile(rb'"(?<![^\t\n]")((?:[^"\n]|"")*)"(?=[\t\r\n])')


def parse_blocks(
    dialect: Dialect, blocks: Sequence[Block], dtypes: Dtypes, numeric: Collection[str]
) -> Batch:
    """Parse blocks of one dialect in one call, which is what makes tiny files cheap.

    `numeric` is a guess at the columns of numbers, which saves time if it is right.
    """
    texts = [_ended(block, dialect) for block in blocks]
    data = b"".join(texts)
    likely = {n: pl.Float64() for n, t in dtypes.items() if t == NUMBER_OR_TEXT and n in numeric}
    frame = _parse_regular(dialect, data, {**dtypes, **likely})
    if frame is not None:
        counts = [text.count(b"\n") for text in texts] if len(texts) > 1 else [frame.height]
        origins = [_origin(block, n) for block, n in zip(blocks, counts, strict=True)]
        batch = Batch(frame.with_row_index(ROW), origins)
    else:
        batch = Batch.concat(_parse_irregular(dialect, block, list(dtypes)) for block in blocks)
    frame = batch.frame
    text = pl.col(pl.String)
    if has_spaces := b" " in data and not dialect.is_verbatim:
        frame = frame.with_columns(text.str.strip_chars())
    if b"'" in data and not dialect.ragged:
        frame = frame.with_columns(unguarded(text))  # the table may be one that batchbrew wrote
    if frame[next(iter(dtypes))].has_nulls() or has_spaces:
        is_blank = [
            pl.col(name).is_null() | (pl.col(name) == "" if dtype == pl.String else False)
            for name, dtype in frame.drop(ROW).schema.items()
        ]
        frame = frame.filter(~pl.all_horizontal(is_blank))
    return typed(Batch(frame, batch.origins, comma_is_decimal=dialect.separator == ";"), dtypes)


def _origin(block: Block, rows: int) -> Origin:
    return Origin(block.source.name, rows, block.locate)


def _ended(block: Block, dialect: Dialect) -> bytes:
    data = block.data
    if not data.endswith(b"\n"):
        last = data[data.rfind(b"\n") + 1 :]
        fields = last.count(dialect.separator.encode()) + 1
        if last.strip() and fields < len(dialect.columns):
            raise _wrong_width(block, data.count(b"\n"), fields, dialect)
        data += b"\n"
    if dialect.ragged and b'"' in data and not dialect.is_verbatim:
        return _QUOTED_FIELD.sub(lambda field: field[1].replace(b'""', b'"'), data)
    return data


def _wrong_width(block: Block, line: int, fields: int, dialect: Dialect) -> InputError:
    expected = len(dialect.columns)
    cause = (
        f"It ends in column {dialect.columns[fields - 1]!r}, so the file looks cut off or damaged"
        if fields < expected
        else f"A cell may hold an unquoted {dialect.separator!r}"
    )
    return InputError(
        f"{block.locate(line)} has {fields} fields where the header has {expected}. {cause}. "
        "Write the file again."
    )


def _parse_regular(dialect: Dialect, data: bytes, dtypes: Dtypes) -> pl.DataFrame | None:
    """The fast path, or None unless each line is plainly one whole row."""
    last = dialect.columns[-1]
    has_proteins = dialect.ragged and plain_name(last) != "peptide"
    names = [*dialect.columns, *_FURTHER_PROTEINS] if has_proteins else dialect.columns
    numbers = {name: dtype for name, dtype in dtypes.items() if dtype.is_float()}
    for parsed_as in (numbers, {}):  # as text if a cell is no plain number
        try:
            frame = pl.read_csv(
                data,
                has_header=False,
                separator=dialect.separator,
                quote_char=None if dialect.ragged else '"',
                schema={name: parsed_as.get(name, pl.String) for name in names},
                truncate_ragged_lines=has_proteins,
                extra_columns="ignore" if has_proteins else "raise",
                missing_columns="insert",
            )
            break
        except pl.exceptions.PolarsError:
            continue
    else:
        return None
    frame = frame.rechunk()  # every later step is paid for per chunk
    if has_proteins:
        if last in dtypes:
            fields = frame[[last, *_FURTHER_PROTEINS]]
            frame = frame.with_columns(pin.whole_last_field(data, fields, len(dialect.columns) - 1))
    elif b'"' in data and data.count(b"\n") != frame.height:
        return None
    elif frame[names[-1 - dialect.optional_fields]].has_nulls():
        # An empty last cell and a short row both give a null, so count the fields.
        n_fields = data.count(dialect.separator.encode()) + frame.height
        if b'"' in data or n_fields != frame.height * len(names):
            return None
    return frame[list(dtypes)]


def _parse_irregular(dialect: Dialect, block: Block, wanted: list[str]) -> Batch:
    """Row by row, which copes with cells that span lines and can say which line is wrong."""
    width = len(dialect.columns)
    try:
        text = block.data.decode()
    except UnicodeDecodeError as error:
        where = block.locate(block.data.count(b"\n", 0, error.start))
        raise InputError(f"{where} is not UTF-8 text. Save the file as UTF-8.") from None
    positions = [dialect.columns.index(name) for name in wanted]
    rows: list[list[object]] = []
    line = 0
    try:
        for cells in split_rows(text, dialect.separator):
            breaks = [cell for cell in cells if "\n" in cell]
            if any(cell.count(dialect.separator) >= width - 1 for cell in breaks):
                raise csv.Error("a quotation mark swallows the next row")
            if any(cell.strip() for cell in cells):
                cells += [""] * min(width - len(cells), dialect.optional_fields)
                if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                    raise _wrong_width(block, line, len(cells), dialect)
                rows.append([line, *(cells[position] or None for position in positions)])
            line += 1 + sum(cell.count("\n") for cell in breaks)
    except csv.Error as error:
        raise InputError(f"{block.locate(line)}: {error}. Correct that line.") from None
    schema = {ROW: pl.UInt32, **dict.fromkeys(wanted, pl.String)}
    return Batch(pl.DataFrame(rows, schema, orient="row"), [_origin(block, line)])
