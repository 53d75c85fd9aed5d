"""From the winning matches to every table with its q-values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from batchbrew.engine.dataset import Dataset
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
"""What a peptide has of the protein groups, and passes on to its matches."""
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
    rolled = {lv.name: roll_up(reranked if lv.is_reranked else winners, lv) for lv in levels}
    peptides, counted, tables = rolled["peptides"], dict(rolled), Tables({})
    if infers_proteins:
        proteins = infer_proteins(peptides, settings)
        rolled["peptides"], tables.decoy_pattern = proteins.peptides, proteins.decoy_pattern
    if database:
        known = database.proteins_of(peptides, tables.decoy_pattern)
        genes = infer_genes(rolled["peptides"], known, settings)
        rolled["peptides"], tables.fasta_counts = genes.peptides, lookup_counts(known)
    if settings.peptide_fdr == "paired":
        rolled["peptides"] = counted["peptides"] = without_losing_partners(
            rolled["peptides"], pairs
        )
        tables.paired_share = 2 * (peptides.rows - rolled["peptides"].rows) / peptides.rows

    psms = with_psm_qvalues(winners, n_runs, settings)
    for level in levels:
        rows = with_all_qvalues(rolled.pop(level.name), settings, counted.pop(level.name))
        if level.inherited:
            rows = rows.checkpoint("Ranking")
            if level is PEPTIDES and infers_proteins:
                groups = with_accepted_peptides(
                    proteins.groups, rows, "protein_group", settings.fdr
                )
                rows = with_razor_groups(rows, groups, settings.fdr).checkpoint("Ranking")
                if database:
                    groups = with_descriptions(groups, rows, known, settings.fdr)
                    tables.by_name["genes"] = with_accepted_peptides(
                        genes.groups, rows, "gene_group", settings.fdr
                    )
                tables.by_name["proteins"] = groups
            psms = psms.join("Ranking", _inheritance(rows, level), level.key)
        tables.by_name[level.name] = rows
    # One run's peptides are the cohort's, which spares a rollup.
    in_runs = roll_up(reranked, _RUN_PEPTIDES) if n_runs > 1 else peptides
    in_runs = with_qvalues(in_runs, "run_qvalue", "run_key", settings.decoy_weight)
    in_runs = in_runs.map(_passing, column="run_qvalue", fdr=settings.fdr).join(
        "Ranking", tables.by_name["peptides"].select("peptide_key", "qvalue"), ["peptide_key"]
    )
    tables.by_name["psms"] = psms.map(_completed)
    tables.by_name["run_peptides"] = in_runs.map(_passing, column="qvalue", fdr=settings.fdr)
    return tables


def _inheritance(rows: Dataset, level: Level) -> Dataset:
    """Its own q-value, and what it has inherited itself."""
    assert level.inherited
    passed_on = pl.selectors.by_name(*OF_GROUPS, require_all=False)
    return rows.select(*level.key, pl.col("qvalue").alias(level.inherited), passed_on)


def _passing(rows: pl.LazyFrame, column: str, fdr: float) -> pl.LazyFrame:
    return rows.filter(~pl.col("is_decoy"), pl.col(column) <= fdr)


def _completed(psms: pl.LazyFrame) -> pl.LazyFrame:
    return psms.with_columns(pl.col("peptide_qvalue").fill_null(1))  # it lost to its partner
