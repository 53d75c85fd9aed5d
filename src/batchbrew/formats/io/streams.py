"""A source as a stream of bytes or of UTF-8 text."""

import codecs
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import polars as pl

from batchbrew.errors import InputError, JobError
from batchbrew.formats.io.downloads import HEAD_BYTES, Download
from batchbrew.formats.io.paths import is_local
from batchbrew.formats.io.sources import Source

MAX_LINE_BYTES = 16 << 20
_ENCODINGS = ("utf_8", "utf_16", "cp1252")


@contextmanager
def open_bytes(source: Source, unpack: bool = True) -> Iterator[IO[bytes]]:
    try:
        path = source.path
        with path.open("rb") if is_local(path) else io.BufferedReader(Download(source)) as stream:
            if unpack and source.compressed:
                from xopen import xopen

                with xopen(stream, "rb", threads=0) as unpacked:
                    yield unpacked
            else:
                yield stream
    except (InputError, JobError, MemoryError):
        raise
    except Exception as error:  # each decompressor and each store has its own error types
        raise InputError(
            f"{source.path} cannot be read: {error}. Check that it is whole and readable."
        ) from error


@contextmanager
def open_text(source: Source) -> Iterator[IO[bytes]]:
    """The source as UTF-8 with line feeds, converted from a workbook or another encoding."""
    with open_bytes(source) as stream:
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
        if source.extension == "xlsx":
            sheet = pl.read_excel(
                stream.read(),
                sheet_name=source.sheet,
                has_header=False,
                infer_schema_length=0,
                drop_empty_rows=False,
            )
            yield io.BytesIO(sheet.write_csv(separator="\t", include_header=False).encode())
        elif (encoding := _encoding(head)) == "utf_8" and (b"\n" in head or b"\r" not in head):
            yield stream
        else:
            with tempfile.SpooledTemporaryFile(MAX_LINE_BYTES) as converted:
                _convert(io.TextIOWrapper(stream, encoding), converted, source)
                converted.seek(0)
                yield converted


def _convert(text: IO[str], converted: IO[bytes], source: Source) -> None:
    while lines := text.read(HEAD_BYTES) + text.readline(MAX_LINE_BYTES + 1):
        converted.write(within_line_limit(lines.encode(), source))


def _encoding(head: bytes) -> str:
    if head.isascii():
        return "utf_8"
    from charset_normalizer import from_bytes

    whole_characters = (
        head
        if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        else head.rpartition(b"\n")[0] or head
    )
    matches = from_bytes(whole_characters, cp_isolation=list(_ENCODINGS), threshold=1)
    # UTF-8 also reads as Windows-1252, so our order decides and not the library's guess.
    possible = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in _ENCODINGS if name in possible), "utf_8")


def read_text(source: Source) -> str:
    with open_text(source) as stream:
        return stream.read().decode("utf-8-sig")


def read_line(stream: IO[bytes], source: Source) -> bytes:
    return within_line_limit(stream.readline(MAX_LINE_BYTES + 1), source)


def within_line_limit(lines: bytes, source: Source) -> bytes:
    start = 0
    while len(lines) - start > MAX_LINE_BYTES:
        start = lines.rfind(b"\n", start, start + MAX_LINE_BYTES) + 1
        if not start:
            raise InputError(
                f"{source.path} has a line over the limit of {MAX_LINE_BYTES >> 20} MB. "
                "Check that it is a text table."
            )
    return lines
