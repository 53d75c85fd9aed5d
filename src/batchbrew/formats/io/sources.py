"""Files, globs and folders to a list of distinct, named sources."""

import glob
import logging
import re
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from batchbrew.errors import InputError, listing, require
from batchbrew.formats.io import file_names
from batchbrew.formats.io.folders import Walk
from batchbrew.formats.io.paths import PathLike, as_path, is_local

logger = logging.getLogger("batchbrew")
TABLES = ("pin", "parquet", "tsv", "csv", "tab", "xlsx", "pepxml", "pep.xml", "mzid", "psms")
SPECTRA = ("mgf", "msp", "mzml", "parquet", "tsv", "csv")


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """The run name of rows that carry none: never an absolute path, since it is hashed."""
    size: int
    stamp: str
    """Changes whenever the file does."""
    sheet: str | None = None
    """Of a workbook. By default the first."""

    @classmethod
    def at(cls, path: Path) -> "Source":
        return _identified(path)[1]

    @cached_property
    def extension(self) -> str:
        return file_names.extension(self.path.name)

    @cached_property
    def compressed(self) -> bool:
        return bool(file_names.compression(self.path.name))


@dataclass(frozen=True)
class Span:
    """One of `parts` equal slices of a source."""

    source: Source
    part: int = 0
    parts: int = 1
    has_whole_rows: bool = False
    """Whether it is known that no quoted cell runs from one slice into the next."""

    def bounds(self, total: int) -> tuple[int, int]:
        return total * self.part // self.parts, total * (self.part + 1) // self.parts


def find_sources(
    locations: PathLike | Iterable[PathLike],
    kinds: Collection[str] = TABLES,
    takes_text: Callable[[Path], bool] | None = None,
    note: Callable[[str], None] = logger.warning,
) -> list[Source]:
    """A folder gives its files of these `kinds`, and the `.txt` files that `takes_text` accepts.

    `note` is told of the files in a folder that were not taken, but may hold data.
    """
    if not isinstance(locations, Iterable) or isinstance(locations, str):
        locations = [locations]
    walk = Walk(kinds, takes_text)
    paths = {file for place in locations for file in _expand(place, walk)}
    found: dict[object, Source] = {}
    for path in sorted(paths, key=str):
        found.setdefault(*_identified(path))
    require(found, "No input was given.")
    if left := sorted({_plain(file) for file in walk.passed_over} - paths, key=str):
        note(f"Not read: {_shortly(left)}. To read such a file, name it as an input.")
    return with_names(list(found.values()))


def with_names(sources: Sequence[Source], taken: Collection[str] = ()) -> list[Source]:
    """In the order of their names, of which none is `taken`."""
    names = distinct_names([source.path for source in sources], taken)
    renamed = (replace(s, name=name) for s, name in zip(sources, names, strict=True))
    return sorted(renamed, key=lambda source: source.name)


def require_unchanged(sources: Iterable[Source]) -> None:
    for source in sources:
        try:
            is_same = Source.at(source.path) == replace(source, name="")
        except InputError:
            is_same = False
        require(
            is_same,
            f"{source.path} changed while the job was running, so old and new rows could be "
            "mixed. Run the job again when nothing is writing to the file.",
        )


def _identified(path: Path) -> tuple[object, Source]:
    """What a file has in common with the links to it, and the file as a source without a name."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}. Check the path or link.") from None
    if is_local(path):
        require(stat.S_ISREG(status.st_mode), f"{path} is not a regular file. Save it first.")
        identity: object = (status.st_dev, status.st_ino or path.resolve())
        # Unlike the modification time, the change time cannot be set back.
        stamp = f"{status.st_mtime_ns} {status.st_ctime_ns}"
    else:
        identity, stamp = str(path), path.fs.ukey(path.path)  # type: ignore[attr-defined]
    return identity, Source(path, "", status.st_size, stamp)


def matching(location: PathLike) -> list[Path]:
    """The file or folder, or those that the glob matches."""
    path = as_path(location)
    try:
        matches = _matches(path)
    except OSError as error:
        raise InputError(f"{location} cannot be read: {error}. Check the permissions.") from None
    require(matches, f"{location} does not exist. Check the path.")
    return matches


def _expand(location: PathLike, walk: Walk) -> list[Path]:
    matches, n_before = matching(location), len(walk.passed_over)
    files = [
        file for match in matches for file in (walk.files(match) if match.is_dir() else [match])
    ]
    if not files:
        others = walk.passed_over[n_before:]
        remedy = f"To read {_shortly(others)}, name the files" if others else "Check the path"
        raise InputError(
            f"{location} holds no file of type {listing(walk.kinds)}, except in results. {remedy}."
        )
    return list(map(_plain, files))


def _matches(path: Path) -> list[Path]:
    """A literal name wins, so that brackets in it mean nothing. So does a literal folder."""
    if path.exists():
        return [path]
    folder = next((parent for parent in path.parents if parent.exists()), None)
    if folder is None:
        return []
    rest = "/".join(path.parts[len(folder.parts) :])
    if is_local(path):
        return [folder / match for match in glob.glob(rest, root_dir=folder, recursive=True)]
    if not glob.has_magic(rest):
        return []
    # fsspec has no way to escape a bracket, so the pattern is matched against a listing.
    from fsspec.utils import glob_translate

    start, depth = folder.path.rstrip("/") + "/", None if "**" in rest else rest.count("/") + 1  # type: ignore[attr-defined]
    keys = folder.fs.find(start, maxdepth=depth, withdirs=True)  # type: ignore[attr-defined]
    names = (key[len(start) :] for key in keys)
    return [folder / name for name in filter(re.compile(glob_translate(rest)).match, names) if name]


def _plain(file: Path) -> Path:
    return file.parent.resolve() / file.name if is_local(file) else file


def _shortly(files: Sequence[Path]) -> str:
    names = listing("/".join(file.parts[-2:]) for file in files)
    return names if len(files) == 1 else f"{len(files):,} files, {names}"


def distinct_names(paths: list[Path], taken: Collection[str]) -> list[str]:
    """File names without extension, with as many folders as it takes to tell them apart."""
    places = [(*path.parts[:-1], file_names.stem(path.name)) for path in paths]
    counts = Counter(places)
    places = [p if counts[p] == 1 else path.parts for p, path in zip(places, paths, strict=True)]
    depths = [1] * len(paths)
    while True:
        names = [file_names.as_text("/".join(p[-d:])) for p, d in zip(places, depths, strict=True)]
        uses = Counter([*names, *taken])
        clashes = [
            uses[n] > 1 and d < len(p) for n, d, p in zip(names, depths, places, strict=True)
        ]
        if not any(clashes):
            return names
        depths = [depth + clash for depth, clash in zip(depths, clashes, strict=True)]
