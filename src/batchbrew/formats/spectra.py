"""Tandem mass spectra from MGF, MSP, or a table in the layout of MassSpecGym.

Canonical columns: `run`, `spectrum_id`, `precursor_mz`, `adduct`, `is_negative`, `smiles`,
`inchikey`, `formula`, `fold`, the lists `mzs` and `intensities`, and any that the caller names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from batchbrew.errors import require
from batchbrew.formats.batch import Batch, Header, RoleLayout, plain_name
from batchbrew.formats.cells import typed
from batchbrew.formats.frames import is_frame
from batchbrew.formats.peak_lists import EXTENSIONS, read_records
from batchbrew.formats.reader import FrameSpan, read, whole_frame
from batchbrew.formats.sources import Source, Span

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
    spans: list[Span | FrameSpan] = [Span(s) for s in sources if s.extension not in EXTENSIONS]
    if is_frame(given):
        spans = [whole_frame(given, columns)[1]]
    tables = [_canonical(batch, layout.roles) for layout, batch in read(spans, columns)]
    for source in sources:
        if source.extension in EXTENSIONS and (batch := read_records(source)).frame.height:
            layout = columns.resolve(Header(str(source.path), tuple(batch.frame.columns), ()))
            tables.append(_canonical(batch, layout.roles))
    require(sum(table.height for table in tables), "The input holds no spectra.")
    # A name that is missing, or shared within its run, gets the spectrum's position.
    name, position = pl.col("spectrum_id"), (pl.int_range(pl.len()).over("run") + 1).cast(pl.String)
    is_unique = name.is_not_null() & (pl.len().over("run", "spectrum_id") == 1)
    numbered = pl.concat_str(name, position, separator="#", ignore_nulls=True)
    return pl.concat(tables).with_columns(
        spectrum_id=pl.when(is_unique).then(name).otherwise(numbered)
    )


def _canonical(batch: Batch, roles: dict[str, str]) -> pl.DataFrame:
    def text(role: str) -> pl.Series:
        if role not in roles:
            return pl.repeat(None, batch.frame.height, dtype=pl.String, eager=True)
        values = batch.frame[roles[role]]
        return values.set(values.str.to_lowercase().is_in(_ABSENT).fill_null(False), None)

    columns = {role: text(role) for role in (*_ALIASES, *roles)}
    mode, charge = columns.pop("ionmode"), columns.pop("charge")
    is_negative = mode.str.contains("^[nN]") | charge.str.contains("-", literal=True)
    columns["is_negative"] = is_negative.fill_null(False)
    columns["run"] = columns["run"].fill_null(batch.source_names())
    first_words = batch.frame.with_columns(
        precursor_mz=columns["precursor_mz"].str.extract(r"^(\S+)")
    )
    numbers = typed(Batch(first_words, batch.origins), {"precursor_mz": pl.Float64()})
    columns["precursor_mz"] = numbers.frame["precursor_mz"]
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
