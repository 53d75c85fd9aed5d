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
from batchbrew.formats.io.paths import PathLike, as_path, is_local, one_or_many

logger = logging.getLogger("batchbrew")
TABLES = ("pin", "parquet", "tsv", "csv", "tab", "xlsx", "pepxml", "pep.xml", "mzid", "psms")
SPECTRA = ("mgf", "msp", "mzml", "parquet", "tsv", "csv")


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """The run of rows that name none. It is hashed, so an absolute path would tie folds to it."""
    size: int
    stamp: str
    """Changes whenever the file does."""
    sheet: str | None = None
    """The sheet to read if this is a workbook. By default the first."""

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
    """A folder gives its files of these `kinds`, and the text and XML that `takes_text` accepts.

    `note` is told of the files in a folder that were not taken, but may hold data.
    """
    walk = Walk(kinds, takes_text)
    paths = {file for place in one_or_many(locations) for file in _expand(place, walk)}
    found: dict[object, Source] = {}
    for path in sorted(paths, key=str):
        found.setdefault(*_identified(path))
    require(found, "No input was given. Name a file, a folder or a glob.")
    if left := sorted({_in_real_folder(file) for file in walk.passed_over} - paths, key=str):
        note(f"Not read: {_short_listing(left)}. To read such a file, name it as an input.")
    return with_names(list(found.values()))


def with_names(sources: Sequence[Source], taken: Collection[str] = ()) -> list[Source]:
    """The sources with distinct names that are not `taken`, sorted by name."""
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
    """An identity that all links to the file share, and the file as an unnamed source."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}. Check the path or link.") from None
    if is_local(path):
        require(
            stat.S_ISREG(status.st_mode),
            f"{path} is not a regular file. Name a file, and save piped data to one first.",
        )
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
    require(matches, f"{location} does not exist, or matches no file. Check the path.")
    return matches


def _expand(location: PathLike, walk: Walk) -> list[Path]:
    matches, n_before = matching(location), len(walk.passed_over)
    files = [
        file for match in matches for file in (walk.files(match) if match.is_dir() else [match])
    ]
    others = walk.passed_over[n_before:]
    files = files or walk.xml_results(others)
    if not files:
        remedy = f"To read {_short_listing(others)}, name the files" if others else "Check the path"
        raise InputError(
            f"{location} holds no input of type {listing(walk.kinds)}; batchbrew's own results do "
            f"not count. {remedy}."
        )
    return list(map(_in_real_folder, files))


def _matches(path: Path) -> list[Path]:
    """The part of the path that exists is taken literally, so brackets in it are no pattern."""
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


def _in_real_folder(file: Path) -> Path:
    """A link to a file is not followed, since its own name names the run."""
    return file.parent.resolve() / file.name if is_local(file) else file


def _short_listing(files: Sequence[Path]) -> str:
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
