"""Gene groups: the inference of protein groups, on the genes of each peptide's proteins."""

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import left_joined
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring.levels.database import GENE_DECOY_TAG
from batchbrew.rescoring.levels.decoy_tags import with_decoy_proteins
from batchbrew.rescoring.levels.proteins import Proteins, infer_groups
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.entrapment import is_entrapment

col = pl.col


def infer_genes(peptides: Dataset, proteins: pl.DataFrame, settings: Settings) -> Proteins:
    """`proteins` gives the `unit` of each `name`. Peptides get their `gene_group`."""
    listed = peptides.map(_with_units, units=proteins["name", "unit"]).checkpoint("Grouping genes")
    genes = infer_groups(listed, col("units"), f"^{GENE_DECOY_TAG}", gene_group="protein")
    genes.peptides = genes.peptides.select(pl.exclude("units"))
    genes.groups = genes.groups.select(pl.all(), gene="protein")
    if settings.entrapment:
        trapped = proteins.select("unit", is_entrapment(proteins["name"], settings))
        units = trapped.filter(col("is_entrapment").all().over("unit"))["unit"]
        genes.groups = genes.groups.map(_with_entrapment, units=units)
    return genes


def _with_units(peptides: pl.LazyFrame, units: pl.DataFrame) -> pl.DataFrame:
    names = with_decoy_proteins("only_decoys")
    rows = peptides.with_columns(listed=names.hash()).collect(engine="in-memory")
    translated = (
        rows.lazy()
        .filter(col("listed").is_first_distinct())
        .select("listed", name=names.str.split(LIST_SEPARATOR))
        .explode("name")
        .join(units.lazy(), "name", "left")
        .group_by("listed")
        .agg(units=pl.coalesce("unit", "name").unique().sort())
        .with_columns(col("units").list.join(LIST_SEPARATOR))
    )
    return left_joined(rows, translated, ["listed"]).drop("listed")


def _with_entrapment(groups: pl.LazyFrame, units: pl.Series) -> pl.LazyFrame:
    members = col("members").str.split(LIST_SEPARATOR)
    are_trapped = members.list.eval(pl.element().is_in(units.implode()))
    return groups.with_columns(is_entrapment=are_trapped.list.all())
