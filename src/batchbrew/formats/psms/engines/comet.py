"""Comet's text output."""

import polars as pl

from batchbrew.formats.psms.engines.columns import column, present
from batchbrew.formats.psms.engines.features import charges, masses
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import Export

col = pl.col


def recognise(header: Header) -> Export | None:
    if not {"scan", "exp_neutral_mass", "xcorr", "plain_peptide"} <= set(header.columns):
        return None
    text = {
        "spectrum_id": col("scan"),
        "peptidoform": column(header, "modified_peptide", "peptide", "plain_peptide"),
        "peptide": col("plain_peptide"),
        "proteins": col("protein"),
    }
    numbers = {
        "rank": col("num"),
        "log(sp_rank)": col("sp_rank").log1p(),
        "ion_fraction": col("ions_matched") / col("ions_total").clip(1),
        "length": col("plain_peptide").str.len_bytes(),
        **charges(col("charge")),
        **masses(col("exp_neutral_mass"), col("calc_neutral_mass")),
    }
    scores = present(header, "e-value", "xcorr", "delta_cn", "sp_score", "ions_matched")
    return Export(text, numbers, scores)
