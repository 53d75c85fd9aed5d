"""The results of Percolator and of mokapot: a finished score, with targets and decoys apart."""

import polars as pl

from batchbrew.formats.psms.engines.columns import column, has, present
from batchbrew.formats.psms.engines.file_pairs import label_by_file, search_name
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import SOURCE, Export

# A PSMId ends in scan, charge and rank. Without the rank, a spectrum's matches share one id.
_RANK = r"([_.]\d+[_.]\d\d?)_-?\d{1,3}$"
_MSGF_RANK = r"(_SII_\d+)_\d+_"  # MS-GF+ repeats the rank in the middle
col = pl.col


def recognise(header: Header) -> Export | None:
    if has(header, "mokapot score"):
        return _mokapot(header)
    if not (
        {"PSMId", "proteinIds"} <= set(header.columns) and present(header, "q-value", "qvalue")
    ):
        return None
    spectra = (
        col("PSMId")
        .str.strip_prefix("target_")
        .str.strip_prefix("decoy_")
        .str.replace(_MSGF_RANK, "${1}_")
        .str.replace(_RANK, "$1")
    )
    return Export(
        {
            "psm_id": col("PSMId"),
            "spectrum_id": spectra,
            "is_decoy": label_by_file(),
            "run": search_name("filename" if "filename" in header.columns else SOURCE),
        }
    )


def _mokapot(header: Header) -> Export:
    """mokapot keeps the PIN's other columns, which are found by their usual names."""
    text = {"score": column(header, "mokapot score")}
    if not present(header, "Label", "is_decoy", "is_target", "target"):
        text["is_decoy"] = label_by_file()
    if not present(header, "filename", "run", "file"):
        text["run"] = search_name(SOURCE)
    return Export(text)
