"""Percolator's result and weight files."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.batch import Header, RoleLayout
from batchbrew.formats.peptides import without_flanks
from batchbrew.formats.psms import PsmColumns
from batchbrew.formats.reader import read
from batchbrew.formats.sources import Source, Span
from batchbrew.formats.text import read_text

_WEIGHT_COMMENTS = (
    "# The weights of each cross-validation fold, in three lines:",
    "# the features' names and m0, the weights on normalised features,",
    "# and the weights on the features as they are given.",
)


class _SpellingColumns:
    known = PsmColumns({}).known

    def resolve(self, header: Header) -> RoleLayout:
        roles = {"psm_id": header.columns[0], "flanked": header.need("Give a PIN file.", "Peptide")}
        roles |= {"filename": column} if (column := header.find("filename")) else {}
        return RoleLayout(roles, dict.fromkeys(roles.values(), pl.String()))


def as_percolator_rows(psms: pl.DataFrame, pins: Sequence[Source]) -> pl.DataFrame:
    """Percolator's columns and `is_decoy`, best first, with each peptide as its PIN spells it."""
    batches = read(map(Span, pins), _SpellingColumns())
    spelled = pl.concat(
        [pl.DataFrame({r: b.frame[c] for r, c in layout.roles.items()}) for layout, b in batches],
        how="diagonal",
    )
    spelled = spelled.with_columns(peptidoform=without_flanks(spelled["flanked"])).unique(
        ["psm_id", "peptidoform"], keep="first"
    )
    rows = psms.join(spelled, on=["psm_id", "peptidoform"], how="left", nulls_equal=True)
    return rows.sort("score", "psm_id", "peptidoform", descending=[True, False, False]).select(
        pl.col("psm_id").alias("PSMId"),
        *([pl.col("run").alias("filename")] if "filename" in spelled else []),
        "score",
        pl.col("qvalue").alias("q-value"),
        posterior_error_prob="pep",
        peptide="flanked",
        proteinIds=pl.col("proteins").list.join("\t"),
        is_decoy="is_decoy",
    )


def result_text(rows: pl.DataFrame, is_decoy: bool) -> str:
    return (
        rows.filter(is_decoy=is_decoy)
        .drop("is_decoy")
        .write_csv(separator="\t", quote_style="never")
    )


def weights_text(features: Sequence[str], folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> str:
    """Each fold is its normalised and its raw weights, with the intercept last."""
    lines = list(_WEIGHT_COMMENTS)
    for fold in folds:
        lines += ["\t".join([*features, "m0"]), *("\t".join(map(repr, w.tolist())) for w in fold)]
    return "\n".join([*lines, ""])


def read_weights(source: Source) -> tuple[tuple[str, ...], np.ndarray]:
    """The features, and each fold's raw weights with the intercept last."""
    rows = [
        line.split("\t")
        for line in map(str.strip, read_text(source).splitlines())
        if line and line[0] != "#"
    ]
    try:
        return tuple(rows[0][:-1]), np.array(rows[2::3], float).reshape(
            len(rows[::3]), len(rows[0])
        )
    except (IndexError, ValueError):
        raise InputError(
            f"{source.path} is not a weights file: names, normalised and raw weights for each fold."
        ) from None
