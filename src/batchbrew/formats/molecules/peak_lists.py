"""MGF and MSP, in which a record is fields and then peaks."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import open_text, read_line
from batchbrew.formats.tables.batch import ROW

EXTENSIONS = ("mgf", "msp", "mdmsp")
FAULT = "__fault"
"""The column that says why a record cannot be used."""
PLACE = "__place"
"""The column that says where in its file a record is."""
TWO_PRECURSORS = "it states two precursors"

_NUMBER = r"[\d.]+(?:[eE][+-]?\d+)?"
_PAIR = rf"{_NUMBER} {_NUMBER}"
_PEAK_LINE = r"^\(?[^\S\n]*[\d.][\d.,eE+-]*(?:[^\S\n]|[:,])+[\d.]"
# A match of either ends where a record certainly starts, so a file can be cut there.
_MGF_CUT = re.compile(rb"(?im)^(?=[ \t]*BEGIN IONS[ \t\r]*\n)")
_MSP_CUT = re.compile(rf"(?im){_PEAK_LINE}.*\n\s*(?=[a-z].*[:=])(?!.*peaks)".encode())
# Text other than BEGIN IONS at the start of an MGF, or after a record.
_OUTSIDE_RECORDS = r"(?i)(?:^|END IONS)\s*(?:[^\sb]|b[^e]|be[^g])"
# MS-DIAL 5 writes this line of MSP in its MGF too. `NUM_PEAKS=` is a field like any other, and is
# not checked, since a program that drops peaks may pass its fields on unchanged.
_MGF_COUNT = r"(?i)^Num Peaks:\s*(\d{1,9})$"
_FILE_WIDE = ("charge", "ionmode", "polarity", "ion", "adduct")
_IN_COMMENTS = {
    "smiles": "(?:computed )?SMILES",
    "inchi": "InChI",
    "inchikey": "InChIKey",
    "precursormz": "Parent",
}
_STRAY = "it has a line that is neither a field nor a peak"
line, key, value, record = map(pl.col, ("line", "key", "value", "record"))
is_peak, is_field = pl.col("is_peak"), key.is_not_null()
is_count = key.is_in(["numpeaks", "numberofpeaks"]).fill_null(False)


@dataclass(frozen=True)
class Portion:
    """A byte range of whole records, with the state that reading the text before it left."""

    source: Source
    start: int = 0
    end: int | None = None
    """None at the end of the file."""
    first_line: int = 0
    file_wide: dict[str, str] = field(default_factory=dict)
    """The fields that an MGF has stated outside its records."""
    first_key: str | None = None
    """The field that an MSP's records start with."""


