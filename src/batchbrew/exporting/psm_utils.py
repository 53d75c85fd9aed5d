"""The TSV of psm_utils, which that library converts to other formats."""

from typing import IO

import polars as pl

from batchbrew.exporting.content import Content, Format, scan_number

col = pl.col


def _write(content: Content, stream: IO[bytes]) -> None:
    quoted = "'" + pl.element().str.replace_all(r"['\\]", r"\$0") + "'"
    lower_is_better = content.result.summary["settings"].get("lower_is_better")
    content.psms.select(
        peptidoform=pl.concat_str("proforma", "charge", separator="/", ignore_nulls=True),
        spectrum_id=scan_number(),
        run="run",
        is_decoy="is_decoy",
        score=-col("score") if lower_is_better else col("score"),
        qvalue="qvalue",
        pep="pep",
        precursor_mz="precursor_mz",
        retention_time=col("retention_time") * 60,  # its mzIdentML writer assumes seconds
        protein_list="[" + col("proteins").list.eval(quoted).list.join(", ") + "]",
        source=pl.lit("batchbrew"),
        **{f"meta:{name}": name for name in ("peptide_qvalue", "protein_qvalue", "razor_group")},
    ).sink_csv(stream, separator="\t")


PSM_UTILS = Format(_write, keeps_all=True)
