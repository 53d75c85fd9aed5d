"""Finding a tool's columns, whose case and spacing change between its versions."""

import polars as pl

from batchbrew.formats.tables.batch import Header, plain_name


def present(header: Header, *names: str) -> tuple[str, ...]:
    """Those of `names` that the table has, as it spells them."""
    spelled = {plain_name(name): name for name in reversed(header.columns)}
    return tuple(spelled[plain] for plain in map(plain_name, names) if plain in spelled)


def has(header: Header, *names: str) -> bool:
    return len(present(header, *names)) == len(names)


def column(header: Header, *names: str) -> pl.Expr:
    """The first of `names` in the table. If there is none, `Export.within` drops what uses it."""
    return pl.col((*present(header, *names), *names)[0])
