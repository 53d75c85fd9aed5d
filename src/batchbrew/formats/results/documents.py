"""Versioned JSON documents: summaries, models and calibrations."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import numpy as np

from batchbrew import __version__
from batchbrew.errors import InputError, require

T = TypeVar("T")
_CHANGED = "has changed since it was written. Restore it, or run its job again."


def stamped(kind: str, version: int, content: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format": f"batchbrew {kind}",
        "format_version": version,
        "batchbrew": __version__,
        **content,
    }


def encode(document: Mapping[str, Any], indent: int | None = 2) -> bytes:
    """JSON with a checksum, since a damaged digit would otherwise change results unnoticed."""
    sealed = {**document, "checksum": checksum(_json(document))}
    return _json(sealed, indent) + b"\n"


def _json(document: Mapping[str, Any], indent: int | None = None) -> bytes:
    return json.dumps(
        document, indent=indent, allow_nan=False, default=lambda a: a.tolist()
    ).encode()


def checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def restore(cls: type[T], content: Mapping[str, Any]) -> T:
    """Undo `asdict` for a flat dataclass: lists become arrays or tuples, as annotated."""
    arrays = {name for name, hint in get_type_hints(cls).items() if hint is np.ndarray}
    sequences = {
        name: np.array(v, float) if name in arrays else tuple(v)
        for name, v in content.items()
        if isinstance(v, list)
    }
    return cls(**{**content, **sequences})


def load(path: Path, kind: str, newest_version: int, data: bytes | None = None) -> dict[str, Any]:
    """Read and check a document. Give `data` if the document is only a part of the file."""
    try:
        document = json.loads(path.read_bytes() if data is None else data)
        found, version = document["format"], int(document["format_version"])
        stated = document.pop("checksum", None)
        is_whole = stated is None or stated == checksum(_json(document))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read as a batchbrew {kind}: {error}. Check the path, or run the "
            "job that wrote it again."
        ) from None
    require(
        found == f"batchbrew {kind}",
        f"{path} holds a {found}, not a batchbrew {kind}. Check the path.",
    )
    require(
        version <= newest_version,
        f"{path} has format version {version}, and this release reads up to {newest_version}. "
        "Upgrade batchbrew.",
    )
    require(is_whole, f"{path} {_CHANGED}")
    return document


def attachment(path: Path, document: Mapping[str, Any]) -> bytes:
    """The bytes of a document's companion file, checked against the checksum in the document."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error}. Restore it, or run its job again."
        ) from None
    require(document.get("attachment") in (None, checksum(data)), f"{path} {_CHANGED}")
    return data
