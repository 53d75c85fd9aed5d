"""Checksums by which a result recognises its input files again, under any name."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple, TypedDict

from zlib_ng import zlib_ng

from batchbrew.formats.io.file_names import compression
from batchbrew.formats.io.paths import is_local
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import open_bytes

_BLOCK_BYTES = 1 << 18
_GZIP_TRAILER = struct.Struct("<II")


class Checksum(NamedTuple):
    crc: int
    length: int

    def __str__(self) -> str:
        """CRC-32 and the length's low 32 bits, which is what gzip keeps of its content."""
        return f"{self.crc:08x}{self.length % 2**32:08x}"


class Fingerprint(TypedDict):
    stamp: str
    """While a file has this stamp, there is no need to read it."""
    checksums: list[str]
    """One of the file's bytes and, for gzip, the one of its content from the trailer."""


def fingerprint(source: Source) -> Fingerprint:
    """One pass over a local file's bytes. A remote file gets no checksum, to save a download."""
    checksums = []
    if is_local(source.path):
        with open_bytes(source, unpack=False) as stream:
            checksums.append(_checksum(stream))
            if compression(source.path.name) == ".gz" and source.size > _GZIP_TRAILER.size:
                stream.seek(-_GZIP_TRAILER.size, os.SEEK_END)
                checksums.append(Checksum(*_GZIP_TRAILER.unpack(stream.read())))
    return {"stamp": source.stamp, "checksums": list(map(str, checksums))}


def packed_twins(sources: Sequence[Source]) -> list[Source]:
    """The sources that are compressed copies of the file beside them, as `gzip -k` leaves."""
    firsts: dict[Path, Source] = {}
    twins = []
    for source in sorted(sources, key=lambda source: source.compressed):
        first = firsts.setdefault(
            source.path.with_suffix("") if source.compressed else source.path, source
        )
        if first is not source and checksum(first, unpack=True) == checksum(source, unpack=True):
            twins.append(source)
    return twins


def checksum(source: Source, unpack: bool) -> Checksum:
    with open_bytes(source, unpack) as stream:
        return _checksum(stream)


def _checksum(stream: IO[bytes]) -> Checksum:
    crc = length = 0
    while block := stream.read(_BLOCK_BYTES):
        crc, length = zlib_ng.crc32(block, crc), length + len(block)
    return Checksum(crc, length)
