"""Versioned JSON documents: summaries, models and calibrations."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import numpy as np

from batchbrew import __version__
from batchbrew.errors import InputError, require

T = TypeVar("T")


def stamped(kind: str, version: int, content: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format": f"batchbrew {kind}",
        "format_version": version,
        "batchbrew": __version__,
        **content,
    }


def encode(document: Mapping[str, Any], indent: int | None = 2) -> bytes:
    text = json.dumps(
        document, indent=indent, allow_nan=False, default=lambda array: array.tolist()
    )
    return f"{text}\n".encode()


def restore(cls: type[T], content: Mapping[str, Any]) -> T:
    """Undo `asdict` for a flat dataclass: lists become arrays or tuples, as annotated."""
    arrays = {name for name, hint in get_type_hints(cls).items() if hint is np.ndarray}
    sequences = {
        name: np.array(v, float) if name in arrays else tuple(v)
        for name, v in content.items()
        if isinstance(v, list)
    }
    return cls(**{**content, **sequences})


def load(path: Path, kind: str, newest_version: int) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
        found, version = document["format"], int(document["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a batchbrew {kind}: {error}") from None
    require(found == f"batchbrew {kind}", f"{path} holds a {found}, not a batchbrew {kind}.")
    require(
        version <= newest_version,
        f"{path} has format version {version}, and this release reads up to {newest_version}. "
        "Upgrade batchbrew.",
    )
    return document
