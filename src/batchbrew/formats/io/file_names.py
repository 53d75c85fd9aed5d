"""What a file's name says: its type, its compression, and the name of its run."""

import os
import re
from pathlib import Path

_COMPRESSION = r"\.(?:gz|zst|zstd|bz2|xz)"
_TYPES = (
    r"pin|parquet|tsv|csv|tab|txt|xlsx|pepxml|pep\.xml|xml|mzid|idxml|psms|"
    r"mgf|msp|mdmsp|mzml|json|smi|sdf"
)
_ENDINGS = re.compile(rf"(?:\.({_TYPES}))?({_COMPRESSION})?$", re.IGNORECASE)


def extension(name: str) -> str:
    """The file type in lower case, such as "pin" for a.PIN.gz. Empty for an unknown type."""
    return (_endings(name)[1] or "").lower()


def compression(name: str) -> str:
    return (_endings(name)[2] or "").lower()


def stem(name: str) -> str:
    return name[: _endings(name).start()] or name


def as_text(name: str | Path) -> str:
    """A file name that a table can hold: bytes that are not UTF-8 are escaped."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _endings(name: str) -> re.Match[str]:
    match = _ENDINGS.search(name)
    assert match is not None  # both endings are optional
    return match
