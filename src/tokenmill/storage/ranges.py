"""Read a remote file by byte ranges."""

import io
import os
from collections.abc import Callable
from typing import Any

_SMALL_READ_BYTES = 1 << 20
_MOST_BYTES_AHEAD = 8 << 20


class RangedReader(io.RawIOBase):
    """Each `fetch(start, end)` is a request of its own, so no connection has to outlive a restart of the server.

    A run of small reads in sequence, as a decompressor makes, fetches further and further ahead, but not past `stop`.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, stop: int | None = None) -> None:
        self._fetch, self._size, self._stop = fetch, size, size if stop is None else stop
        self.buffer_bytes = 64 if stop == 0 else 1 << 16
        self._position = self._run_bytes = 0
        self._ahead, self._ahead_start = b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        skip = self._position - self._ahead_start
        if not 0 <= skip < len(self._ahead):
            in_run = skip == len(self._ahead) and len(buffer) <= _SMALL_READ_BYTES
            self._run_bytes = min(2 * self._run_bytes + len(buffer), _MOST_BYTES_AHEAD) if in_run else 0
            # A buffered reader follows each long read with a short one, which should not take another request.
            needed = self._position + len(buffer) + self.buffer_bytes * (len(buffer) > self.buffer_bytes)
            end = min(max(needed, min(self._position + self._run_bytes, self._stop)), self._size)
            self._ahead, self._ahead_start, skip = self._fetch(self._position, end), self._position, 0
        count = min(len(buffer), len(self._ahead) - skip)
        buffer[:count] = memoryview(self._ahead)[skip : skip + count]
        self._position += count
        return count
