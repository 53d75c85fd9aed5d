"""The sheet of a workbook that holds the table."""

from collections.abc import Collection
from dataclasses import replace

from batchbrew.errors import listing, require
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import open_bytes
from batchbrew.formats.tables.batch import plain_name

_ROWS_TO_SEARCH = 50
_NAMES_OF_A_TABLE = 3
"""A sheet with this many known column names is a table too, even if another has more."""


def with_sheet(source: Source, known: Collection[str]) -> Source:
    """The source, set to the sheet whose header has the most `known` names if it is a workbook."""
    if source.extension != "xlsx":
        return source
    import fastexcel

    counts = {}
    with open_bytes(source) as stream:
        workbook = fastexcel.read_excel(stream.read())
        if len(workbook.sheet_names) == 1:
            return source
        for name in workbook.sheet_names:
            top = workbook.load_sheet(
                name, header_row=None, n_rows=_ROWS_TO_SEARCH, dtypes="string"
            ).to_polars()
            names = ({plain_name(cell) for cell in row if cell} for row in top.iter_rows())
            counts[name] = max((len(row.intersection(known)) for row in names), default=0)
    most = max(counts.values())
    require(
        most >= min(len(known), 2),
        f"{source.path} has no header with the columns that this job needs, in any of its sheets "
        f"{listing(counts)}. Add a header, or name the columns in the options.",
    )
    tables = [name for name, count in counts.items() if count >= min(most, _NAMES_OF_A_TABLE)]
    require(
        len(tables) == 1,
        f"{source.path} has a table of input on each of the sheets {listing(tables)}. "
        "Save each one that you want as a file of its own.",
    )
    return replace(source, sheet=tables[0])
