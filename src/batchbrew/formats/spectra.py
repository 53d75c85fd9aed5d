"""Tandem mass spectra from MGF, MSP, or a table in the layout of MassSpecGym.

Canonical columns: `run`, `spectrum_id`, `precursor_mz`, `adduct`, `is_negative`, `smiles`,
`inchikey`, `formula`, `fold`, the lists `mzs` and `intensities`, and any that the caller names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from batchbrew.errors import require
from batchbrew.formats.batch import ROW, Batch, Header, Origin, RoleLayout, plain_name
from batchbrew.formats.cells import typed
from batchbrew.formats.frames import is_frame
from batchbrew.formats.reader import FrameSpan, read, whole_frame
from batchbrew.formats.sources import Source, Span
from batchbrew.formats.text import read_text

_ALIASES = {
    "spectrum_id": ("spectrum_id", "identifier", "DB#", "title", "feature_id", "scans", "name"),
    "precursor_mz": ("precursor_mz", "pepmass"),
    "adduct": ("adduct", "precursor_type"),
    "run": ("run",),
    "ionmode": ("ionmode",),
    "charge": ("charge",),
    "smiles": ("smiles",),
    "inchikey": ("inchikey",),
    "formula": ("formula", "molecular_formula"),
    "fold": ("fold",),
}
_PEAKS = ("mzs", "intensities")
_ABSENT = ("", "n/a", "na", "nan", "null", "none")


@dataclass(frozen=True)
class SpectrumColumns:
    extra: Sequence[str]

    known = frozenset(
        map(plain_name, (*_PEAKS, *(name for names in _ALIASES.values() for name in names)))
    )

    def resolve(self, header: Header) -> RoleLayout:
        roles = {
            role: column for role, names in _ALIASES.items() if (column := header.find(*names))
        }
        roles |= {name: header.need("Add it.", name) for name in (*_PEAKS, *self.extra)}
        return RoleLayout(roles, dict.fromkeys(roles.values(), pl.String()))


def read_spectra(given: Any, sources: Sequence[Source], extra: Sequence[str] = ()) -> pl.DataFrame:
    """From `sources`, or from `given` if it is a frame."""
    columns = SpectrumColumns(extra)
    spans: list[Span | FrameSpan] = [Span(s) for s in sources if s.extension not in ("mgf", "msp")]
    if is_frame(given):
        spans = [whole_frame(given, columns)[1]]
    tables = [_canonical(batch, layout.roles) for layout, batch in read(spans, columns)]
    for source in sources:
        if source.extension in ("mgf", "msp") and (batch := _records(source)).frame.height:
            names = tuple(batch.frame.columns)
            tables.append(
                _canonical(batch, columns.resolve(Header(str(source.path), names, ())).roles)
            )
    require(sum(table.height for table in tables), "The input holds no spectra.")
    # A name that is missing, or shared within its run, gets the spectrum's position.
    name, position = pl.col("spectrum_id"), (pl.int_range(pl.len()).over("run") + 1).cast(pl.String)
    is_unique = name.is_not_null() & (pl.len().over("run", "spectrum_id") == 1)
    numbered = pl.concat_str(name, position, separator="#", ignore_nulls=True)
    return pl.concat(tables).with_columns(
        spectrum_id=pl.when(is_unique).then(name).otherwise(numbered)
    )


def _records(source: Source) -> Batch:
    """MGF and MSP are both fields and then peaks. One row per record, with the peaks as text."""
    line = pl.col("line")
    lines = pl.DataFrame({"line": read_text(source).splitlines()}, {"line": pl.String})
    lines = lines.select(line.str.strip_chars()).with_row_index(ROW)
    origins = [Origin(source.name, lines.height, lambda row: f"{source.path}, line {row + 1}")]
    lines = lines.filter(line != "", ~line.str.contains(r"^[#;!/]"))
    is_peak, upper = line.str.contains(r"^[.\d]"), line.str.to_uppercase()
    if source.extension == "mgf":
        begins, ends, mark = upper == "BEGIN IONS", upper == "END IONS", "="
        depth = begins.cast(pl.Int64).cum_sum() - ends.cast(pl.Int64).cum_sum()
        is_last = pl.int_range(pl.len()) == pl.len() - 1
        is_broken = ~depth.is_between(0, 1) | ((depth == 0) & is_peak) | ((depth == 1) & is_last)
        problem = "is outside BEGIN IONS and END IONS, or the file is cut off."
        Batch(lines, origins).refuse(lines.select(is_broken).to_series(), "line", problem)
        lines = lines.filter(depth == 1)
    else:
        begins, mark = (
            ~is_peak & (is_peak | upper.str.contains(r"^NUM ?_?PEAKS")).shift(1).fill_null(True),
            ":",
        )
    lines = lines.with_columns(record=begins.cum_sum(), is_peak=is_peak)
    is_stray = lines.select(~is_peak & ~begins & ~line.str.contains(mark, literal=True)).to_series()
    Batch(lines, origins).refuse(is_stray, "line", "is neither a field nor a peak.")
    pairs = line.str.replace_all(r'"[^"]*"', "").str.split(";")
    peaks = (
        lines.filter("is_peak")
        .with_columns(pairs)
        .explode("line")
        .filter(line.str.strip_chars() != "")
    )
    values = line.str.extract_groups(r"^\s*(?<mzs>\S+)\s+(?<intensities>\S+)")
    Batch(peaks, origins).refuse(
        peaks.select(values.struct[0].is_null()).to_series(), "line", "is not m/z and intensity."
    )
    peaks = (
        peaks.select("record", values.struct.unnest())
        .group_by("record")
        .agg(pl.all().str.join("\t"))
    )
    fields = (
        lines.filter(~pl.col("is_peak"), line.str.contains(mark, literal=True))
        .select(
            "record",
            line.str.splitn(mark, 2).struct.rename_fields(["key", "value"]).struct.unnest(),
        )
        .with_columns(
            pl.col("key").str.replace_all(r"[\s_]", "").str.to_lowercase(),
            pl.col("value").str.strip_chars(),
        )
        .filter(~pl.col("key").is_in(["record", *_PEAKS]))
        .pivot("key", index="record", values="value", aggregate_function="first")
    )
    records = lines.filter(begins).select(ROW, "record")
    for part in (fields, peaks):
        records = records.join(part, on="record", how="left", maintain_order="left")
    batch = Batch(records, origins)
    if source.extension == "msp" and "numpeaks" in records:
        found = (records["mzs"].str.count_matches("\t") + 1).fill_null(0)
        is_short = records["numpeaks"].cast(pl.Int64, strict=False) != found
        batch.refuse(
            is_short, "numpeaks", "is not the number of peaks that follow. The file may be cut off."
        )
    return batch


def _canonical(batch: Batch, roles: dict[str, str]) -> pl.DataFrame:
    def text(role: str) -> pl.Series:
        if role not in roles:
            return pl.repeat(None, batch.frame.height, dtype=pl.String, eager=True)
        values = batch.frame[roles[role]]
        return values.set(values.str.to_lowercase().is_in(_ABSENT).fill_null(False), None)

    def numbers(values: pl.Series, name: str) -> pl.Series:
        return typed(
            Batch(batch.frame.with_columns(values.alias(name)), batch.origins), {name: pl.Float64()}
        ).frame[name]

    columns = {
        role: text(role) for role in (*_ALIASES, *roles) if role not in ("ionmode", "charge")
    }
    columns["run"] = columns["run"].fill_null(batch.source_names())
    columns["precursor_mz"] = numbers(
        columns["precursor_mz"].str.extract(r"^(\S+)"), "precursor_mz"
    )
    is_negative = text("ionmode").str.contains("^[nN]") | text("charge").str.contains(
        "-", literal=True
    )
    columns["is_negative"] = is_negative.fill_null(False)
    for name in _PEAKS:
        cells = columns[name].fill_null("").str.extract_all(r"[^\s,;\[\]]+")
        columns[name] = values = cells.list.eval(pl.element().cast(pl.Float64, strict=False))
        is_valid = values.list.eval(
            (pl.element().is_finite() & (pl.element() >= 0)).fill_null(False)
        ).list.all()
        batch.refuse(~is_valid, roles[name], "is not a list of numbers of 0 or more.")
    is_uneven = columns["mzs"].list.len() != columns["intensities"].list.len()
    batch.refuse(is_uneven, roles["intensities"], "does not have one intensity for each m/z.")
    return pl.DataFrame(columns)
