"""Local paths and object-store URLs behind one interface."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.formats.extras import needs_extra
from batchbrew.formats.io.file_names import as_text

PathLike = str | os.PathLike[str]


def as_path(location: PathLike) -> Path:
    text = str(location)
    if "://" not in text:
        return Path(text).expanduser().absolute()
    try:
        from upath import UPath

        kind: type = UPath
        if text.startswith(("s3://", "s3a://")):
            from batchbrew.formats.io.s3 import ObjectPath

            kind = ObjectPath
        # Other processes write here too, so a cached listing would be stale.
        path = kind(text, use_listings_cache=False)
        path.fs  # noqa: B018 (loads the store's driver)
    except (ImportError, ValueError) as error:
        raise InputError(f"{text} cannot be opened: {error}. S3 {needs_extra('s3')}") from None
    return cast(Path, path)


def one_or_many(locations: PathLike | Iterable[PathLike]) -> Iterable[PathLike]:
    if isinstance(locations, str) or not isinstance(locations, Iterable):
        return [locations]
    return locations


def is_local(path: Path) -> bool:
    return "://" not in str(path)


def resolved(path: Path) -> Path:
    return path.resolve() if is_local(path) else path


def _scheme(path: Path) -> str:
    return str(path).partition("://")[0]


def make_folder(path: Path) -> None:
    if is_local(path):  # an object store has no folders
        path.mkdir(parents=True, exist_ok=True)


def remove_folder(path: Path) -> None:
    if is_local(path):
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.fs.rm(path.path, recursive=True)  # type: ignore[attr-defined]


def move(source: Path, target: Path) -> None:
    make_folder(target.parent)
    if is_local(source) and is_local(target):
        shutil.move(source, target)
        return
    if _scheme(source) == _scheme(target):
        # `mv` would take brackets for a pattern.
        source.fs.cp_file(source.path, target.path)  # type: ignore[attr-defined]
        source.fs.rm_file(source.path)  # type: ignore[attr-defined]
        return
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 8 << 20)
    source.unlink()


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden file to write to, which replaces `path` only if the block succeeds."""
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        yield draft
        if is_local(path):
            draft.replace(path)
        else:
            move(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def write_whole(path: Path, data: bytes, mode: int | None = None) -> None:
    """Write so that a reader sees all of the data or none. Object stores do so by themselves."""
    if not is_local(path):
        path.write_bytes(data)
        return
    with draft_of(path) as draft:
        draft.write_bytes(data)
        if mode is not None:
            draft.chmod(mode)


def write_through(path: Path, data: bytes) -> None:
    """Like `write_whole`, but writes into a link, a pipe or a device instead of replacing it."""
    if is_local(path) and os.path.lexists(path):
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            path.write_bytes(data)
            return
        write_whole(path, data, stat.S_IMODE(status.st_mode))
    else:
        write_whole(path, data)


def require_writable(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """No output may be a folder, read-only, an input, or the same file as another."""
    uses = {_identity(path): f"the input {path}" for path in inputs}
    for path in outputs:
        if is_local(path) and path.exists():
            require(not path.is_dir(), f"{path} is a folder. Name a file to write to.")
            require(os.access(path, os.W_OK), f"{path} is read-only. Choose another file.")
            if not path.is_file():  # several outputs may share a pipe or a device
                continue
        identity = _identity(path)
        require(
            identity not in uses,
            f"Writing {path} would replace {uses.get(identity)}. Choose another file.",
        )
        uses[identity] = f"the output {path}"


def _identity(path: Path) -> object:
    if is_local(path) and path.exists() and (status := path.stat()).st_ino:
        return status.st_dev, status.st_ino
    return os.path.realpath(path) if is_local(path) else str(path)


def read_range(path: Path, start: int, end: int) -> bytes:
    if not is_local(path):
        return path.fs.cat_file(path.path, start=start, end=end)  # type: ignore[attr-defined]
    with path.open("rb") as stream:
        stream.seek(start)
        return stream.read(end - start)


def for_polars(path: Path) -> dict[str, Any]:
    """Arguments for a Polars scan. A file in a store that Polars does not know is read whole."""
    if is_local(path) and as_text(path) != str(path):  # Polars takes only UTF-8 names
        return {"source": path.open("rb")}
    if _scheme(path) in ("s3", "s3a"):
        access = path.fs.polars_options(path.drive)  # type: ignore[attr-defined]
        return {"source": str(path), "glob": False, **access}
    if is_local(path) or _scheme(path) in ("gs", "gcs", "az", "abfs", "abfss"):
        return {"source": str(path), "glob": False}
    return {"source": path.read_bytes()}


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write frames to. A full disk raises OSError, and not Polars' own error."""
    try:
        with path.open("wb") as stream:
            yield stream
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error).partition("\n")[0]) from error
