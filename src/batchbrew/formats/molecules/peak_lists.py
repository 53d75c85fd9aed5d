"""MGF and MSP, in which a record is fields and then peaks."""

from collections.abc import Collection

import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import read_text
from batchbrew.formats.tables.batch import ROW, Batch, Origin

EXTENSIONS = ("mgf", "msp")
FAULT = "__fault"
"""The column that says why a record cannot be used."""

_NUMBER = r"[\d.]+(?:[eE][+-]?\d+)?"
_PAIR = rf"{_NUMBER} {_NUMBER}"
_FILE_WIDE = ("charge", "ionmode", "polarity", "ion", "adduct")
_IN_COMMENTS = {"smiles": "(?:computed )?SMILES", "inchikey": "InChIKey", "precursormz": "Parent"}
_STRAY = "it has a line that is neither a field nor a peak"
line, key, value, record = map(pl.col, ("line", "key", "value", "record"))
is_peak, is_field = pl.col("is_peak"), key.is_not_null()
is_count = key.is_in(["numpeaks", "numberofpeaks"]).fill_null(False)


def read_records(source: Source, wanted: Collection[str]) -> Batch:
    """A row per record: its `wanted` fields, `FAULT`, and the lists `mzs` and `intensities`."""
    text = pl.Series("line", read_text(source).split("\n"), pl.String).str.strip_chars()
    origins = [Origin(source.name, len(text), lambda row: f"{source.path}, line {row + 1}")]
    lines = text.to_frame().with_row_index(ROW).with_columns(follows_blank=line.shift(1) == "")
    lines = lines.filter(line.str.contains(r"^[^#;!/]")).with_columns(
        is_peak=line.str.contains(r"^\(?\s*[\d.][\d.,eE+-]*[\s:,]+[\d.]")
    )
    is_mgf = source.extension == "mgf"
    records, fields, peak_lines = (_mgf if is_mgf else _msp)(lines)
    records = _with(records, _peaks(peak_lines.join(records["record", "n_peaks"], on="record")))
    missing = pl.col("n_peaks") - pl.col("mzs").list.len().fill_null(0)
    is_open = pl.col("is_open") if is_mgf else missing > 0
    if (last := records.tail(1).filter(is_open)).height:
        raise InputError(
            f"{origins[0].locate(last[ROW][0])}: the last record is not whole, so the file may be "
            "cut off. Export it again, or remove that record."
        )
    is_repeated = key.is_in(["pepmass", "precursormz"]) & (value.n_unique().over(record, key) > 1)
    fields = fields.filter(key.is_in(list(wanted)), ~key.is_in(["record", "mzs", "intensities"]))
    fault = (
        pl.when(pl.col(FAULT).is_not_null())
        .then(FAULT)
        .when(missing != 0)
        .then(pl.lit("it does not have the number of peaks that it states"))
        .when(record.is_in(fields.filter(is_repeated)["record"].implode()))
        .then(pl.lit("it states two precursors"))
    )
    records = records.select(ROW, "record", "mzs", "intensities", fault.alias(FAULT))
    fields = fields.pivot("key", index="record", values="value", aggregate_function="first")
    return Batch(_with(records, fields).drop("record"), origins)


def _with(records: pl.DataFrame, part: pl.DataFrame) -> pl.DataFrame:
    return records.join(part, on="record", how="left", maintain_order="left")


def _with_fields(lines: pl.DataFrame, text: pl.Expr, mark: str) -> pl.DataFrame:
    """Add `key` and `value`, which are null where a line is no field."""
    parts = text.str.splitn(mark, 2).struct
    fields = lines.lazy().filter(~is_peak).select(key=parts[0], value=parts[1].str.strip_chars())
    plain_key = pl.when(value.is_not_null()).then(key.str.replace_all(r"[\s_]", ""))
    places = lines.select(pl.when(~is_peak).then((~is_peak).cum_sum() - 1)).to_series()
    return lines.hstack(
        fields.select(plain_key.str.to_lowercase(), value).collect().select(pl.all().gather(places))
    )


