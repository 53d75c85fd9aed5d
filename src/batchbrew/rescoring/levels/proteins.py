"""From the peptide level to protein groups, by way of one row per protein list."""

from dataclasses import dataclass, replace

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Partition, Piece, Store
from batchbrew.rescoring.levels.confidence import with_qvalues
from batchbrew.rescoring.levels.decoy_tags import checked_pattern, with_decoy_proteins
from batchbrew.rescoring.levels.level import Level, Total, roll_up
from batchbrew.rescoring.levels.protein_components import by_component
from batchbrew.rescoring.levels.protein_groups import Inference, lowest_passing
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.entrapment import is_entrapment
from batchbrew.stats.hashing import hash_text

_NAME = "Grouping proteins"
_SAMPLE_LISTS = 1800
_COPIES_OF_LISTS = 1.2  # memory per byte of lists: inference works on numbers, not names
_LISTS = Level(
    "protein lists",
    "protein lists",
    key=("list_key",),
    shown=("proteins", "only_decoys"),
    totals={"n_psms": Total(pl.col("n_psms"))},
)


@dataclass
class Proteins:
    groups: Dataset
    """With their q-values."""
    peptides: Dataset
    """With the `protein_qvalue` of their group."""
    decoy_pattern: str | None


def infer_proteins(peptides: Dataset, settings: Settings) -> Proteins:
    members = with_decoy_proteins("only_decoys")
    proteins = infer_groups(
        peptides, members, settings.decoy_pattern, protein_qvalue="qvalue", protein_group="protein"
    )
    if settings.entrapment:
        proteins.groups = proteins.groups.map(_with_entrapment, settings=settings)
    return proteins


def infer_groups(
    peptides: Dataset, members: pl.Expr, decoy_pattern: str | None, **inherited: str
) -> Proteins:
    """Group the names that `members` lists for each peptide, be they proteins or genes.

    `inherited` names the columns that a peptide gets from its group, such as `name="protein"`.
    They are null where the peptide is shared between groups, or its group lost.
    """
    engine, peptides = peptides.engine, peptides.map(_with_list_key, members=members)
    lists = roll_up(peptides.map(_listed, members=members), _LISTS)
    pattern = checked_pattern(_sample(lists), decoy_pattern)
    lists, cut = by_component(lists, pattern), None
    largest = max(sum(piece.size for piece in p.pieces) for p in lists.partitions)
    roomy = engine.with_room(_COPIES_OF_LISTS * largest, "proteins that share so many peptides")
    lists = replace(lists, engine=roomy)
    if not lists.is_whole():
        first = with_qvalues(Dataset.of(engine, lists.each(_NAME, _first_groups, pattern=pattern)))
        cut = first.select(lowest_passing()).collect(_NAME).to_series().to_numpy().min()
    tables, owners = zip(*lists.each(_NAME, _infer, pattern=pattern, cut=cut), strict=True)
    groups = with_qvalues(Dataset.of(engine, tables)).checkpoint(_NAME)
    passed_on = Dataset.of(engine, owners).join(
        _NAME, groups.select("best_list", **inherited), ["best_list"]
    )
    peptides = peptides.join(_NAME, passed_on.select("list_key", *inherited), ["list_key"])
    return Proteins(groups, peptides.select(pl.exclude("list_key")), pattern)


def _with_list_key(peptides: pl.LazyFrame, members: pl.Expr) -> pl.DataFrame:
    table = peptides.collect(engine="in-memory")
    hashes = hash_text(table.select(members).to_series())
    return table.with_columns(list_key=hashes ^ table["only_decoys"].to_numpy())


def _listed(peptides: pl.LazyFrame, members: pl.Expr) -> pl.LazyFrame:
    kept = "list_key", "only_decoys", "tie", "n_psms"
    # A protein must not gain from the context that its own peptides gave each other.
    return peptides.select(*kept, score="match_score", proteins=members).filter(
        pl.col("proteins") != ""
    )


def _sample(lists: Dataset) -> pl.DataFrame:
    """Some target and some decoy lists, by hash, so that partitions make no difference."""
    if lists.rows > _SAMPLE_LISTS:
        n_decoys = int(lists.select(pl.col("only_decoys").sum()).collect(_NAME).sum().item())
        lists = lists.map(_drawn, n_decoys=n_decoys, n_targets=lists.rows - n_decoys)
    drawn = lists.select("list_key", "proteins", "only_decoys").checkpoint(_NAME)
    return drawn.collect(_NAME).sort("list_key")


def _drawn(lists: pl.LazyFrame, n_decoys: int, n_targets: int) -> pl.LazyFrame:
    n_alike = pl.when("only_decoys").then(n_decoys).otherwise(n_targets)
    return lists.filter(pl.col("list_key") / 2.0**64 * n_alike <= _SAMPLE_LISTS)


def _first_groups(lists: Partition, store: Store, pattern: str | None) -> Piece:
    return store.put(Inference.of(lists.pieces, pattern).first_groups())


def _infer(
    lists: Partition, store: Store, pattern: str | None, cut: float | None
) -> tuple[Piece, Piece]:
    groups, owners = Inference.of(lists.pieces, pattern).final_groups(cut)
    return store.put(groups), store.put(owners)


def _with_entrapment(groups: pl.LazyFrame, settings: Settings) -> pl.DataFrame:
    table = groups.collect(engine="in-memory")
    return table.with_columns(is_entrapment(table["protein"], settings))
