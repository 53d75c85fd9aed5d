"""The table that psm_utils writes, and with it MS²Rescore."""

import polars as pl

from batchbrew.formats.psms.engines.features import charges, length, match_scores
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.formats.tables.exports import Export

col = pl.col


def recognise(header: Header) -> Export | None:
    columns = header.columns
    if not {"peptidoform", "spectrum_id", "protein_list", "precursor_mz"} <= set(columns):
        return None
    # protein_list is a Python list of FASTA headers, whose first words are the accessions.
    entries = col("protein_list").str.extract_all(r"""'[^']*'|"[^"]*\"""")
    accessions = entries.list.eval(pl.element().str.extract(r"""^.([^\s'"]*)"""))
    bare = col("peptidoform").str.replace(r"/\d+$", "")
    given = [name for name in columns if name.startswith("rescoring:")]
    scores = given or ["score", *(name for name in columns if name.startswith("meta:"))]
    charge = col("peptidoform").str.extract(r"/(\d+)$").cast(pl.Float64)
    return Export(
        {"peptidoform": bare, "proteins": accessions.list.join(LIST_SEPARATOR)},
        {"length": length(bare), **charges(charge)},
        match_scores(scores),
    )
