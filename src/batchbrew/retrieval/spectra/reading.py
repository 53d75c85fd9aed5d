"""Files or a frame of spectra to datasets, in which every record has an id of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Store, frame_bytes
from batchbrew.engine.tasks import expected_bytes, frame_tasks, reading_tasks, task_bytes
from batchbrew.errors import require
from batchbrew.formats.io.paths import is_local
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.molecules import peak_lists
from batchbrew.formats.molecules.peak_lists import FAULT, PLACE, Portion
from batchbrew.formats.molecules.spectra import (
    ID_FIELD,
    IS_PLACEHOLDER,
    MS1,
    RECORD_READERS,
    SpectrumColumns,
    read_batches,
)
from batchbrew.formats.molecules.spectrum_fields import without_adduct
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.frames import is_frame
from batchbrew.formats.tables.reader import FrameSpan, bundles, whole_frame

_LARGEST_BLOCK = 4 << 20  # parsing a peak list takes some thirty times its text
_LARGEST_PIECE = 16 << 20
_KEY = ("run", "spectrum_id")
_OF_FAULTY = ("feature_id", "precursor_mz", "retention_time", "adduct", "ionmode", "charge", "name")
_FILE, _POSITION, _IS_SHARED = "__file", "__position", "__is_shared"
Task = Sequence[Span | FrameSpan | Portion]
col = pl.col


@dataclass(frozen=True)
class Parsed:
    """A stored run of consecutive records."""

    piece: Piece
    runs: dict[str, int]
    """How many of them each run has."""
    fields: tuple[tuple[str, tuple[str, ...]], ...]
    """For each peak list that they come from, its path and its fields."""


def read_dataset(
    engine: Engine,
    given: Any,
    sources: Sequence[Source],
    extra: Sequence[str] = (),
    is_unknown: pl.Expr | bool = False,
) -> tuple[Dataset, Dataset]:
    """The usable spectra in the canonical columns, and the records that cannot be used.

    They come from `sources`, or from `given` if it is a frame, and keep their order. The faulty
    records have `run`, `spectrum_id`, `place` (of the damage), `FAULT`, and no peaks or structure.
    `is_unknown` marks the spectra of unknown molecules, which lose an adduct that is a placeholder.
    """
    columns, budget = SpectrumColumns(extra), engine.budget
    block_bytes = min(budget.block_bytes // 4, _LARGEST_BLOCK)
    tasks: Sequence[Task] = (
        frame_tasks(engine, whole_frame(given, columns)[1])
        if is_frame(given)
        else _tasks(engine, sources, block_bytes)
    )
    sizes = {"block_bytes": block_bytes, "piece_bytes": min(budget.partition_bytes, _LARGEST_PIECE)}
    results = engine.map("Reading spectra", _parse, tasks, extra=extra, **sizes)
    parsed = [part for parts in results for part in parts]
    is_raw = any(source.extension == "mzml" for source in sources)
    require(parsed, "The input holds no spectra." + " MS1 scans do not count." * is_raw)
    records = _with_ids(_positioned(engine, parsed, columns))
    records = records.map(_without_placeholders, is_unknown=is_unknown)
    spectra = records.map(_usable).checkpoint("Sorting out spectra")
    return spectra, records.map(_faulty).checkpoint("Sorting out spectra")


def _tasks(engine: Engine, sources: Sequence[Source], block_bytes: int) -> list[Task]:
    """Tables first. A large peak list is divided, unless it must be unpacked or downloaded."""
    tables = [source for source in sources if source.extension not in RECORD_READERS]
    others = [source for source in sources if source.extension in RECORD_READERS]
    size = task_bytes(engine, sum(map(expected_bytes, others)))
    large = [
        source
        for source in others
        if source.extension in peak_lists.EXTENSIONS
        and source.size > 1.5 * size
        and is_local(source.path)
        and not source.compressed
    ]
    cuts = engine.map("Dividing spectra", _cuts, large, size=size, block_bytes=block_bytes)
    divided = dict(zip(large, cuts, strict=True))
    portions = [Portion(s, *cut) for s in others for cut in divided.get(s, [()])]

    def weight(portion: Portion) -> int:
        return (portion.end or expected_bytes(portion.source)) - portion.start

    return [*reading_tasks(engine, tables), *bundles(portions, weight, 0.8 * size)]


def _cuts(source: Source, store: Store, size: float, block_bytes: int) -> list[tuple[Any, ...]]:
    """Portions of about `size` bytes, without their source."""
    blocks = peak_lists.blocks(Portion(source), int(min(size / 8, block_bytes)) + 1)
    weighed = ((block, len(text)) for block, text in blocks)
    ends = ((run[0][0], run[-1][0]) for run in bundles(weighed, lambda block: block[1], size))
    return [(a.start, z.end, a.first_line, a.file_wide, a.first_key) for a, z in ends]


def _parse(
    task: Task, store: Store, extra: Sequence[str], block_bytes: int, piece_bytes: int
) -> list[Parsed]:
    batches = (batch for batch in read_batches(task, extra, block_bytes) if batch[0].height)
    parsed = []
    for bundle in bundles(batches, lambda batch: frame_bytes(batch[0]), piece_bytes):
        rows = pl.concat(
            rows.with_columns(pl.lit(header and header.where, pl.String).alias(_FILE))
            for rows, header in bundle
        )
        fields = {(header.where, header.columns) for _, header in bundle if header}
        runs = dict(rows["run"].value_counts().rows())
        parsed.append(Parsed(store.put(rows.rechunk()), runs, tuple(sorted(fields))))
    return parsed


def _positioned(engine: Engine, parsed: Sequence[Parsed], columns: SpectrumColumns) -> Dataset:
    """Each record with its position in its run, and named by the best field of its whole file."""
    fields: dict[str, dict[str, None]] = {}
    for file, names in (item for part in parsed for item in part.fields):
        fields.setdefault(file, {}).update(dict.fromkeys(names))
    id_fields = {
        file: name
        for file, names in fields.items()
        for name in columns.resolve(Header(file, tuple(sorted(names)), ())).roles["spectrum_id"]
    }
    stored = Dataset.of(engine, [part.piece for part in parsed])
    partitions = [
        partition.then(
            partial(
                _position, before=before, id_fields={f: id_fields.get(f) for f, _ in part.fields}
            )
        )
        for partition, part, before in zip(stored.partitions, parsed, _before(parsed), strict=True)
    ]
    return replace(stored, partitions=partitions)


def _before(parsed: Sequence[Parsed]) -> Iterator[dict[str, int]]:
    """For each part, how many records of its runs come earlier."""
    seen: dict[str, int] = {}
    for part in parsed:
        yield (before := {run: seen.get(run, 0) for run in part.runs})
        seen |= {run: before[run] + n for run, n in part.runs.items()}


def _position(
    rows: pl.LazyFrame, before: dict[str, int], id_fields: dict[str, str | None]
) -> pl.LazyFrame:
    position = pl.int_range(1, pl.len() + 1).over("run") + col("run").replace_strict(before)
    best = col(_FILE).replace_strict(id_fields, default=col(ID_FIELD), return_dtype=pl.String)
    return rows.with_columns(
        position.cast(pl.String).alias(_POSITION),
        pl.when(col(ID_FIELD) == best).then("spectrum_id"),
    ).drop(_FILE, ID_FIELD)


def _with_ids(records: Dataset) -> Dataset:
    """A name that is missing, or shared within its run, gets the record's position."""
    names = records.map(_names).by_key("Naming spectra", "spectrum_id", "run")
    return records.join("Naming spectra", names.map(_shared), _KEY).map(_numbered)


