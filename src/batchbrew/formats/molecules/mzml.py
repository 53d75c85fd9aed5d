"""The fragment scans of an mzML file, streamed by Pyteomics."""

import zlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.formats.extras import needs_extra
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import open_bytes
from batchbrew.formats.molecules.peak_lists import FAULT, PLACE, TWO_PRECURSORS, Portion
from batchbrew.formats.psms.search_results import head_of
from batchbrew.formats.psms.xml import root_of
from batchbrew.formats.tables.reader import bundles

_ARRAYS = {"mzs": "m/z array", "intensities": "intensity array"}
_FIELDS = ("spectrumid", "precursormz", "charge", "ionmode", "rt", "instrument", FAULT, PLACE)
_SECONDS = ("second", "UO:0000010")
_MINUTES = ("minute", "UO:0000031", "MS:1000038")
_PROFILE = "it is a profile spectrum, so convert the run again with peak picking"
_BYTES_PER_SCAN, _BYTES_PER_PEAK = 500, 16
Scan = dict[str, Any]


def read_records(portion: Portion, wanted: Collection[str], size: int) -> Iterator[pl.DataFrame]:
    """A row per scan, with the columns of `peak_lists.read_records`. MS1 scans are skipped."""
    for rows in bundles(_rows(portion.source), _weight, size):
        fields = pl.DataFrame(
            {name: [row[name] for row in rows] for name in _FIELDS},
            dict.fromkeys(_FIELDS, pl.String),
        )
        yield fields.with_columns(
            pl.Series(name, [pl.Series(row[name]) for row in rows], pl.List(pl.Float64))
            for name in _ARRAYS
        )


def _weight(row: Scan) -> int:
    return _BYTES_PER_SCAN + _BYTES_PER_PEAK * len(row["mzs"])


def _rows(source: Source) -> Iterator[Scan]:
    require(
        root_of(head_of(source)) in ("mzML", "indexedmzML"),
        f"{source.path} does not start as mzML does. Convert the run to mzML again.",
    )
    try:
        from pyteomics.mzml import MzML
    except ImportError:
        raise InputError(f"Reading {source.path} {needs_extra('molecules')}") from None
    with open_bytes(source) as stream:
        # `read_schema` would download the schema.
        run = MzML(stream, read_schema=False, use_index=False, decode_binary=False, huge_tree=True)
        instrument = _model(next(run.iterfind("instrumentConfiguration"), {}))
        stream.seek(0)
        for number, scan in enumerate(run.iterfind("spectrum"), start=1):
            if scan.get("ms level", 2 if "precursorList" in scan else 1) != 1:
                yield _row(scan, source) | {"instrument": instrument, PLACE: f"spectrum {number}"}


def _model(configuration: Scan) -> str | None:
    """The instrument model. A standard one is a term without a value; others are a term's value."""
    terms = (str(t) for t, value in configuration.items() if value == "" and "instrument" not in t)
    named = (str(v) for t, v in configuration.items() if v and t.endswith("instrument model"))
    return next(terms, None) or next(named, None)


def _row(scan: Scan, source: Source) -> Scan:
    precursors = scan.get("precursorList", {}).get("precursor") or [{}]
    ion = (precursors[0].get("selectedIonList", {}).get("selectedIon") or [{}])[0]
    window = precursors[0].get("isolationWindow", {})
    mz = ion.get("selected ion m/z") or window.get("isolation window target m/z")
    peaks, fault = dict.fromkeys(_ARRAYS, np.zeros(0)), None
    if scan.get("ms level", 2) != 2:
        fault = "it is a spectrum of a fragment, beyond MS2"
    elif len(precursors) > 1:
        fault = TWO_PRECURSORS
    elif "profile spectrum" in scan and "centroid spectrum" not in scan:
        fault = _PROFILE
    else:
        try:
            peaks = {name: _decoded(scan, array, source) for name, array in _ARRAYS.items()}
        except InputError:
            raise
        except (KeyError, ValueError, zlib.error):
            fault = "its peaks cannot be decoded"
    return {
        "spectrumid": scan.get("id"),
        "precursormz": str(mz) if mz else None,
        "charge": str(ion.get("charge state", "")),
        "ionmode": next(
            (sign for sign in ("positive", "negative") if f"{sign} scan" in scan), None
        ),
        "rt": _time(scan),
        FAULT: fault,
        **peaks,
    }


def _time(scan: Scan) -> str | None:
    """The time with its unit, or None if the file gives no unit."""
    time = (scan.get("scanList", {}).get("scan") or [{}])[0].get("scan start time")
    unit = getattr(time, "unit_info", None)
    return f"{time} s" if unit in _SECONDS else f"{time} min" if unit in _MINUTES else None


def _decoded(scan: Scan, array: str, source: Source) -> np.ndarray:
    # Pyteomics leaves a compression that it does not know among the terms, and decodes garbage.
    if unknown := [term for term in scan if "compression" in term]:
        raise InputError(
            f"{source.path} holds peaks in {unknown[0]}, which is not read. "
            "Convert it again with zlib compression or none."
        )
    if not (length := scan.get("defaultArrayLength")):
        return np.zeros(0)
    values = scan[array].decode() if scan[array].data else np.zeros(0)
    if len(values) != length:
        raise ValueError(array)
    return values.astype(np.float64)
