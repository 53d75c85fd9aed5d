"""Local paths and object-store URLs behind one interface."""

import os
import shutil
from pathlib import Path
from typing import cast

from batchbrew.errors import InputError

PathLike = str | os.PathLike[str]


def as_path(location: PathLike) -> Path:
    text = str(location)
    if "://" not in text:
        return Path(text).expanduser().absolute()
    try:
        from upath import UPath

        # Other processes write here too, so a cached listing would be stale.
        path = UPath(text, use_listings_cache=False)
        path.fs  # noqa: B018 (loads the store's driver)
    except (ImportError, ValueError) as error:
        raise InputError(
            f'{text}: {error}. For S3, install the extra: pip install ".[s3]" in the checkout.'
        ) from None
    return cast(Path, path)


def is_local(path: Path) -> bool:
    return "://" not in str(path)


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
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 8 << 20)
    source.unlink()


def write_whole(path: Path, data: bytes) -> None:
    """Write so that a reader sees all of the data or none. Object stores do so by themselves."""
    make_folder(path.parent)
    if is_local(path):
        draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
        draft.write_bytes(data)
        draft.replace(path)
    else:
        path.write_bytes(data)
