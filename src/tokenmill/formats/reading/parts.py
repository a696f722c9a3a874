"""Streams over a part of a file."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from tokenmill.formats.reading.chunks import Piece
from tokenmill.storage.files import StoredFile

_SCAN_BYTES = 1 << 16
_KEPT_BYTES = 1 << 18

_paused: dict[tuple[StoredFile, int], "SeekableUnpacked"] = {}


class Part(io.RawIOBase):
    """From the first record boundary at or after the piece's start, to the first at or after its end.

    A boundary follows one of `endings`. If there are none, the piece's ends are boundaries themselves.
    `first` is where the text begins, after any byte order mark.
    """

    def __init__(self, file: Any, piece: Piece, first: int, endings: Sequence[bytes]) -> None:
        self._file, self._endings = file, endings
        self._end = sys.maxsize if piece.end is None else piece.end
        self.position = self._boundary(piece.start, self._end) if piece.start and endings else first
        self._end_is_boundary = not endings or 0 < piece.start <= self.position == self._end  # no record starts here

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # The last record's end is sought only as it is read, so an endless one is refused quickly.
        while self.position >= self._end and not self._end_is_boundary:
            limit = self._end + _SCAN_BYTES
            self._end = self._boundary(self._end, limit)
            self._end_is_boundary = self._end < limit
        if self.position >= self._end:
            return 0
        self._file.seek(self.position)
        count: int = self._file.readinto(memoryview(buffer)[: self._end - self.position])
        self.position += count
        return count

    def _boundary(self, start: int, limit: int) -> int:
        """The first position from `start` that follows an ending, or `limit` if there is none before that."""
        for low in range(start, limit, _SCAN_BYTES):
            base = self._file.seek(max(low - max(map(len, self._endings)), 0))
            window = self._file.read(low + _SCAN_BYTES - base)
            found = ((window.find(ending, max(low - base - len(ending), 0)), ending) for ending in self._endings)
            if ends := [base + index + len(ending) for index, ending in found if index >= 0]:
                return min(*ends, limit)
            if not window:
                break
        return limit


class SeekableUnpacked:
    """The content of a compressed file. It seeks forward by unpacking, and a little way back from memory."""

    def __init__(self, stored: BinaryIO, unpack: Callable[[BinaryIO], Any]) -> None:
        self.stored, self._unpack = stored, unpack
        self._position = self._reached = 0
        self._recent = b""
        self._stream = unpack(stored)

    def seek(self, position: int) -> int:
        self._position = position
        return position

    def peek(self, count: int) -> bytes:
        content = self.read(count)
        self._position -= len(content)
        return content

    def read(self, count: int) -> bytes:
        buffer = bytearray(count)
        return bytes(buffer[: self.readinto(memoryview(buffer))])

    def readinto(self, buffer: memoryview) -> int:
        if self._position < self._reached - len(self._recent):
            self.stored.seek(0)
            self._stream, self._reached, self._recent = self._unpack(self.stored), 0, b""
        if self._reached < self._position:
            skipped = memoryview(bytearray(_KEPT_BYTES))
            while self._reached < self._position:
                if not (count := self._stream.readinto(skipped[: self._position - self._reached])):
                    return 0
                self._reached, self._recent = self._reached + count, b""
        known = memoryview(self._recent)[len(self._recent) - (self._reached - self._position) :][: len(buffer)]
        buffer[: len(known)] = known
        fresh = buffer[len(known) :]
        if fresh := fresh[: self._stream.readinto(fresh)]:
            self._reached += len(fresh)
            self._recent = (self._recent + fresh[-_KEPT_BYTES:])[-_KEPT_BYTES:]
        self._position += len(known) + len(fresh)
        return len(known) + len(fresh)


@contextmanager
def resumed(file: StoredFile, start: Callable[[], SeekableUnpacked], *, pause: bool) -> Iterator[SeekableUnpacked]:
    """Carry on where this process left the file, so that it unpacks a file once however many parts it reads."""
    key = file, os.getpid()
    content = _paused.pop(key, None) or start()
    try:
        yield content
    except BaseException:
        pause = False
        raise
    finally:
        for other in list(_paused):
            if unused := _paused.pop(other, None):
                unused.stored.close()
        if pause:
            _paused[key] = content
        else:
            content.stored.close()