def blocks(portion: Portion, size: int) -> Iterator[tuple[Portion, str]]:
    """Smaller portions of about `size` bytes, each with its text."""
    source, end = portion.source, portion.end
    is_mgf = source.extension == "mgf"
    cut, data = _MGF_CUT if is_mgf else _MSP_CUT, b""
    with open_text(source) as stream:
        stream.seek(portion.start)
        while True:
            while not (found := cut.search(data, size)):
                if not (more := stream.read(max(size, len(data)) // 2 + 1)):
                    break
                data += more + read_line(stream, source)
            stop = portion.start + found.end() if found else None
            if end is not None and (stop is None or stop > end):
                stop = end
            length = len(data) if stop is None else stop - portion.start
            text, data = data[:length].decode("utf-8-sig"), data[length:]
            yield replace(portion, end=stop), text
            if stop is None or stop == end:
                return
            first_line = portion.first_line + text.count("\n")
            portion = replace(_after(portion, text), start=stop, first_line=first_line)


def _after(portion: Portion, text: str) -> Portion:
    """The portion with its `file_wide` and `first_key` brought up to date by `text`."""
    if portion.source.extension != "mgf":
        if portion.first_key is not None:
            return portion
        return replace(portion, first_key=_msp_fields(_lines(text))["key"].drop_nulls().first())  # type: ignore[arg-type]
    if not pl.Series([text]).str.contains(_OUTSIDE_RECORDS).item():
        return portion
    records, fields, _ = _mgf(_lines(text))
    stated = _outside(records, fields)["key", "value"]
    return replace(portion, file_wide=portion.file_wide | dict(stated.rows()))


def _lines(text: str, first_line: int = 0) -> pl.DataFrame:
    """The numbered lines of `text`, without blank lines and comments."""
    lines = pl.Series("line", [text]).str.split("\n").explode().to_frame()
    return (
        lines.lazy()
        .with_row_index(ROW, first_line)
        .with_columns(line.str.strip_chars())
        .with_columns(follows_blank=line.shift(1) == "")
        .filter(line.str.contains(r"^[^#;!/]"))
        .with_columns(is_peak=line.str.contains(_PEAK_LINE))
        .collect(engine="in-memory")
    )


def read_records(portion: Portion, wanted: Collection[str], size: int) -> Iterator[pl.DataFrame]:
    """A row per record: its `wanted` fields, `FAULT`, `PLACE`, `mzs` and `intensities`."""
    for block, text in blocks(portion, size):
        yield _records(block, text, wanted)


def _records(block: Portion, text: str, wanted: Collection[str]) -> pl.DataFrame:
    lines, is_mgf = _lines(text, block.first_line), block.source.extension == "mgf"
    records, fields, peak_lines = _mgf(lines) if is_mgf else _msp(lines, block.first_key)
    if is_mgf:
        fields = pl.concat([fields, *_inherited(records, fields, block.file_wide)])
    records = _joined(records, _peaks(peak_lines.join(records["record", "n_peaks"], on="record")))
    missing = pl.col("n_peaks") - pl.col("mzs").list.len().fill_null(0)
    is_open = pl.col("is_open") if is_mgf else missing > 0
    if block.end is None and (last := records.tail(1).filter(is_open)).height:
        raise InputError(
            f"{block.source.path}, line {last[ROW][0] + 1}: the last record is not whole, so the "
            "file may be cut off. Export it again, or remove that record."
        )
    is_repeated = key.is_in(["pepmass", "precursormz"]) & (value.n_unique().over(record, key) > 1)
    fields = fields.filter(key.is_in(list(wanted)), ~key.is_in(["record", "mzs", "intensities"]))
    fault = (
        pl.when(pl.col(FAULT).is_not_null())
        .then(FAULT)
        .when(missing != 0)
        .then(pl.lit("it does not have the number of peaks that it states"))
        .when(record.is_in(fields.filter(is_repeated)["record"].implode()))
        .then(pl.lit(TWO_PRECURSORS))
    )
    place = pl.format("line {}", pl.col(ROW) + 1)
    records = records.select("record", "mzs", "intensities", fault.alias(FAULT), place.alias(PLACE))
    fields = fields.pivot("key", index="record", values="value", aggregate_function="first")
    return _joined(records, fields).drop("record")


def _joined(records: pl.DataFrame, part: pl.DataFrame) -> pl.DataFrame:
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
        n_peaks=words.str.extract(_MGF_COUNT).cast(pl.Int64),
    )
    lines = lines.with_columns(
        record=(starts | ends.shift(1, fill_value=False)).cum_sum(),
        is_stray=~(is_peak | is_field | starts | ends | pl.col("n_peaks").is_not_null()),
    )
    blocks = lines.group_by("record", maintain_order=True).agg(
        pl.col(ROW).first(),
        pl.col("starts", "ends", "is_peak", "is_stray").any(),
        pl.col("n_peaks").min(),
    )
    records = blocks.filter(starts | ends | is_peak).select(
        ROW,
        "record",
        "n_peaks",
        pl.when(~(starts & ends))
        .then(pl.lit("it lacks BEGIN IONS or END IONS"))
        .when("is_stray")
        .then(pl.lit(_STRAY))
        .alias(FAULT),
        is_open=~ends,
    )
    fields = lines.select("record", "key", "value").filter(value != "")
    return records, fields, lines.filter(is_peak)[ROW, "record", "line"]


def _outside(records: pl.DataFrame, fields: pl.DataFrame) -> pl.DataFrame:
    stated = fields.filter(key.is_in(_FILE_WIDE))
    return stated.join(records, on="record", how="anti", maintain_order="left")


def _inherited(
    records: pl.DataFrame, fields: pl.DataFrame, earlier: dict[str, str]
) -> list[pl.DataFrame]:
    """A field outside any record applies to the later records that do not state their own."""
    before = pl.DataFrame([(0, *item) for item in earlier.items()], fields.schema, orient="row")
    return [
        records.select("record").join_asof(stated, on="record").drop_nulls()
        for stated in pl.concat([before, _outside(records, fields)]).partition_by("key")
    ]


def _msp_fields(lines: pl.DataFrame) -> pl.DataFrame:
    # mzVault writes `MS:1009003|Name = value`, and the polarity as a term without a value.
    text = line.str.replace(r"^MS:\d+\|(\w+tive) scan$", "ionmode:$1")
    text = text.str.replace(r"^MS:\d+\|([^=]*)=?", "$1:")
    return _with_fields(lines, text.str.replace("[:=]", ":"), ":")


def _msp(
    lines: pl.DataFrame, first_key: str | None
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The records, their fields, and their lines of peaks."""
    lines = _msp_fields(lines)

    def previous(flag: pl.Expr) -> pl.Expr:
        return pl.when(is_peak | is_field).then(flag).forward_fill().shift(1).fill_null(False)

    # The second line of a comment may start with numbers.
    lines = lines.with_columns(is_peak & ~is_count.shift(-1, fill_value=False))
    title = key.drop_nulls().first() if first_key is None else pl.lit(first_key)
    is_title = (key == title) & (pl.col("follows_blank") | previous(is_count))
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
    records = _joined(lines.filter(record.is_first_distinct())[ROW, "record"], stated)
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
    """One "m/z intensity" a row, from lines with several peaks, remarks, brackets or commas."""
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
