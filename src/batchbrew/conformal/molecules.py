"""The cohort by molecule: each top candidate's best annotation, its runs and its spectra."""

from collections.abc import Sequence

import polars as pl

from batchbrew.engine.store import Piece, Scattered, Store, TablePart, read_all
from batchbrew.stats.hashing import hash_text


def send(spectra: pl.DataFrame, store: Store, n_buckets: int) -> Scattered:
    rows = spectra.select("top_candidate", pl.col("^run$"), "spectrum_id", "confidence", "qvalue")
    return store.scatter(rows, hash_text(rows["top_candidate"]) % n_buckets, n_buckets)


def finish(inbox: Sequence[Piece], store: Store) -> TablePart:
    rows = read_all(inbox)
    runs = {"runs": pl.col("run").cast(pl.String).unique().sort()} if "run" in rows else {}
    names = [name for name in ("run", "spectrum_id") if name in rows]
    best_first = (
        rows.lazy().sort(-pl.col("confidence"), *names).rename({"top_candidate": "candidate_id"})
    )
    best = pl.col(*names, "confidence", "qvalue").first().name.prefix("best_")
    return store.emit(
        best_first.group_by("candidate_id")
        .agg(best, n_spectra=pl.len().cast(pl.Int64), **runs)
        .collect()
    )
