"""Line numbers. A piece of a file does not know them, so they are counted only for a bad record."""

from contextlib import ExitStack, closing
from functools import lru_cache
from typing import BinaryIO

import numpy as np

from tokenmill.formats.reading.chunks import BATCH_BYTES
from tokenmill.formats.reading.source import Source
from tokenmill.storage.files import StoredFile


class LineFinder:
    """Finds the lines of rising positions, by reading the file again."""

    def __init__(self, source: Source) -> None:
        self._source = source.whole()
        self._stack = ExitStack()
        self._stream: BinaryIO | None = None
        self._position = self._feeds = self._returns = 0

    def line(self, position: int) -> int:
        stream = self._stream = self._stream or self._open(position)
        while self._position < position and (text := stream.read(min(BATCH_BYTES, position - self._position))):
            self._position += len(text)
            self._feeds += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
            self._returns += 0 if self._feeds else text.count(b"\r")
        return 1 + (self._feeds or self._returns)

    def close(self) -> None:
        self._stack.close()
        if self._feeds and self._source.is_plain:
            _counted_lines(self._source.piece.file).append((self._position, self._feeds))

    def _open(self, position: int) -> BinaryIO:
        stream, self._position = self._stack.enter_context(self._source.text())
        if self._source.is_plain:
            passed = (mark for mark in _counted_lines(self._source.piece.file) if mark[0] <= position)
            self._position, self._feeds = max(passed, default=(self._position, 0))
            stream.seek(self._position)
        return stream


def place_in(source: Source, position: int) -> str:
    """The file and line of a position, for a message."""
    with closing(LineFinder(source)) as finder:
        return place_of(source.name, position, finder.line(position))


def place_of(name: str, position: int, line: int | None) -> str:
    return f"{name}, byte {position}" if line is None else f"{name}, line {line} (byte {position})"


@lru_cache(256)
def _counted_lines(file: StoredFile) -> list[tuple[int, int]]:
    """Positions and the line feeds before them, so that a process counts a file once however many pieces it reads."""
    return []
