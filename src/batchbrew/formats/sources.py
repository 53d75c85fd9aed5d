"""Files, globs and folders to a list of distinct, named sources."""

import glob
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from batchbrew.errors import InputError, listing, require
from batchbrew.formats.paths import PathLike, as_path, is_local

TABLES = ("pin", "parquet", "tsv", "csv", "tab", "xlsx", "pepxml", "pep.xml", "mzid", "psms")
SPECTRA = ("mgf", "msp", "parquet", "tsv", "csv")
_COMPRESSION = r"\.(?:gz|zst|zstd|bz2|xz)"
_COMPRESSED = re.compile(f"{_COMPRESSION}$", re.IGNORECASE)
_EXTENSION = re.compile(
    rf"\.(pin|parquet|tsv|csv|tab|xlsx|pepxml|pep\.xml|xml|mzid|psms|mgf|msp|json)(?:{_COMPRESSION})?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """The run name of rows that carry none: never an absolute path, since it is hashed."""
    size: int
    stamp: str
    """Changes whenever the file does."""

    @property
    def extension(self) -> str:
        match = _EXTENSION.search(self.path.name)
        return match[1].lower() if match else ""

    @property
    def compressed(self) -> bool:
        return bool(_COMPRESSED.search(self.path.name))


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
    taken: Collection[str] = (),
    kinds: Collection[str] = TABLES,
) -> list[Source]:
    """No source gets a name that is `taken`. A folder gives its files of these `kinds`."""
    if not isinstance(locations, Iterable) or isinstance(locations, str):
        locations = [locations]
    found: dict[object, tuple[Path, int, str]] = {}
    for path in sorted({file for place in locations for file in _expand(place, kinds)}, key=str):
        status = path.stat()
        if is_local(path):
            require(stat.S_ISREG(status.st_mode), f"{path} is not a regular file. Save it first.")
            identity: object = (status.st_dev, status.st_ino or path.resolve())
            # Unlike the modification time, the change time cannot be set back.
            stamp = f"{status.st_mtime_ns} {status.st_ctime_ns}"
        else:
            identity, stamp = str(path), path.fs.ukey(path.path)  # type: ignore[attr-defined]
        found.setdefault(identity, (path, status.st_size, stamp))
    require(found, "No input was given.")
    names = _distinct_names([path for path, _, _ in found.values()], taken)
    sources = [
        Source(path, name, size, stamp)
        for name, (path, size, stamp) in zip(names, found.values(), strict=True)
    ]
    return sorted(sources, key=lambda source: source.name)


def _expand(location: PathLike, kinds: Collection[str]) -> list[Path]:
    path = as_path(location)
    if path.exists():  # a literal name wins, so that brackets in it mean nothing
        matches = [path]
    elif is_local(path):
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
    else:
        matches = [path.with_segments(match) for match in path.fs.glob(path.path)]  # type: ignore[attr-defined]
    files = [
        file for match in matches for file in (_walk(match, kinds) if match.is_dir() else [match])
    ]
    if not files:
        problem = f"holds no file of type {listing(kinds)}" if matches else "does not exist"
        raise InputError(f"{location} {problem}. Check the path.")
    return [file.parent.resolve() / file.name if is_local(file) else file for file in files]


def _walk(folder: Path, kinds: Collection[str]) -> Iterator[Path]:
    stems: dict[str, Path] = {}
    for entry in sorted(folder.iterdir(), key=str):
        if entry.name.startswith("."):
            continue
        if (
            (match := _EXTENSION.search(entry.name))
            and match[1].lower() in kinds
            and not entry.is_dir()
        ):
            twin = stems.setdefault(stem(entry), entry)
            require(
                twin is entry,
                f"{twin} and {entry.name} look like one run saved twice. "
                "Name the files that you want, or use a glob such as '*.pin'.",
            )
            yield entry
        elif entry.is_dir() and not _is_result_folder(entry):
            yield from _walk(entry, kinds)


def _is_result_folder(folder: Path) -> bool:
    return (folder / "summary.json").exists() or (folder / ".batchbrew").exists()


def stem(path: Path) -> str:
    return _EXTENSION.sub("", path.name) or path.name


def _distinct_names(paths: list[Path], taken: Collection[str]) -> list[str]:
    """File names without extension, with as many folders as it takes to tell them apart."""
    places = [(*path.parts[:-1], stem(path)) for path in paths]
    counts = Counter(places)
    places = [p if counts[p] == 1 else path.parts for p, path in zip(places, paths, strict=True)]
    depths = [1] * len(paths)
    while True:
        names = ["/".join(place[-depth:]) for place, depth in zip(places, depths, strict=True)]
        uses = Counter([*names, *taken])
        clashes = [
            uses[n] > 1 and d < len(p) for n, d, p in zip(names, depths, places, strict=True)
        ]
        if not any(clashes):
            return names
        depths = [depth + clash for depth, clash in zip(depths, clashes, strict=True)]
