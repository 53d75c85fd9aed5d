"""The table that psm_utils writes, and with it MS²Rescore."""

import polars as pl

from batchbrew.formats.psms.engines.features import charges, length, match_scores
from batchbrew.formats.psms.precursors import number
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.formats.tables.exports import Export

_UNITS_PER_MINUTE = {"msms": 1, "sage": 1, "idxml": 60, "batchbrew": 60}
_WITHOUT_MZ = ("x!tandem", "percolator")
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
        {"charge": charge, **_mz_and_minutes()},
    )


def _mz_and_minutes() -> dict[str, pl.Expr]:
    """psm_utils keeps each engine's unit of time, and for some engines its m/z is a mass."""
    source = col("source").cast(pl.String).str.to_lowercase().fill_null("")
    per_minute = source.replace_strict(_UNITS_PER_MINUTE, default=None, return_dtype=pl.Float64)
    in_title = col("spectrum_id").cast(pl.String).str.extract(r"RTINSECONDS=([\d.]+)")
    return {
        "precursor_mz": pl.when(~source.is_in(_WITHOUT_MZ)).then(number(col("precursor_mz"))),
        "retention_time": pl.coalesce(
            number(col("retention_time")) / per_minute, number(in_title) / 60
        ),
    }
