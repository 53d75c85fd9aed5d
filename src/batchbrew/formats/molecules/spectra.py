"""Tandem mass spectra from MGF, MSP, mzML, GNPS JSON, or a table in the layout of MassSpecGym.

Canonical columns: `run`, `spectrum_id`, `precursor_mz`, `adduct`, `ionmode` ("positive" or
"negative"), `charge` (as "2+", "1-" or "1"), `smiles`, `inchikey`, `formula`, `fold`,
`feature_id`, `retention_time` (minutes), `name`, `instrument`, the lists `mzs` and `intensities`,
and any that the caller names. What a spectrum does not state is null.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl

from batchbrew.formats.io.sources import Span
from batchbrew.formats.molecules import gnps_json, mzml, peak_lists, spectrum_fields
from batchbrew.formats.molecules.peak_lists import FAULT, PLACE, Portion
from batchbrew.formats.tables.batch import Dtypes, Header, plain_name
from batchbrew.formats.tables.reader import FrameSpan, read

MS1 = "it is an MS1 spectrum"
ID_FIELD = "__id_field"
"""The column that names the field from which a record's `spectrum_id` was taken."""
IS_PLACEHOLDER = "__is_placeholder"
"""The column that marks an adduct which its program also writes where it found none."""
RECORD_READERS = {
    **dict.fromkeys(peak_lists.EXTENSIONS, peak_lists.read_records),
    "mzml": mzml.read_records,
    "json": gnps_json.read_records,
}

_IDS = ("spectrum_id", "identifier", "DB#", "title", "feature_id", "scans", "name")
# Each spectrum takes the first of these that it has, since merged libraries mix them.
_ALIASES = {
    "precursor_mz": ("precursor_mz", "pepmass", "precursor_mass", "precursor", "selected_ion_m/z"),
    "adduct": ("adduct", "precursor_type", "ion", "ion_type", "adduct_type", "adduct_ion_name"),
    "run": ("run",),
    "ionmode": ("ionmode", "ion_mode", "polarity", "ion_polarity", "ion_pol", "scan_polarity"),
    "charge": ("charge", "precursor_charge"),
    "smiles": ("smiles",),
    "inchikey": ("inchikey", "inchikey_smiles", "inchikey_inchi"),
    "formula": ("formula", "molecular_formula", "formula_smiles", "formula_inchi"),
    "fold": ("fold",),
    "feature_id": ("feature_id", "mzmine_feature_id", "alignment_id"),
    "retention_time": ("rtinminutes", "retention_time", "rt"),
    "name": ("compound_name", "metabolite_name", "name"),
    "instrument": ("instrument_type", "instrument", "source_instrument"),
}
# Fields that are not kept, and only help to fill in those above.
_HINTS = {
    "seconds": ("rtinseconds",),
    "minutes": ("rtinminutes",),
    "scans": ("scans",),
    "ion": ("ion",),
    "inchi": ("inchi",),
    "title": ("title",),
    "comment": ("comment", "comments"),
    "level": ("ms_level", "mslevel", "spectrum_type", "spectype"),
    "label": ("name", "compound_name", "title"),
}
_PEAKS = ("mzs", "intensities")
_NAMES = [name for names in (_PEAKS, _IDS, *_ALIASES.values(), *_HINTS.values()) for name in names]
_KNOWN = frozenset(map(plain_name, _NAMES))
_NOT_TEXT = ("spectrum_id", "run", "precursor_mz", "retention_time")
_ABSENT = ("", "n/a", "na", "nan", "null", "none")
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

        roles = {"spectrum_id": found(_IDS)[:1]}
        roles |= {role: found(names) for role, names in (_ALIASES | _HINTS).items()}
        roles |= {name: [header.need("Add it.", name)] for name in _PEAKS}
        roles |= {f"extra {name}": [header.need("Add it.", name)] for name in self.extra}
        return SpectrumLayout(roles, {c: pl.String() for cs in roles.values() for c in cs})


def read_batches(
    parts: Iterable[Span | FrameSpan | Portion], extra: Sequence[str], size: int
) -> Iterator[tuple[pl.DataFrame, Header | None]]:
    """Each record's canonical columns, `FAULT`, `PLACE`, `ID_FIELD` and `IS_PLACEHOLDER`.

    Ids are as the file states them. Unlike a table, a peak list has no header, so each of its
    batches comes with the fields that it has: the caller needs all batches of a file to tell
    which field is its id, and which are missing.
    """
    wanted = {*_KNOWN, *map(plain_name, extra)}
    for is_records, alike in groupby(parts, key=lambda part: isinstance(part, Portion)):
        if not is_records:
            for layout, batch in read(alike, SpectrumColumns(extra), size):  # type: ignore[arg-type]
                yield _canonical(batch.frame, layout, batch.source_names()), None
            continue
        for portion in alike:
            assert isinstance(portion, Portion)
            source = portion.source
            for records in RECORD_READERS[source.extension](portion, wanted, size):
                if not records.height:
                    continue
                fields = Header(str(source.path), tuple(records.drop(FAULT, PLACE).columns), ())
                own = SpectrumColumns(()).resolve(fields)
                roles = own.roles | {
                    f"extra {n}": [c] if (c := fields.find(n)) else [] for n in extra
                }
                yield (
                    _canonical(records, SpectrumLayout(roles, own.dtypes), pl.lit(source.name)),
                    fields,
                )


def _canonical(
    frame: pl.DataFrame, layout: SpectrumLayout, run: pl.Series | pl.Expr
) -> pl.DataFrame:
    def text(columns: Sequence[str]) -> pl.Expr:
        cells = [col(column).str.strip_chars() for column in columns]
        stated = [pl.when(~cell.str.to_lowercase().is_in(_ABSENT)).then(cell) for cell in cells]
        return pl.coalesce(*stated, pl.lit(None, pl.String))

    def numbers(column: str) -> pl.Expr:
        if is_records:
            return col(column).fill_null([])
        cell = text([column]).fill_null("")
        # If spaces or semicolons separate the numbers, a comma between digits is a decimal comma.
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

    is_records = FAULT in frame
    table = frame.with_columns(
        **{role: text(columns) for role, columns in layout.roles.items() if role not in _PEAKS},
        **{role: numbers(layout.roles[role][0]) for role in _PEAKS},
        named_adduct=spectrum_fields.adduct_in_names(layout.roles["label"]),
    ).with_columns(
        col("run").fill_null(run),
        spectrum_fields.has_placeholder_adduct().alias(IS_PLACEHOLDER),
        **spectrum_fields.precursor_ion(),
        **spectrum_fields.feature(),
    )
    table = table.with_columns(spectrum_fields.smiles_or_from_inchi(table))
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
        *_ALIASES,
        *_PEAKS,
        IS_PLACEHOLDER,
        pl.when(is_ms1).then(pl.lit(MS1)).otherwise(damage).alias(FAULT),
        pl.when(damage.is_not_null())
        .then(PLACE if is_records else pl.lit(None, pl.String))
        .alias(PLACE),
        pl.lit(next(iter(layout.roles["spectrum_id"]), None), pl.String).alias(ID_FIELD),
    ).with_columns(
        table[role].alias(name)
        for role in layout.roles
        if (name := role.removeprefix("extra ")) != role and name not in _NOT_TEXT
    )
