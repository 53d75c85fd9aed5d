"""FlashLFQ's generic input. Its reader splits lines at tabs, and knows no quotes."""

from typing import IO

import polars as pl

from batchbrew.exporting.content import Content, Format

col = pl.col


def _write(content: Content, stream: IO[bytes]) -> None:
    # FlashLFQ takes each name between semicolons for a protein group of its own.
    group = col("razor_group").str.replace_all(";", ",", literal=True)
    listed = col("proteins").list.join(";").replace("", None)
    columns = {
        # It cuts the name at the last dot, so a run with a dot in it needs the ending.
        "File Name": col("run").replace_strict(content.file_names()),
        "Base Sequence": col("sequence"),
        "Full Sequence": col("proforma"),
        "Peptide Monoisotopic Mass": col("mass"),
        "Scan Retention Time": col("retention_time"),
        "Precursor Charge": col("charge"),
        "Protein Accession": pl.coalesce(group, listed, "sequence"),
    }
    content.psms.select(**columns).sink_csv(
        stream, separator="\t", quote_style="never", float_scientific=False
    )


FLASHLFQ = Format(_write, ("charge", "retention_time", "mass"), ("qvalue", "peptide_qvalue"))
