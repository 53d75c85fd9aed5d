"""The peptide level, which also gathers the proteins that its matches name."""

import polars as pl

from batchbrew.engine.store import collect
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring.levels.level import COUNT, Level, Total

# Only shows whether a peptide's lists differ, so Polars' unstable hash can cost no more than time.
_LIST = pl.col("proteins").hash() ^ pl.col("is_decoy").cast(pl.UInt64)


def _with_all_proteins(best: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Where a peptide's matches disagree, their proteins unite. Targets overrule decoys."""
    only_decoys = pl.col("only_decoys")
    keys = best["peptide_key"].filter(best["first_list"] != best["last_list"])
    if keys.is_empty():
        return best
    united = (
        rows.lazy()
        .filter(pl.col("peptide_key").is_in(keys.implode()))
        .filter(only_decoys == only_decoys.all().over("peptide_key"))
        .select("peptide_key", pl.col("proteins").str.split(LIST_SEPARATOR))
        .explode("proteins")
        .group_by("peptide_key")
        .agg(pl.col("proteins").unique().sort())
        .with_columns(pl.col("proteins").list.join(LIST_SEPARATOR).str.strip_chars(LIST_SEPARATOR))
    )
    return best.update(collect(united, rows.height), on="peptide_key")


PEPTIDES = Level(
    "peptides",
    "peptides",
    key=("peptide_key",),
    shown=("peptide",),
    carried=("proteins", "run_key"),
    totals={
        "n_psms": COUNT,
        "match_score": Total(pl.col("match_score"), pl.Expr.max),
        "only_decoys": Total(pl.col("is_decoy"), pl.Expr.all),
        "first_list": Total(_LIST, pl.Expr.min),
        "last_list": Total(_LIST, pl.Expr.max),
    },
    inherited="peptide_qvalue",
    refine=_with_all_proteins,
)
