"""The table that our readers of pepXML and mzIdentML give."""

import polars as pl

from batchbrew.formats.psms.engines.features import charges, length, masses, match_scores
from batchbrew.formats.psms.precursors import mz_of, number
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import Export

col = pl.col


def recognise(header: Header) -> Export | None:
    if not {"xml:peptidoform", "xml:is_decoy"} <= set(header.columns):
        return None
    text = {
        role: col(f"xml:{role}")
        for role in ("run", "spectrum_id", "psm_id", "peptidoform", "proteins")
    }
    text["is_decoy"] = pl.when(col("xml:is_decoy") == "true").then(True)
    numbers = {
        "rank": col("xml:rank"),
        "length": length(col("xml:peptidoform")),
        **charges(col("xml:charge")),
        **masses(col("xml:stated_mass"), col("xml:calculated_mass")),
        "ExpMass": col("xml:observed_mass"),
    }
    scores = match_scores(name for name in header.columns if not name.startswith("xml:"))
    precursor = {
        "charge": number(col("xml:charge")),
        "precursor_mz": mz_of(number(col("xml:stated_mass"))),
        "retention_time": number(col("xml:seconds")) / 60,
    }
    return Export(text, numbers, scores, precursor)
