"""The cohort by molecule: each top candidate's best annotation, its runs and its spectra."""

from collections.abc import Sequence

import polars as pl

from batchbrew.engine.store import Piece, Scattered, Store, TablePart, read_all
from batchbrew.stats.grouping import Grouping, best_rows
from batchbrew.stats.hashing import hash_text

_BEST = ("run", "spectrum_id", "confidence", "qvalue")


def send(spectra: pl.DataFrame, store: Store, n_buckets: int) -> Scattered:
    keys = hash_text(spectra["top_candidate"])
    rows = spectra[["key", "top_candidate", "merit", *(name for name in _BEST if name in spectra)]]
    return store.shuffle(rows.with_columns(candidate_key=keys), keys, n_buckets)


def finish(inbox: Sequence[Piece], store: Store) -> TablePart:
    rows = read_all(inbox).rechunk()
    molecules = Grouping.of(rows["candidate_key"].to_numpy())
    best = best_rows(molecules.numbers, rows["merit"].to_numpy(), rows["key"].to_numpy() >> 32)
    names = {"top_candidate": "candidate_id"} | {n: f"best_{n}" for n in _BEST if n in rows}
    table = rows[list(names)][best].rename(names).with_columns(n_spectra=molecules.totals())
    if "run" in rows:
        pairs = rows.lazy().select(pl.col("run").cast(pl.String), number=molecules.numbers).unique()
        runs = pairs.group_by("number").agg(runs=pl.col("run").sort()).sort("number").collect()
        table = table.with_columns(runs["runs"])
    return store.emit(table)
