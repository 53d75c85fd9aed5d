"""Libraries in the JSON of GNPS: a list of objects, each with its peaks in `peaks_json`."""

import io
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import MAX_LINE_BYTES, open_text
from batchbrew.formats.molecules.peak_lists import FAULT, PLACE, Portion
from batchbrew.formats.tables.batch import plain_name
from batchbrew.formats.tables.reader import bundles

_PEAKS = "peaksjson"
_BETWEEN = re.compile(r"[\s,\[\]]*")
_PAIR = r"\[[^\[\]]+\]"
_BYTES_PER_RECORD = 500
_READ_CHARACTERS = 1 << 20


def read_records(portion: Portion, wanted: Collection[str], size: int) -> Iterator[pl.DataFrame]:
    """A row per object, with the columns of `peak_lists.read_records`."""
    rows = _rows(portion.source, {*wanted, _PEAKS} - {"mzs", "intensities"})
    for bundle in bundles(rows, lambda row: _BYTES_PER_RECORD + len(row.get(_PEAKS, "")), size):
        names = sorted({_PEAKS}.union(*bundle))
        text = pl.col(_PEAKS)
        words = pl.element().str.strip_chars("[]").str.splitn(",", 2).struct
        mzs, intensities = (
            text.str.extract_all(_PAIR).list.eval(
                words[place].str.strip_chars().cast(pl.Float64, strict=False)
            )
            for place in range(2)
        )
        is_list = text.str.contains(rf"^\s*\[\s*(?:{_PAIR}[\s,]*)*\]\s*$").fill_null(False)
        fault = pl.when(~is_list).then(pl.lit("its peaks_json is not a list of peaks"))
        records = pl.DataFrame(bundle, dict.fromkeys(names, pl.String))
        yield records.with_columns(fault.alias(FAULT), mzs=mzs, intensities=intensities)


def _rows(source: Source, wanted: Collection[str]) -> Iterator[dict[str, str]]:
    has_peaks = False
    for number, record in enumerate(_values(source), start=1):
        row = {PLACE: f"record {number}"}
        for key, value in record.items() if isinstance(record, dict) else ():
            if (name := plain_name(key)) in wanted and value not in (None, ""):
                row.setdefault(name, value if isinstance(value, str) else json.dumps(value))
        has_peaks |= _PEAKS in row
        yield row
    require(
        has_peaks,
        f"{source.path} is not a library in the JSON of GNPS, as no record has peaks_json. "
        "Give the spectra as MGF or MSP.",
    )


def _values(source: Source) -> Iterator[Any]:
    """The list's items one at a time, since a whole GNPS library takes gigabytes."""
    decoder, text, place = json.JSONDecoder(strict=False), "", 0
    with open_text(source) as stream:
        reader, depth = io.TextIOWrapper(stream, "utf-8-sig"), 0
        while True:
            gap = _BETWEEN.match(text, place)[0]  # type: ignore[index]
            place, depth = place + len(gap), depth + gap.count("[") - gap.count("]")
            try:
                value, place = decoder.raw_decode(text, place)
            except json.JSONDecodeError as error:
                text, place = text[place:], 0
                if len(text) < MAX_LINE_BYTES and (more := reader.read(_READ_CHARACTERS)):
                    text += more
                    continue
                if not text and not depth:
                    return
                raise InputError(
                    f"{source.path} is cut off or damaged, as it is not JSON ({error.msg}). "
                    "Download or export it again."
                ) from None
            yield value
