"""Tandem mass spectra from MGF, MSP, or a table in the layout of MassSpecGym.

Canonical columns: `run`, `spectrum_id`, `precursor_mz`, `adduct`, `ionmode` ("positive" or
"negative"), `charge` (as "2+", "1-" or "1"), `smiles`, `inchikey`, `formula`, `fold`, the lists
`mzs` and `intensities`, and any that the caller names. What a spectrum does not state is null.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from batchbrew.errors import require
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.molecules.peak_lists import EXTENSIONS, FAULT, read_records
from batchbrew.formats.tables.batch import ROW, Batch, Dtypes, Header, plain_name
from batchbrew.formats.tables.frames import is_frame
from batchbrew.formats.tables.reader import FrameSpan, read, whole_frame

_IDS = ("spectrum_id", "identifier", "DB#", "title", "feature_id", "scans", "name")
# Each spectrum takes the first of these that it has, since merged libraries mix them.
_ALIASES = {
    "precursor_mz": ("precursor_mz", "pepmass", "precursor_mass", "precursor", "selected_ion_m/z"),
    "adduct": ("adduct", "precursor_type", "ion", "ion_type", "adduct_type", "adduct_ion_name"),
    "run": ("run",),
    "ionmode": ("ionmode", "ion_mode", "polarity", "ion_polarity", "ion_pol", "scan_polarity"),
    "charge": ("charge", "precursor_charge"),
    "smiles": ("smiles",),
    "inchikey": ("inchikey",),
    "formula": ("formula", "molecular_formula"),
    "fold": ("fold",),
    "feature_id": ("feature_id",),
    "retention_time": ("retention_time", "rtinminutes"),
    "name": ("compound_name", "name"),
    "instrument": ("instrument", "instrument_type"),
    "level": ("ms_level", "mslevel", "spectrum_type", "spectype"),
    "label": ("name", "compound_name", "title"),
}
_PEAKS = ("mzs", "intensities")
_KNOWN = frozenset(map(plain_name, (*_PEAKS, *_IDS, *(n for ns in _ALIASES.values() for n in ns))))
_ABSENT = ("", "n/a", "na", "nan", "null", "none")
_TERMS = r"(?:[+-]\d*[A-Za-z][A-Za-z\d]*)*"
_ION = r"[+-]\d?(?:H|Na|K|Li|NH4|Cl|Br|FA|OAc|Ac|HCOO|CH3COO)"
_ADDUCT_IN_NAME = (
    rf"(?:^|[\s_])(\[\d?M{_TERMS}\]\d?[+-]+|\[?\d?M{_TERMS}{_ION}{_TERMS}\]?\d?[+-]*$|M\+$)"
)
_PRECURSOR = r"^(?<before>[+-])?(?<mz>[\d.,]+(?:[eE][+-]?\d+)?)(?<after>[+-])?(?:[\s/;]|$)"
_MS1 = "it is an MS1 spectrum"
col = pl.col


@dataclass(frozen=True)
class SpectrumLayout:
    roles: dict[str, list[str]]
    dtypes: Dtypes


@dataclass(frozen=True)
class SpectrumColumns:
    extra: Sequence[str]

    known = _KNOWN

    def resolve(self, header: Header) -> SpectrumLayout:
        def found(names: Sequence[str]) -> list[str]:
            return list(dict.fromkeys(filter(None, map(header.find, names))))

        roles = {"spectrum_id": found(_IDS)[:1]} | {r: found(ns) for r, ns in _ALIASES.items()}
        roles |= {name: [header.need("Add it.", name)] for name in _PEAKS}
        roles |= {f"extra {name}": [header.need("Add it.", name)] for name in self.extra}
        return SpectrumLayout(roles, {c: pl.String() for cs in roles.values() for c in cs})


def read_spectra(
    given: Any, sources: Sequence[Source], extra: Sequence[str] = ()
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """From `sources`, or from `given` if it is a frame.

    The second table has the `run`, `spectrum_id` and `FAULT` of each record that cannot be used.
    """
    columns = SpectrumColumns(extra)
    spans: list[Span | FrameSpan] = [Span(s) for s in sources if s.extension not in EXTENSIONS]
    if is_frame(given):
        spans = [whole_frame(given, columns)[1]]
    tables = [_canonical(batch, layout) for layout, batch in read(spans, columns)]
    wanted = {*_KNOWN, *map(plain_name, extra)}
    for source in sources:
        if source.extension in EXTENSIONS and (batch := read_records(source, wanted)).frame.height:
            layout = columns.resolve(Header(str(source.path), tuple(batch.frame.columns), ()))
            tables.append(_canonical(batch, layout))
    require(sum(table.height for table in tables), "The input holds no spectra.")
    # A name that is missing, or shared within its run, gets the spectrum's position.
    name, position = col("spectrum_id"), (pl.int_range(pl.len()).over("run") + 1).cast(pl.String)
    is_ms2 = col(FAULT).ne_missing(_MS1)
    is_unique = name.is_not_null() & is_ms2 & (is_ms2.sum().over("run", "spectrum_id") == 1)
    numbered = pl.concat_str(name, position, separator="#", ignore_nulls=True)
    table = pl.concat(tables).with_columns(
        spectrum_id=pl.when(is_unique).then(name).otherwise(numbered)
    )
    faulty = table.filter(col(FAULT).is_not_null()).select(
        "run", "spectrum_id", "place", FAULT, "feature_id", "precursor_mz", "retention_time"
    )
    return table.filter(col(FAULT).is_null()).drop(FAULT, "place"), faulty


def _canonical(batch: Batch, layout: SpectrumLayout) -> pl.DataFrame:
    def text(columns: Sequence[str]) -> pl.Expr:
        cells = [col(column).str.strip_chars() for column in columns]
        stated = [pl.when(~cell.str.to_lowercase().is_in(_ABSENT)).then(cell) for cell in cells]
        return pl.coalesce(*stated, pl.lit(None, pl.String))

    def numbers(column: str) -> pl.Expr:
        if is_records:
            return col(column).fill_null([])
        cell = text([column]).fill_null("")
        # Where blanks or semicolons part the numbers, a comma between digits is a decimal one.
        has_decimal_commas = cell.str.contains(r"\d[\s;]+\d") & ~cell.str.contains(
            ".", literal=True
        )
        cell = (
            pl.when(has_decimal_commas)
            .then(cell.str.replace_all(r"(\d),(\d)", "$1.$2"))
            .otherwise(cell)
        )
        cells = cell.str.extract_all(r"[^\s,;\[\]]+")
        return cells.list.eval(pl.element().cast(pl.Float64, strict=False))

    is_records = FAULT in batch.frame
    in_names = [col(column).str.extract(_ADDUCT_IN_NAME) for column in layout.roles["label"]]
    table = batch.frame.with_columns(
        **{role: text(columns) for role, columns in layout.roles.items() if role not in _PEAKS},
        **{role: numbers(layout.roles[role][0]) for role in _PEAKS},
        named_adduct=pl.coalesce(*in_names, pl.lit(None, pl.String)),
    ).with_columns(col("run").fill_null(batch.source_names()), **_precursor_ion())
    is_valid = (pl.element().is_finite() & (pl.element() >= 0)).fill_null(False)
    damage = pl.coalesce(
        col(FAULT) if is_records else pl.lit(None, pl.String),
        pl.when(~pl.all_horizontal(col(*_PEAKS).list.eval(is_valid).list.all()))
        .then(pl.lit("its peaks are not numbers of 0 or more"))
        .when(col("mzs").list.len() != col("intensities").list.len())
        .then(pl.lit("it does not have one intensity for each m/z")),
    )
    is_ms1 = col("level").str.contains(r"(?i)^(ms)?1(\.0)?$|^correlated")
    return table.select(
        "spectrum_id",
        *(role for role in _ALIASES if role not in ("level", "label")),
        *_PEAKS,
        pl.when(is_ms1).then(pl.lit(_MS1)).otherwise(damage).alias(FAULT),
        place=pl.when(damage.is_not_null() & is_records).then(pl.format("line {}", col(ROW) + 1)),
    ).with_columns(
        table[role].alias(name)
        for role in layout.roles
        if (name := role.removeprefix("extra ")) != role
        and name not in ("spectrum_id", "run", "precursor_mz")
    )


def _precursor_ion() -> dict[str, pl.Expr]:
    """The precursor's m/z, adduct, ion mode and charge, from wherever programs write them."""

    def polarity(text: pl.Expr) -> pl.Expr:
        return (
            pl.when(text.str.contains(r"(?i)^n$|\bneg|^(esi|apci)? ?\(?-1?\)?$"))
            .then(pl.lit("negative"))
            .when(text.str.contains(r"(?i)^p$|\bpos|^(esi|apci)? ?\(?\+1?\)?$"))
            .then(pl.lit("positive"))
        )

    precursor = col("precursor_mz").str.replace("\u2212", "-").str.extract_groups(_PRECURSOR).struct
    mz = precursor["mz"].str.replace(r"^(\d+),(\d+)$", "$1.$2").str.replace(r"(\.\d+),.*", "$1")
    adduct = col("adduct").str.replace_all("[\u2212\u2013]", "-")
    # SIRIUS and mzmine write [M+?]2+, a charge or an ion mode where the adduct is unknown.
    is_open = adduct.str.contains(r"(?i)\?|^(unk|pos|neg)|^[\d+-]+$")
    stated = pl.coalesce(
        pl.when(is_open).then(adduct.str.extract(r"(?:\]|^)([+-]?\d?[+-]?)$").replace("", None)),
        col("precursor_mz").str.extract(r"^\S+\s+\S+\s+(\d[+-]|[+-]\d)$"),
        col("charge").str.replace("\u2212", "-"),
    )
    size = stated.str.extract(r"^[+-]?([1-9]\d?)(?:\.0)?[+-]?$")
    sign = pl.coalesce(
        pl.when(precursor["before"] == "-").then(pl.lit("-")),
        precursor["after"],
        stated.str.extract("([+-])"),
        precursor["before"],
    )
    return {
        "retention_time": col("retention_time").cast(pl.Float64, strict=False),
        "precursor_mz": mz.cast(pl.Float64, strict=False),
        "adduct": pl.coalesce(pl.when(~is_open).then(adduct), "named_adduct"),
        "ionmode": pl.coalesce(polarity(col("ionmode")), pl.when(is_open).then(polarity(adduct))),
        "charge": pl.concat_str(size, sign, ignore_nulls=True).replace("", None),
    }
