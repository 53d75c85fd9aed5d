"""Percolator's result and weight files."""

from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO

import numpy as np
import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.io.streams import read_text
from batchbrew.formats.psms.canonical import Mends, canonical_psms
from batchbrew.formats.psms.layout import PsmColumns
from batchbrew.formats.tables.reader import read
from batchbrew.stats.grouping import falling_keys, sorting_order

MATCH_COLUMNS = ("psm_id", "flanked", "proteins", "is_decoy")
STATISTICS = ("score", "qvalue", "pep")
_WEIGHT_COMMENTS = (
    "# The weights of each cross-validation fold, in three lines: the features' names and m0, the",
    "# weights on normalised features, and those on the features as the model below sees them.",
)
_MODEL_COMMENT = "# model: "


def unscored(sources: Sequence[Source], columns: PsmColumns) -> dict[str, pl.DataFrame]:
    """One match of each spectrum and one of each peptidoform, none of which passes."""
    schema = dict.fromkeys((*MATCH_COLUMNS, "run", "peptidoform"), pl.String)
    tables, names_runs = [pl.DataFrame(schema=schema | {"is_decoy": pl.Boolean})], False
    for layout, batch in read(map(Span, sources), columns, verbatim=True):
        if batch.frame.height:
            tables.append(canonical_psms(batch, layout, columns, Mends()).matches)
            names_runs |= "run" in layout.roles
    table = pl.concat(tables, how="diagonal")
    if table.height:
        spectrum = [name for name in ("scan_key", "exp_mass") if name in table]
        table = table.unique(spectrum, keep="first", maintain_order=True)
    psms = table.drop([] if names_runs else "run").with_columns(score=0.0, qvalue=1.0, pep=1.0)
    psms = psms.with_row_index("tie")
    return {"psms": psms, "peptides": psms.filter(pl.col("peptidoform").is_first_distinct())}


def result_file(matches: pl.DataFrame, is_decoy: bool) -> bytes:
    """The targets or the decoys, best first. `tie` orders equal scores."""
    rows = matches.filter(is_decoy=is_decoy).rechunk()
    by_tie = sorting_order(rows["tie"].to_numpy().astype(np.uint64))
    order = by_tie[sorting_order(falling_keys(rows["score"].to_numpy()[by_tie]))]
    named = rows.select(
        pl.col("psm_id").alias("PSMId"),
        *[pl.col("run").alias("filename")] * ("run" in rows),
        "score",
        pl.col("qvalue").alias("q-value"),
        posterior_error_prob="pep",
        peptide="flanked",
        proteinIds="proteins",
    )
    named[order].write_csv(data := BytesIO(), separator="\t", quote_style="never")
    return data.getvalue()


def weights_text(
    features: Sequence[str], folds: Sequence[tuple[np.ndarray, np.ndarray]], model: str
) -> str:
    """Each fold is its normalised and its raw weights, with the intercept last.

    The format has no place for transforms or repeats, so the whole `model` goes in a comment.
    """
    lines = [*_WEIGHT_COMMENTS, _MODEL_COMMENT + model.strip()]
    for fold in folds:
        lines += ["\t".join([*features, "m0"]), *("\t".join(map(repr, w.tolist())) for w in fold)]
    return "\n".join([*lines, ""])


def read_weights(source: Source) -> tuple[tuple[str, ...], np.ndarray, str]:
    """The features, each fold's raw weights with the intercept last, and the model if any."""
    text = read_text(source)
    model = text.partition(_MODEL_COMMENT)[2].partition("\n")[0].strip()
    lines = [line.strip().split("\t") for line in text.split("\n")]
    # A feature's name may start like a comment, but only the names end in m0.
    rows = [row for row in lines if row[-1] == "m0" or row[0][:1] not in ("", "#")]
    with suppress(IndexError, ValueError):
        weights = np.array(rows[2::3], float).reshape(len(rows[::3]), len(rows[0]))
        has_names = rows[0][-1] == "m0" and all(row == rows[0] for row in rows[::3])
        if has_names and np.isfinite(weights).all():
            return tuple(rows[0][:-1]), weights, model
    raise InputError(
        f"{source.path} is not a weights file. Give one that -w wrote: for each fold, a line of "
        "names, one of normalised weights and one of raw weights."
    )