def _mgf(lines: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The records, their fields, and their lines of peaks."""
    starts, ends = pl.col("starts"), pl.col("ends")
    words = pl.when(~is_peak).then(line)
    lines = _with_fields(lines, line, "=").with_columns(
        starts=words.str.contains(r"(?i)^\x{feff}?BEGIN IONS$").fill_null(False),
        ends=words.str.contains("(?i)^END IONS$").fill_null(False),
    )
    lines = lines.with_columns(
        record=(starts | ends.shift(1, fill_value=False)).cum_sum(),
        is_stray=~(is_peak | is_field | starts | ends),
    )
    blocks = lines.group_by("record", maintain_order=True).agg(
        pl.col(ROW).first(), pl.col("starts", "ends", "is_peak", "is_stray").any()
    )
    records = blocks.filter(starts | ends | is_peak).select(
        ROW,
        "record",
        pl.when(~(starts & ends))
        .then(pl.lit("it lacks BEGIN IONS or END IONS"))
        .when("is_stray")
        .then(pl.lit(_STRAY))
        .alias(FAULT),
        is_open=~ends,
        n_peaks=pl.lit(None, pl.Int64),
    )
    fields = lines.select("record", "key", "value").filter(value != "")
    # A field outside the records holds for those that follow, unless they have their own.
    outside = fields.filter(key.is_in(_FILE_WIDE)).join(records, on="record", how="anti")
    inherited = [
        records.select("record").join_asof(stated.sort("record"), on="record").drop_nulls()
        for stated in outside.partition_by("key")
    ]
    return records, pl.concat([fields, *inherited]), lines.filter(is_peak)[ROW, "record", "line"]


def _msp(lines: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The records, their fields, and their lines of peaks."""
    # mzVault writes `MS:1009003|Name = value`, and the polarity as a term without a value.
    text = line.str.replace(r"^MS:\d+\|(\w+tive) scan$", "ionmode:$1")
    text = text.str.replace(r"^MS:\d+\|([^=]*)=?", "$1:")
    lines = _with_fields(lines, text.str.replace("[:=]", ":"), ":")

    def previous(flag: pl.Expr) -> pl.Expr:
        return pl.when(is_peak | is_field).then(flag).forward_fill().shift(1).fill_null(False)

    # The second line of a comment may start with numbers.
    lines = lines.with_columns(is_peak & ~is_count.shift(-1, fill_value=False))
    is_title = (key == key.drop_nulls().first()) & (pl.col("follows_blank") | previous(is_count))
    begins = is_field & (previous(is_peak) | previous(is_count & (value == "0")) | is_title)
    lines = lines.with_columns(record=begins.fill_null(False).cum_sum())
    others = lines.filter(~is_peak).with_columns(
        is_in_comment=key.forward_fill().str.contains("^(comment|note|synon)").fill_null(True)
        & (pl.when(is_count).then(record).backward_fill() == record).fill_null(False)
    )
    stated = others.group_by("record").agg(
        pl.when((~is_field & ~pl.col("is_in_comment")).any()).then(pl.lit(_STRAY)).alias(FAULT),
        n_peaks=value.filter(is_count).first().cast(pl.Int64, strict=False),
    )
    records = _with(lines.filter(record.is_first_distinct())[ROW, "record"], stated)
    fields = others.select("record", "key", "value").filter(value != "")
    comments = fields.filter(key.is_in(["comment", "comments"]))
    in_comments = [
        comments.with_columns(
            key=pl.lit(name), value=value.str.extract(rf'(?i)(?:^|"|\s){label}=([^"\s]+)')
        )
        .drop_nulls()
        .join(fields, on=["record", "key"], how="anti")
        for name, label in _IN_COMMENTS.items()
    ]
    return records, pl.concat([fields, *in_comments]), lines.filter(is_peak)[ROW, "record", "line"]


def _peaks(lines: pl.DataFrame) -> pl.DataFrame:
    """Each record's `mzs` and `intensities`, with a null for what is no number."""
    lines = lines.with_columns(line.str.replace("\t", " ", literal=True))
    is_plain = lines["line"].str.contains(f"^{_PAIR}$")
    if not is_plain.all():
        lines = lines.with_columns(n_lines=pl.len().over("record"))
        lines = pl.concat([lines.filter(is_plain), _as_plain_pairs(lines.filter(~is_plain))])
    words = line.str.split_exact(" ", 1).struct
    return (
        lines.sort(ROW, maintain_order=True)
        .select("record", mzs=words[0], intensities=words[1])
        .cast({"mzs": pl.Float64, "intensities": pl.Float64}, strict=False)
        .group_by("record")
        .agg("mzs", "intensities")
    )


def _as_plain_pairs(lines: pl.DataFrame) -> pl.DataFrame:
    """A line may hold several peaks, remarks, brackets, and commas of either meaning."""
    lines = lines.with_columns(line.str.replace_all(r'"[^"]*"', ""))
    has_decimal_commas = line.str.contains(r"^\(?\s*\d+(,\d+)?[\s:]+\d+(,\d+)?([\seE;)]|$)")
    # In "83.06 1,234" the comma may mark thousands, so it stays and the peak is no number.
    lines = lines.with_columns(
        pl.when(has_decimal_commas)
        .then(line.str.replace_all(r"(\d),(\d)", "$1.$2"))
        .when(line.str.contains(r"^\(?\s*(\d*\.\d*,|\d+,\s|\d+,[\d.]+$)"))
        .then(line.str.replace_all(",", " ", literal=True))
        .otherwise(line.str.replace_all(r",(\s|$)", " "))
    )
    has_several = pl.coalesce(
        pl.col("n_peaks") > pl.col("n_lines"), line.str.contains(r"[;)]\s*\(?\s*[\d.]+\s|\d:\d")
    )
    words = line.str.replace_all(r"[\s:;()]+", " ").str.strip_chars()
    pairs = (
        pl.when(has_several)
        .then(words.str.extract_all(r"\S+(?: \S+)?"))
        .otherwise(words.str.extract_all(r"^\S+(?: \S+)?"))
    )
    return lines.with_columns(line=pairs).explode("line")
