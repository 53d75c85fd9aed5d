"""Results that come as a file of targets and a file of decoys."""

from collections.abc import Callable
from functools import partial

import polars as pl

from batchbrew.formats.tables.cells import distinct_cells
from batchbrew.formats.tables.exports import SOURCE

_NO_LABEL = "target(?:ed|ing)"


def label_by_file() -> pl.Expr:
    """Whether the file's name says decoy or target. Null if it says both or neither."""
    return _per_distinct(pl.col(SOURCE), _label)


def search_name(column: str) -> pl.Expr:
    """The name without "target" or "decoy", so that both files of a search are one run."""
    return _per_distinct(pl.col(column), _without_label)


def _label(source: pl.Expr) -> pl.Expr:
    name = source.str.extract("([^/]*)$").str.to_lowercase().str.replace_all(_NO_LABEL, "")
    says_decoy, says_target = name.str.contains("decoy"), name.str.contains("target")
    return pl.when(says_decoy != says_target).then(says_decoy)


def _without_label(name: pl.Expr) -> pl.Expr:
    shared = name.str.replace_all(f"(?i)([._-]?{_NO_LABEL})|[._-]?(?:target|decoy)s?", "${1}")
    return shared.str.strip_chars("._-").replace("", "run")


def _per_distinct(names: pl.Expr, derive: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """`derive(names)`, computed once for each name, since a file repeats a few on every row."""
    return names.map_batches(partial(_derived, derive(pl.first())), pl.String, is_elementwise=True)


def _derived(derived: pl.Expr, names: pl.Series) -> pl.Series:
    distinct = distinct_cells(names)
    results = distinct.to_frame().select(derived).to_series().cast(pl.String)
    if len(results) == 1:
        return results.new_from_index(0, len(names))
    return names.replace_strict(distinct, results, return_dtype=pl.String)
