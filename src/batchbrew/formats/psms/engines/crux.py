"""The tab-delimited files of Crux: Tide, and its builds of Comet and Percolator."""

import re

import polars as pl

from batchbrew.formats.psms.engines.features import charges, length, masses
from batchbrew.formats.psms.engines.file_pairs import search_name
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import SOURCE, Export

_SCORE = re.compile(r"score|value|^delta|rank|\bions\b|matches/|xcorr")
col = pl.col


def recognise(header: Header) -> Export | None:
    if not {"scan", "sequence", "protein id"} <= set(header.columns):
        return None
    text = {
        "proteins": col("protein id").str.replace_all(r"\(\d+\)", ""),
        "score": col("percolator score"),
    }
    if "file_idx" in header.columns and "file" not in header.columns:
        # The index counts the spectrum files of one search. Most searches have only the first.
        search, index = search_name(SOURCE), col("file_idx")
        text["run"] = pl.when(index != "0").then(search + "." + index).otherwise(search)
    numbers = {
        **masses(col("spectrum neutral mass"), col("peptide mass")),
        "length": length(col("sequence")),
        **charges(col("charge")),
    }
    return Export(text, numbers, tuple(filter(_SCORE.search, header.columns)))