def _names(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.filter(col(FAULT).ne_missing(MS1)).select(
        "run", pl.coalesce("spectrum_id", _POSITION)
    )


def _shared(names: pl.LazyFrame) -> pl.LazyFrame:
    return names.group_by(_KEY).agg((pl.len() > 1).alias(_IS_SHARED)).filter(_IS_SHARED)


def _numbered(rows: pl.LazyFrame) -> pl.LazyFrame:
    name = col("spectrum_id")
    is_own = name.is_not_null() & col(FAULT).ne_missing(MS1) & col(_IS_SHARED).is_null()
    numbered = pl.concat_str(name, _POSITION, separator="#", ignore_nulls=True)
    return rows.with_columns(pl.when(is_own).then(name).otherwise(numbered))


def _without_placeholders(rows: pl.LazyFrame, is_unknown: pl.Expr | bool) -> pl.LazyFrame:
    is_doubted = col(IS_PLACEHOLDER) & is_unknown
    return rows.with_columns(**without_adduct(is_doubted)).drop(IS_PLACEHOLDER)


def _usable(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.filter(col(FAULT).is_null()).drop(FAULT, PLACE, _POSITION, _IS_SHARED)


def _faulty(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.filter(col(FAULT).is_not_null()).select(
        *_KEY, col(PLACE).alias("place"), FAULT, *_OF_FAULTY
    )
