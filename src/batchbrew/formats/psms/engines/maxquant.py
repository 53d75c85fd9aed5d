"""MaxQuant's msms.txt."""

import polars as pl

from batchbrew.formats.psms.engines.columns import column, has, present
from batchbrew.formats.psms.engines.features import charges, ppm_errors
from batchbrew.formats.psms.precursors import number
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import Export

_SCORES = ("Score", "Delta score", "Number of matches", "Intensity coverage", "Peak coverage")


def recognise(header: Header) -> Export | None:
    if not has(header, "Raw file", "Scan number", "Sequence", "Modified sequence", "Score"):
        return None
    if has(header, "Identified"):  # msmsScans.txt, which lists scans and not matches
        return None
    sequence = column(header, "Sequence")
    mark = column(header, "Reverse", "Decoy").fill_null("").str.strip_chars()
    text = {
        "run": column(header, "Raw file"),
        "spectrum_id": _spectrum_id(header),
        "peptidoform": column(header, "Modified sequence").str.strip_chars("_"),
        "peptide": sequence,
        "proteins": _proteins(header, mark.is_in(["+", "true", "True", "1"])),
        "is_decoy": mark.replace({"+": "true", "": "false"}),
    }
    numbers = {
        "length": sequence.str.len_bytes(),
        "mass": column(header, "Mass"),
        **charges(column(header, "Charge")),
        **ppm_errors(column(header, "Mass error [ppm]")),
    }
    error = number(column(header, "Mass error [ppm]")) / 1e6
    precursor = {
        "precursor_mz": number(column(header, "m/z")) * (1 + error),  # its m/z is calculated
        "retention_time": number(column(header, "Retention time")),
    }
    return Export(text, numbers, present(header, *_SCORES, "Missed cleavages"), precursor)


def _spectrum_id(header: Header) -> pl.Expr:
    """The scan, or `scan@m/z` for a second peptide, which explains another precursor of the scan.

    Other matches get no m/z: it is computed from the peptide, so they would never compete.
    """
    scan = column(header, "Scan number")
    if not has(header, "Type", "m/z"):
        return scan
    second = pl.format("{}@{}", scan, column(header, "m/z"))
    return pl.when(column(header, "Type").str.ends_with("SECPEP")).then(second).otherwise(scan)


def _proteins(header: Header, is_decoy: pl.Expr) -> pl.Expr:
    """Decoys list no proteins. They get made-up ones, or else every target protein would pass."""
    proteins, stand_ins = column(header, "Proteins"), "REV__" + column(header, "Sequence")
    if has(header, "Protein group IDs"):
        groups = column(header, "Protein group IDs").replace("", None)
        named = "REV__group" + groups.str.replace_all(";", ";REV__group", literal=True)
        stand_ins = named.fill_null(stand_ins)
    return pl.when(is_decoy & (proteins.fill_null("") == "")).then(stand_ins).otherwise(proteins)
