"""An object in a store as a seekable file. Recent pages are kept, so seeking back is free."""

import io
from functools import lru_cache
from typing import Any

from batchbrew.formats.io.paths import read_range
from batchbrew.formats.io.sources import Source

HEAD_BYTES = 1 << 20
_PAGE_BYTES = 1 << 16
_MOST_PAGES_AHEAD = 128
_KEPT_PAGES = 256


@lru_cache(maxsize=16)
def _head(source: Source) -> bytes:
    """Cached, since every reader looks here for the file's kind, encoding and columns."""
    return read_range(source.path, 0, min(HEAD_BYTES, source.size))


class Download(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._position = 0
        self._pages: dict[int, bytes] = {}
        self._next_page = 0
        self._ahead = 1

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._source.size:
            return 0
        if self._position < HEAD_BYTES:
            data, start = _head(self._source), self._position
        else:
            page, start = divmod(self._position, _PAGE_BYTES)
            if page not in self._pages:
                self._fetch(page, len(buffer) // _PAGE_BYTES)
            data = self._pages[page]
        data = data[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, first: int, n_wanted: int) -> None:
        """Fetch pages in one request, whose size doubles for as long as reading is sequential."""
        self._ahead = min(2 * self._ahead, _MOST_PAGES_AHEAD) if first == self._next_page else 1
        wanted = range(first, first + min(max(n_wanted, self._ahead), _KEPT_PAGES // 2))
        self._next_page = next((page for page in wanted if page in self._pages), wanted.stop)
        end = min(self._next_page * _PAGE_BYTES, self._source.size)
        data = read_range(self._source.path, first * _PAGE_BYTES, end)
        for place, page in enumerate(range(first, self._next_page)):
            self._pages[page] = data[place * _PAGE_BYTES : (place + 1) * _PAGE_BYTES]
        for page in list(self._pages)[:-_KEPT_PAGES]:
            del self._pages[page]
