"""A table of structures of any size, read in parts and given the column that it is searched by."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Lease, Piece, Store
from batchbrew.engine.tasks import frame_tasks, reading_tasks
from batchbrew.errors import listing, require
from batchbrew.formats.io.sources import Span
from batchbrew.formats.molecules.structure_files import (
    LABELS,
    LINE_KINDS,
    RECORD,
    SCHEMA,
    StructureColumns,
    parsed_records,
    read_structures,
)
from batchbrew.formats.tables.reader import FrameSpan, whole_frame
from batchbrew.retrieval.job import STRUCTURES_PER_TASK, Input, Work
from batchbrew.retrieval.problems import SKIPPED, Log
from batchbrew.retrieval.structures.cache import StructureCache
from batchbrew.retrieval.structures.masses import (
    MAY_BE_CHARGED,
    formula_masses,
    plain_formulas,
    weighed,
)

UNPARSED = SKIPPED + "it does not parse"
_WEIGHED_PER_TASK = 2 * STRUCTURES_PER_TASK
_SEARCHED = {"mass": "own_mass", "formula": "formula"}
col = pl.col


@dataclass
class Batches:
    ready: list[Piece] = field(default_factory=list)
    to_parse: list[Piece] = field(default_factory=list)
    """Each is a task for RDKit."""
    stored: list[Piece] = field(default_factory=list)
    """The stored pieces of which `to_parse` are parts."""
    n_uncached: int = 0


def read_table(work: Work, given: Input, by: str) -> Dataset:
    """`smiles`, `name` and `identifier`; with `own_mass` and `own_charge`, or with `key`.

    The key is the formula in Hill order.
    """
    engine, shared = work.engine, {"by": by, "cache": work.cache}
    tasks: Sequence[Sequence[Span | FrameSpan]]
    if given.sources:
        tables = [source for source in given.sources if source.extension not in LINE_KINDS]
        tasks = [[Span(source)] for source in given.sources if source not in tables]
        tasks = [*tasks, *(reading_tasks(engine, tables) if tables else ())]
    else:
        tasks = frame_tasks(engine, whole_frame(given.given, StructureColumns())[1])
    read = engine.map("Structures", _read, tasks, size=engine.budget.block_bytes, **shared)
    lease = Lease(engine.store, [piece for batches in read for piece in batches.stored])
    is_slow = sum(batches.n_uncached for batches in read) > STRUCTURES_PER_TASK
    to_parse = [piece for batches in read for piece in batches.to_parse]
    parsed = work.map("Weighing", _parsed, to_parse, is_slow, **shared)
    lease.end()
    ready = [piece for batches in read for piece in batches.ready]
    where = listing(str(source.path) for source in given.sources) or "the candidates"
    require(
        any(piece.rows for piece in ready) or any(n_read for _, n_read in parsed),
        f"No structure could be read from {where}. Export them again.",
    )
    return Dataset.of(engine, [*ready, *(piece for piece, _ in parsed)])


def _read(
    spans: Sequence[Span | FrameSpan], store: Store, size: int, by: str, cache: StructureCache
) -> Batches:
    batches = Batches()
    for rows in read_structures(spans, size):
        if RECORD in rows:
            batches.n_uncached += rows.height
        else:
            ready, rows = _as_stated(rows, by)
            batches.ready.append(store.put(ready))
            if batches.n_uncached <= STRUCTURES_PER_TASK:
                batches.n_uncached += cache.weigh.n_missing(rows["smiles"])
        if n_tasks := -(-rows.height // _WEIGHED_PER_TASK):
            tasks = store.scatter(rows, np.arange(rows.height) * n_tasks // rows.height, n_tasks)
            batches.stored.append(tasks.whole)
            batches.to_parse += [tasks[n] for n in range(n_tasks)]
    return batches


def _as_stated(rows: pl.DataFrame, by: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows for which the table's own mass or formula will do, and the others."""
    mass = col("mass")
    is_exact = mass.is_between(1, 1e6) & (mass != mass.round(3))
    rows = rows.with_columns(
        col("smiles").fill_null(""), own_mass=pl.when(is_exact).then(mass), own_charge=0
    )
    if by == "mass" and rows["own_mass"].has_nulls():
        lacking = rows["own_mass"].is_null().arg_true()
        masses = formula_masses(rows.select("smiles", "formula")[lacking])
        rows = rows.with_columns(rows["own_mass"].clone().scatter(lacking, masses))
    # A table's own value for a salt includes the counter-ion, which the spectrum does not.
    is_open = rows.select(col(_SEARCHED[by]).is_null() | MAY_BE_CHARGED).to_series()
    return _searched(rows.filter(~is_open), by), rows.filter(is_open).select(SCHEMA.names())


def _parsed(
    piece: Piece, store: Store, log: Log, by: str, cache: StructureCache
) -> tuple[Piece, int]:
    """The rows with their mass or formula from RDKit, and how many records could be read."""
    rows, parts = piece.read(), []
    unreadable = rows.clear()
    if RECORD in rows:
        records, rows = rows, parsed_records(rows[RECORD])
        unreadable = records.filter(rows["smiles"].is_null())
        ready, rows = _as_stated(rows.drop_nulls("smiles"), by)
        parts.append(ready)
    log.add(unreadable, col("place"), "structure", UNPARSED)
    rows = rows.select("smiles", *LABELS)
    rows = rows.join(weighed(rows["smiles"], cache), on="smiles", maintain_order="left")
    log.note_structures(rows.filter(col("own_mass").is_null()), UNPARSED)
    parts.append(_searched(rows.drop_nulls("own_mass"), by))
    return store.put(pl.concat(parts)), piece.rows - unreadable.height


def _searched(rows: pl.DataFrame, by: str) -> pl.DataFrame:
    if by == "mass":
        return rows.select("smiles", *LABELS, "own_mass", col("own_charge").cast(pl.Int64))
    return rows.select("smiles", *LABELS, key=plain_formulas(rows["formula"]))
