"""From the peptide level to protein groups, by way of one row per protein list."""

from dataclasses import dataclass

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition, Piece, Store
from batchbrew.rescoring.levels.decoy_tags import with_decoy_proteins
from batchbrew.rescoring.levels.level import COUNT, Level, Total, roll_up
from batchbrew.rescoring.levels.protein_groups import infer_groups
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.entrapment import is_entrapment

_NAME = "Grouping proteins"
_LISTS = Level(
    "protein lists",
    "protein lists",
    key=("members", "only_decoys"),
    shown=(),
    totals={"n_psms": Total(pl.col("n_psms")), "n_peptides": COUNT},
)


@dataclass
class Proteins:
    groups: Dataset
    """With their q-values."""
    peptides: Dataset
    """With the `protein_qvalue` of their group."""
    decoy_pattern: str | None


def infer_proteins(peptides: Dataset, settings: Settings) -> Proteins:
    peptides = peptides.map(_with_members)
    lists = roll_up(peptides, _LISTS).gathered(_NAME)
    ((groups, qvalues, pattern),) = lists.each(_NAME, _infer, settings=settings)
    engine = peptides.engine
    peptides = peptides.join(_NAME, Dataset.of(engine, [qvalues]), _LISTS.key)
    return Proteins(Dataset.of(engine, [groups]), peptides.select(pl.exclude("members")), pattern)


def _with_members(peptides: pl.LazyFrame) -> pl.LazyFrame:
    return peptides.with_columns(members=with_decoy_proteins("only_decoys"))


def _infer(lists: Partition, store: Store, settings: Settings) -> tuple[Piece, Piece, str | None]:
    rows = lists.read().rechunk()
    groups = infer_groups(rows.rename({"members": "proteins"}), settings.decoy_pattern)
    table = groups.table
    if settings.entrapment:
        table = table.with_columns(is_entrapment(table["protein"], settings))
    qvalues = rows.select(*_LISTS.key, protein_qvalue=groups.list_qvalues)
    return store.put(table), store.put(qvalues), groups.decoy_pattern
