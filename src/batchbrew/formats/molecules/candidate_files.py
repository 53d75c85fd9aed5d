"""Which files hold candidates: those that are named, or the table in a result of `retrieve`."""

import re
from collections.abc import Iterable
from pathlib import Path

from batchbrew.errors import require
from batchbrew.formats.io.folders import result_summary
from batchbrew.formats.io.paths import PathLike, one_or_many, resolved
from batchbrew.formats.io.sources import Source, distinct_names, find_sources, matching

_TABLE = re.compile(r"candidates(\.tsv|/.*)")
_SPECTRA = re.compile(r"\.(mgf|msp|mzml)(\.\w{2,4})?$", re.IGNORECASE)
_TO_ANNOTATE = (
    "{} holds spectra, not scored candidates. To annotate them in one step, use `batchbrew "
    "annotate`. To score their candidates first, use `batchbrew retrieve`."
)


def find_candidates(
    locations: PathLike | Iterable[PathLike],
) -> tuple[list[Source], dict[str, str]]:
    """The sources, and a run for each source's name if they come from several results.

    Two results may use the same spectrum ids, so each result's folder becomes a run.
    """
    places: list[PathLike] = []
    results: dict[Path, Path] = {}
    for location in one_or_many(locations):
        matches = matching(location)
        tables = {match: _retrieved(match) for match in matches}
        if not any(tables.values()):
            places.append(location)
            continue
        for match, files in tables.items():
            places += files or [match]
            results |= dict.fromkeys(map(resolved, files), resolved(match))
    sources = find_sources(places)
    origins = [results.get(resolved(s.path)) for s in sources] if results else []
    folders = list(dict.fromkeys(results.values()))
    if len(folders) < 2:
        return sources, {}
    names = dict(zip(folders, distinct_names(folders, ()), strict=True))
    pairs = zip(sources, origins, strict=True)
    return sources, {source.name: names[folder] for source, folder in pairs if folder}


def _retrieved(place: Path) -> list[Path]:
    """The files of `candidates`, if this is a result of `retrieve`. Spectra are refused."""
    if not place.is_dir():
        require(not _SPECTRA.search(place.name), _TO_ANNOTATE.format(place))
        return []
    summary = result_summary(place)
    if summary.get("job") == "retrieve":
        return [place / name for name in summary["files"] if _TABLE.fullmatch(name)]
    entries = [entry for entry in place.iterdir() if not entry.name.startswith(".")]
    require(
        not entries or not all(_SPECTRA.search(entry.name) for entry in entries),
        _TO_ANNOTATE.format(place),
    )
    return []
