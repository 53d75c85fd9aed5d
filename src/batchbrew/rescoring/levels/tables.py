"""From the winning matches to every table with its q-values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.overlap import side_by_side
from batchbrew.formats.io.sources import Source
from batchbrew.rescoring.levels import LEVELS
from batchbrew.rescoring.levels.confidence import with_all_qvalues, with_psm_qvalues, with_qvalues
from batchbrew.rescoring.levels.database import Database, lookup_counts, with_descriptions
from batchbrew.rescoring.levels.genes import infer_genes
from batchbrew.rescoring.levels.level import Level, roll_up
from batchbrew.rescoring.levels.pairing import without_losing_partners
from batchbrew.rescoring.levels.peptides import PEPTIDES
from batchbrew.rescoring.levels.proteins import infer_proteins
from batchbrew.rescoring.levels.quantities import with_accepted_peptides, with_razor_groups
from batchbrew.rescoring.settings import Settings

OF_GROUPS = ("protein_qvalue", "protein_group", "razor_group", "gene_group")
"""The columns that a peptide gets from its groups, and passes on to its matches."""
_NAME = "Ranking"
_RUN_PEPTIDES = Level("run_peptides", "peptides", ("peptide_key", "run_key"), ("peptide",))


@dataclass
class Tables:
    by_name: dict[str, Dataset]
    decoy_pattern: str | None = None
    paired_share: float | None = None
    fasta_counts: dict[str, Any] | None = None


def rank_levels(
    winners: Dataset,
    reranked: Dataset,
    n_runs: int,
    infers_proteins: bool,
    settings: Settings,
    pairs: Sequence[Source],
    database: Database | None = None,
) -> Tables:
    """`reranked` is the winners with the score that the rollups go by, and their `match_score`."""
    levels = [level for level in LEVELS if set(level.key) <= winners.columns]
    if "match_score" not in reranked.columns:
        reranked = reranked.select(pl.all(), match_score="score")

    def rank(level: Level) -> Tables:
        rows = roll_up(reranked if level.is_reranked else winners, level)
        if level is PEPTIDES:
            return _rank_peptides(rows, infers_proteins, settings, pairs, database)
        rows = with_all_qvalues(rows, settings, rows)
        return Tables({level.name: rows.checkpoint(_NAME) if level.inherited else rows})

    ranked = side_by_side(winners.engine, [partial(rank, level) for level in levels])
    tables = ranked[levels.index(PEPTIDES)]
    tables.by_name = {name: rows for own in ranked for name, rows in own.by_name.items()}
    peptides = tables.by_name["peptides"]
    tables.by_name["run_peptides"] = _run_peptides(reranked, peptides, n_runs, settings)
    psms = winners  # a large join reads its rows twice, so their own q-values come after it
    for level in (level for level in levels if level.inherited):
        psms = psms.join(_NAME, _inheritance(tables.by_name[level.name], level), level.key)
    tables.by_name["psms"] = with_psm_qvalues(psms, n_runs, settings, winners).map(_completed)
    return tables


def _rank_peptides(
    peptides: Dataset,
    infers_proteins: bool,
    settings: Settings,
    pairs: Sequence[Source],
    database: Database | None,
) -> Tables:
    """The peptides, and the protein and gene groups that are inferred from them."""
    rows, counted, tables, fdr = peptides, peptides, Tables({}), settings.fdr
    if infers_proteins:
        proteins = infer_proteins(peptides, settings)
        rows, tables.decoy_pattern = proteins.peptides, proteins.decoy_pattern
    if database:
        known = database.proteins_of(peptides, tables.decoy_pattern)
        genes = infer_genes(rows, known, settings)
        rows, tables.fasta_counts = genes.peptides, lookup_counts(known)
    if settings.peptide_fdr == "paired":
        rows = counted = without_losing_partners(rows, pairs)
        tables.paired_share = 2 * (peptides.rows - rows.rows) / peptides.rows
    rows = with_all_qvalues(rows, settings, counted).checkpoint(_NAME)
    if infers_proteins:
        groups = with_accepted_peptides(proteins.groups, rows, "protein_group", fdr)
        rows = with_razor_groups(rows, groups, fdr).checkpoint(_NAME)
        if database:
            groups = with_descriptions(groups, rows, known, fdr)
            tables.by_name["genes"] = with_accepted_peptides(genes.groups, rows, "gene_group", fdr)
        tables.by_name["proteins"] = groups
    tables.by_name["peptides"] = rows
    return tables


def _run_peptides(matches: Dataset, peptides: Dataset, n_runs: int, settings: Settings) -> Dataset:
    """The peptides of each run that pass both in that run and in the cohort."""
    if n_runs == 1 and settings.peptide_fdr != "paired":  # the run's q-values are the cohort's
        in_runs = peptides.select(pl.all(), run_qvalue="qvalue")
    else:
        in_runs = roll_up(matches, _RUN_PEPTIDES)
        in_runs = with_qvalues(in_runs, "run_qvalue", "run_key", settings.decoy_weight)
        in_runs = in_runs.map(_passing, column="run_qvalue", fdr=settings.fdr).checkpoint(_NAME)
        in_runs = in_runs.join(_NAME, peptides.select("peptide_key", "qvalue"), ["peptide_key"])
    return in_runs.map(_passing, column="qvalue", fdr=settings.fdr)


def _inheritance(rows: Dataset, level: Level) -> Dataset:
    """What a level's rows pass on to their matches: their q-value, and their groups."""
    assert level.inherited
    passed_on = pl.selectors.by_name(*OF_GROUPS, require_all=False)
    return rows.select(*level.key, pl.col("qvalue").alias(level.inherited), passed_on)


def _passing(rows: pl.LazyFrame, column: str, fdr: float) -> pl.LazyFrame:
    return rows.filter(~pl.col("is_decoy"), pl.col(column) <= fdr)


def _completed(psms: pl.LazyFrame) -> pl.LazyFrame:
    return psms.with_columns(pl.col("peptide_qvalue").fill_null(1))  # lost a paired competition
