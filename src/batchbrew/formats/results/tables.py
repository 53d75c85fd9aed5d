"""Result tables as Parquet or TSV."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from batchbrew.formats.io.paths import for_polars, is_local, move, writing
from batchbrew.formats.tables import parquet

FORMATS = ("parquet", "tsv")
# A spreadsheet may drop blanks and invisible characters before it looks for a formula.
_FORMULA = r"['\s\p{Cc}\p{Cf}]*[=+@-]"


def write_table(table: pl.DataFrame, path: Path, table_format: str) -> None:
    with writing(path) as stream:
        if table_format == "parquet":
            table.write_parquet(stream, compression="lz4", statistics=False)
        else:
            flat = table.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join(";"))
            flat.with_columns(map(_guarded, flat.select(pl.col(pl.String)))).write_csv(
                stream, separator="\t"
            )


def _guarded(text: pl.Series) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    if not text.str.contains(f"^{_FORMULA}").any():
        return text
    return text.str.replace(f"^({_FORMULA})", "'$1")


def unguarded(text: pl.Expr) -> pl.Expr:
    return text.str.replace(f"^'({_FORMULA})", "$1")


def join_tsv(parts: Sequence[Path], target: Path) -> None:
    moves_first = is_local(target)  # an object cannot be added to
    if moves_first:
        move(parts[0], target)
    with target.open("ab" if moves_first else "wb") as writer:
        for position, part in list(enumerate(parts))[moves_first:]:
            with part.open("rb") as reader:
                if position:
                    reader.readline()
                shutil.copyfileobj(reader, writer, 8 << 20)


def scan_table(paths: Sequence[Path], schema: pl.Schema) -> pl.LazyFrame:
    """Read back what `write_table` wrote."""
    if paths[0].suffix == ".parquet":
        return pl.concat(parquet.scan(path) for path in paths)
    (path,) = paths
    lists = [name for name, dtype in schema.items() if dtype == pl.List]
    flat = {**schema, **dict.fromkeys(lists, pl.String())}
    return (
        pl.scan_csv(**for_polars(path), separator="\t", schema=flat)
        .with_columns(unguarded(pl.col(pl.String)))
        .with_columns(pl.col(lists).str.split(";").list.filter(pl.element() != ""))
        .cast(schema)
    )
