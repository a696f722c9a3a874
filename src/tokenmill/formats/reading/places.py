"""Line numbers. A piece of a file does not know them, so they are counted only for a bad record."""

from contextlib import ExitStack, closing
from typing import BinaryIO

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import BATCH_BYTES, Piece
from tokenmill.formats.reading.source import Source

_FARTHEST_FOR_AN_ERROR = 4 << 30


class LineFinder:
    """Finds the lines of rising positions, by reading the file again from its start."""

    def __init__(self, source: Source) -> None:
        file = source.piece.file
        self._source = Source(Piece.whole(file), source.reading, source.content)
        self._stack = ExitStack()
        self._stream: BinaryIO | None = None
        self._position = self._feeds = self._returns = 0

    def line(self, position: int) -> int:
        if self._stream is None:
            self._stream, self._position = self._stack.enter_context(self._source.text())
        while self._position < position and (text := self._stream.read(min(BATCH_BYTES, position - self._position))):
            self._position += len(text)
            self._feeds += text.count(b"\n")
            self._returns += 0 if self._feeds else text.count(b"\r")
        return 1 + (self._feeds or self._returns)

    def close(self) -> None:
        self._stack.close()

    @classmethod
    def place(cls, source: Source, position: int) -> str:
        """The file and line of a position, for a message."""
        try:
            if position <= _FARTHEST_FOR_AN_ERROR:
                with closing(cls(source)) as finder:
                    return f"{source.name}, line {finder.line(position)} (byte {position})"
        except InputError:
            pass
        return f"{source.name}, byte {position}"
