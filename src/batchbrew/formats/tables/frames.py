"""pandas and Polars frames in, and the same kind out. This never imports pandas itself."""

import sys
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np
import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.tables.batch import ROW, Batch, Header, Origin

if TYPE_CHECKING:
    from pandas import DataFrame as PandasFrame
    from typing_extensions import TypeVar

    Kind = TypeVar("Kind", bound="Frame", default=pl.LazyFrame)
    """The kind of frame that a caller gives, and gets back. Files give LazyFrames."""
else:
    from typing import TypeVar

    Kind = TypeVar("Kind")

    class PandasFrame:
        """Stands for `pandas.DataFrame` in annotations at run time."""


Frame: TypeAlias = pl.DataFrame | pl.LazyFrame | PandasFrame
Files: TypeAlias = PathLike | Iterable[PathLike]


def is_pandas(data: object) -> TypeGuard[PandasFrame]:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def is_frame(data: object) -> TypeGuard[Frame]:
    return isinstance(data, pl.DataFrame | pl.LazyFrame) or is_pandas(data)


def collected(frame: Frame) -> pl.DataFrame | PandasFrame:
    return frame.collect() if isinstance(frame, pl.LazyFrame) else frame


def frame_header(frame: pl.DataFrame | PandasFrame) -> Header:
    if is_pandas(frame):
        names = [str(name) for name in frame.columns]
        require(len(set(names)) == len(names), "The table has two columns of one name. Rename one.")
        kinds = zip(names, frame.dtypes, strict=True)
        numeric = [name for name, dtype in kinds if dtype.kind in "iuf"]
        integers = tuple(str(name) for name, dtype in frame.dtypes.items() if dtype.kind == "i")
    else:
        frame = pl.DataFrame(schema=frame.collect_schema())
        names = frame.columns
        numeric = [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
        integers = integer_columns(frame)
    return Header("The table", tuple(names), tuple(numeric), "frame", integers=integers)


def integer_columns(frame: pl.DataFrame) -> tuple[str, ...]:
    """The integer columns whose type fits in Int64."""
    types = frame.schema.items()
    return tuple(name for name, t in types if t.is_integer() and t not in (pl.UInt64, pl.Int128))


def to_polars(frame: pl.DataFrame | PandasFrame, columns: Iterable[str]) -> pl.DataFrame:
    if not is_pandas(frame):
        return frame[list(columns)]
    labels = {str(label): label for label in frame.columns}
    return pl.DataFrame([_from_pandas(name, frame[labels[name]]) for name in columns])


def _from_pandas(name: str, column: Any) -> pl.Series:
    if "pyarrow" in sys.modules and getattr(column.dtype, "storage", "") == "pyarrow":
        return pl.Series(name, column)
    values = column.to_numpy()
    if values.dtype != object:
        return pl.Series(name, values)
    cells = column.to_numpy(dtype=object, na_value=None).tolist()
    kinds = set(map(type, cells)) - {type(None)}
    if np.ndarray in kinds:  # as read from Parquet
        cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
    try:
        if kinds and kinds <= {list, np.ndarray}:
            return _from_lists(name, cells)
        return pl.Series(name, cells, strict=False)
    except (TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Column {name!r} mixes types ({error}). Convert it to one.") from None


def _from_lists(name: str, cells: list[list | None]) -> pl.Series:
    """Given the lists themselves, Polars would make a Series of each."""
    sizes = [None if cell is None else len(cell) for cell in cells]
    rows = pl.DataFrame({"size": sizes}).with_row_index()
    members = pl.Series("members", list(chain.from_iterable(filter(None, cells))), strict=False)
    owners = np.repeat(rows["index"].to_numpy(), rows["size"].fill_null(0))
    lists = members.to_frame().group_by(index=pl.Series(owners)).all()
    filled = pl.when(pl.col("size").is_not_null()).then(pl.col("members").fill_null([]))
    return rows.join(lists, "index", "left", maintain_order="left").select(filled.alias(name))[name]


def frame_batch(frame: pl.DataFrame, first_row: int = 0) -> Batch:
    origin = Origin("", first_row + frame.height, "The table, row {} (from 0)".format)
    return Batch(frame.rechunk().with_row_index(ROW, first_row), [origin])


def like(original: Frame, table: pl.DataFrame, index: Any = None) -> Any:
    """`table` as the kind of frame that the caller gave."""
    if not is_pandas(original):
        return table.lazy() if isinstance(original, pl.LazyFrame) else table
    return sys.modules["pandas"].DataFrame(
        {column.name: _to_pandas(column) for column in table}, index=index
    )


def _to_pandas(column: pl.Series) -> Any:
    if column.dtype == pl.String and "pyarrow" in sys.modules:
        return column.to_pandas().array
    return column.to_list() if column.dtype == pl.List else column.to_numpy(writable=True)


def feature_table(original: Frame, features: list[str], columns: dict[str, Any]) -> Any:
    """One row per feature: named by the index in pandas, by a column in Polars."""
    if is_pandas(original):
        pandas = sys.modules["pandas"]
        return pandas.DataFrame(columns, index=pandas.Index(features, name="feature"))
    return pl.DataFrame({"feature": pl.Series(features, dtype=pl.String), **columns})
