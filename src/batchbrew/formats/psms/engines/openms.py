"""OpenMS identifications in Parquet, whose scores are lists of names and values."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np
import polars as pl

from batchbrew.formats.psms.engines.columns import column, present
from batchbrew.formats.psms.engines.features import charges, masses, neutral_mass
from batchbrew.formats.psms.precursors import number
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import Export

_TELLTALE_COLUMNS = {"peptidoform", "precursor_charge", "observed_mz", "additional_scores"}
_LISTS = ("additional_scores", "psm_metavalues")
_PREFIX = "meta:"
_PREVIEW_ROWS = 20_000
_TERMS = {
    "MS:1001171": "Mascot:score",
    "MS:1001172": "expect",
    "MS:1001330": "expect",
    "MS:1001331": "hyperscore",
    "MS:1002049": "RawScore",
    "MS:1002050": "DeNovoScore",
    "MS:1002052": "SpecEValue",
    "MS:1002053": "EValue",
    "MS:1002252": "COMET:xcorr",
    "MS:1002253": "COMET:deltaCn",
    "MS:1002255": "COMET:spscore",
    "MS:1002256": "COMET:sprank",
    "MS:1002257": "expect",
    "MS:1002258": "matched_ions",
    "MS:1002259": "total_ions",
}
"""The PSI-MS terms that are known to be a search engine's scores. Others may be q-values."""
_SCORE = re.compile(
    r"(?i)^(comet|sage|ms2pip|deeplc|im2deep|alphapeptdeep):|score|expect|[ep][-_ ]?value|"
    r"ioncurrent|error(all|top7)|ions$|xcorr|delta"
)
col = pl.col


def recognise(header: Header) -> Export | None:
    if not set(header.columns) >= _TELLTALE_COLUMNS:
        return None
    spectra = [
        col(name).replace("", None) for name in present(header, "spectrum_reference", "scan")
    ]
    text = {
        "run": column(header, "reference_file_name", "run_file_name"),
        "peptidoform": col("peptidoform"),
        "peptide": col("sequence"),
    }
    if spectra:
        # Other native identifiers stay whole, since their scan numbers can repeat.
        thermo = pl.coalesce(spectra).str.strip_prefix("controllerType=0 controllerNumber=1 ")
        text["spectrum_id"] = thermo.str.strip_prefix("scan=")
    charge = col("precursor_charge")
    observed, calculated = (
        neutral_mass(col(f"{k}_mz"), charge) for k in ("observed", "calculated")
    )
    numbers = {
        "rank": column(header, "hit_index", "rank"),
        "length": col("sequence").str.len_bytes(),
        **charges(charge),
        **masses(observed, calculated),
    }
    scores = tuple(c for c in header.columns if c.startswith(_PREFIX))
    return Export(text, numbers, scores, {"retention_time": number(col("rt")) / 60})


def with_score_columns(table: pl.LazyFrame) -> pl.LazyFrame:
    """An OpenMS table gains a column `meta:NAME` for each score. Any other stays as it is."""
    schema = table.collect_schema()
    if not set(schema) >= _TELLTALE_COLUMNS:
        return table
    nested = [name for name in _LISTS if _is_named_values(schema.get(name))]
    # `score` may be a q-value, so it is used only under the name that `score_type` gives it.
    sources = [*nested, *["score_type", "score"] * ({"score_type", "score"} <= set(schema))]
    if not sources:
        return table
    preview = _entries(table.select(sources).head(_PREVIEW_ROWS).collect())
    names = pl.concat(preview).drop_nulls()["name"].unique().sort()
    columns = {
        name: _PREFIX + _TERMS.get(name, name)
        for name in names
        if (name in _TERMS or _SCORE.search(name))
        and _PREFIX + _TERMS.get(name, name) not in schema
    }
    if not columns:
        return table
    dtype = pl.Struct(dict.fromkeys(columns.values(), pl.Float64))
    spread = pl.struct(sources).map_batches(partial(_spread, columns), dtype, is_elementwise=True)
    return table.with_columns(spread.alias(_PREFIX)).unnest(_PREFIX)


def _is_named_values(dtype: pl.DataType | None) -> bool:
    return isinstance(dtype, pl.List) and len(getattr(dtype.inner, "fields", ())) >= 2


def _entries(table: pl.DataFrame) -> list[pl.DataFrame]:
    """Tables of row, name and value."""
    table = table.with_row_index("row")
    parts = [
        table.select("row", name).explode(name).unnest(name) for name in _LISTS if name in table
    ]
    if "score" in table:
        parts.append(table.select("row", "score_type", "score"))
    name, value = pl.nth(1).cast(pl.String), pl.nth(2).cast(pl.Float64, strict=False)
    return [part.select("row", name=name, value=value) for part in parts]


def _spread(columns: Mapping[str, str], rows: pl.Series) -> pl.Series:
    """Pivot each row's named values into a struct. `columns` maps a name to its field."""
    order = list(dict.fromkeys(columns.values()))
    places = np.array([order.index(name) for name in columns.values()])
    matrix = np.full((len(order), len(rows)), np.nan)
    code = col("name").cast(pl.Enum(list(columns)), strict=False).to_physical()
    for entries in _entries(rows.struct.unnest()):
        row, codes, values = entries.with_columns(code).drop_nulls()
        matrix[places[codes.to_numpy()], row.to_numpy()] = values.to_numpy()
    return pl.DataFrame(dict(zip(order, matrix, strict=True)), nan_to_null=True).to_struct()
