"""MGF and MSP, in which a record is fields and then peaks."""

import polars as pl

from batchbrew.formats.batch import ROW, Batch, Origin
from batchbrew.formats.sources import Source
from batchbrew.formats.streams import read_text

EXTENSIONS = ("mgf", "msp")
line, is_peak, begins = pl.col("line"), pl.col("is_peak"), pl.col("begins")


def read_records(source: Source) -> Batch:
    """One row per record and one column per field, with `mzs` and `intensities` as text."""
    text = pl.Series("line", read_text(source).splitlines(), pl.String).str.strip_chars()
    origins = [Origin(source.name, len(text), lambda row: f"{source.path}, line {row + 1}")]
    lines = text.to_frame().with_row_index(ROW).filter(line != "", ~line.str.contains(r"^[#;!/]"))
    batch = Batch(lines.with_columns(is_peak=line.str.contains(r"^[.\d]")), origins)
    lines, mark = (
        (_mgf_lines(batch), "=") if source.extension == "mgf" else (_msp_lines(batch), ":")
    )
    lines = lines.with_columns(record=begins.cum_sum())
    is_field = ~is_peak & line.str.contains(mark, literal=True)
    _refuse(Batch(lines, origins), ~(is_peak | begins | is_field), "is neither a field nor a peak.")
    records = lines.filter(begins).select(ROW, "record")
    for part in (_fields(lines.filter(is_field), mark), _peaks(Batch(lines, origins))):
        records = records.join(part, on="record", how="left", maintain_order="left")
    if source.extension == "msp" and "numpeaks" in records:
        found = (records["mzs"].str.count_matches("\t") + 1).fill_null(0)
        is_short = records["numpeaks"].cast(pl.Int64, strict=False) != found
        problem = "is not the number of peaks that follow. The file may be cut off."
        Batch(records, origins).refuse(is_short, "numpeaks", problem)
    return Batch(records, origins)


def _refuse(lines: Batch, is_bad: pl.Expr, problem: str) -> None:
    lines.refuse(lines.frame.select(is_bad).to_series(), "line", problem)


def _mgf_lines(batch: Batch) -> pl.DataFrame:
    upper = batch.frame["line"].str.to_uppercase()
    starts = upper == "BEGIN IONS"
    depth = pl.lit((starts.cast(pl.Int64) - (upper == "END IONS").cast(pl.Int64)).cum_sum())
    is_last = pl.int_range(pl.len()) == pl.len() - 1
    is_broken = ~depth.is_between(0, 1) | ((depth == 0) & is_peak) | ((depth == 1) & is_last)
    _refuse(batch, is_broken, "is outside BEGIN IONS and END IONS, or the file is cut off.")
    return batch.frame.with_columns(begins=starts).filter(depth == 1)


def _msp_lines(batch: Batch) -> pl.DataFrame:
    may_end = is_peak | line.str.contains(r"(?i)^num ?_?peaks")
    return batch.frame.with_columns(begins=~is_peak & may_end.shift(1).fill_null(True))


def _fields(lines: pl.DataFrame, mark: str) -> pl.DataFrame:
    parts = line.str.splitn(mark, 2).struct
    return (
        lines.select(
            "record",
            key=parts[0].str.replace_all(r"[\s_]", "").str.to_lowercase(),
            value=parts[1].str.strip_chars(),
        )
        .filter(~pl.col("key").is_in(["record", "mzs", "intensities"]))
        .pivot("key", index="record", values="value", aggregate_function="first")
    )


def _peaks(batch: Batch) -> pl.DataFrame:
    """A line may hold several peaks, each with a remark in quotes."""
    several = line.str.replace_all(r'"[^"]*"', "").str.split(";")
    peaks = batch.frame.filter(is_peak).with_columns(several).explode("line")
    peaks = peaks.filter(line.str.strip_chars() != "").with_columns(
        line.str.extract_groups(r"^\s*(?<mzs>\S+)\s+(?<intensities>\S+)").struct.unnest()
    )
    _refuse(Batch(peaks, batch.origins), pl.col("mzs").is_null(), "is not m/z and intensity.")
    return peaks.group_by("record").agg(pl.col("mzs", "intensities").str.join("\t"))
