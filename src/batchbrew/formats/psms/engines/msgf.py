"""MS-GF+ results as TSV, and the synopsis and first-hits files that PHRP makes of them."""

import polars as pl

from batchbrew.formats.psms.engines.columns import column, has, present
from batchbrew.formats.psms.engines.features import charges, neutral_mass, ppm_errors
from batchbrew.formats.psms.precursors import number
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import Export

_FLANKS = r"\(pre=[^,()]*,post=[^,()]*\)"
_NO_RESIDUE = r"^[A-Z_-]\.|\.[A-Z_-]$|[^A-Z]+"
col = pl.col


def recognise(header: Header) -> Export | None:
    if not {"Peptide", "DeNovoScore", "MSGFScore"} <= set(header.columns):
        return None
    if has(header, "ScanNum", "SpecID"):
        return _tsv(header)
    return _synopsis(header) if has(header, "Scan", "PrecursorMZ") else None


def _tsv(header: Header) -> Export:
    scan, native_id = column(header, "ScanNum"), column(header, "SpecID")
    text = {
        "run": column(header, "#SpecFile", "SpecFile"),
        # The scan is -1 wherever the spectrum file has no scan numbers, as for timsTOF.
        "spectrum_id": pl.when(scan.str.starts_with("-").not_()).then(scan).otherwise(native_id),
        "psm_id": native_id,
        "proteins": col("Protein").str.replace_all(_FLANKS, ""),
    }
    ppm = col("PrecursorError(ppm)")
    if has(header, "PrecursorError(Da)"):
        ppm = col("PrecursorError(Da)") / col("Precursor") * 1e6
    return _export(header, text, ppm_errors(ppm), col("Precursor"))


def _synopsis(header: Header) -> Export:
    text = {
        "run": column(header, "Dataset", "Job"),
        "spectrum_id": column(header, "Scan"),
        "proteins": col("Protein"),
    }
    numbers = {
        "-log10(SpecProb)": -col("MSGFDB_SpecProb").clip(1e-300).log10(),
        "rank": column(header, "Rank_MSGFDB_SpecEValue", "Rank_MSGFDB_SpecProb"),
        **ppm_errors(col("DelM_PPM")),
    }
    return _export(header, text, numbers, column(header, "PrecursorMZ"))


def _export(
    header: Header, text: dict[str, pl.Expr], numbers: dict[str, pl.Expr], mz: pl.Expr
) -> Export:
    mass = neutral_mass(mz, col("Charge"))
    shared = {
        "score_ratio": (col("MSGFScore") / col("DeNovoScore").clip(1)).clip(-1),
        "isotope_error": col("IsotopeError").abs(),
        "length": col("Peptide").str.replace_all(_NO_RESIDUE, "").str.len_bytes(),
        "mass": mass,
        "ExpMass": mass,
        **charges(col("Charge")),
    }
    scores = ("SpecEValue", "MSGFDB_SpecEValue", "EValue", "MSGFScore", "DeNovoScore", "NTT")
    return Export(text, numbers | shared, present(header, *scores), {"precursor_mz": number(mz)})
