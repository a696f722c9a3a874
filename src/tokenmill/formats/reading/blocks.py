"""Cut a text stream into blocks of whole records, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from tokenmill.formats.reading.chunks import BATCH_BYTES
from tokenmill.formats.reading.contract import RAW_BYTES_OF_OVERSIZED, Rows, no_rows, oversized
from tokenmill.formats.reading.source import Source

PADDING = 128
"""The buffer under a block goes on for this many bytes, so that a kernel may read a little past its end."""

_OVERLAP = 1 << 12


class Block(NamedTuple):
    """Whole records, from `position` in the file. The next block overwrites `data`."""

    data: memoryview
    position: int


class Separator(NamedTuple):
    """How records end. `first` and `last` give the index just after such an end in `data[:size]`, or 0."""

    endings: tuple[bytes, ...]
    first: Callable[[bytearray, int], int]
    last: Callable[[bytearray, int], int]


LINE_END = Separator(
    (b"\n",), lambda data, size: data.find(b"\n", 0, size) + 1, lambda data, size: data.rfind(b"\n", 0, size) + 1
)


class ReadBuffer:
    """The part of a stream that has been read but not used yet: `data[:size]`, from `position` in the file."""

    def __init__(self, stream: BinaryIO, position: int, source: Source) -> None:
        self._stream, self._limit = stream, source.options.record_limit
        expected = source.piece.size * (9 if source.is_plain else 32) // 8
        self.data = bytearray(min(BATCH_BYTES, expected + (1 << 12)) + PADDING)
        self.size, self.position, self.at_end = 0, position, False

    @property
    def holds_too_much(self) -> bool:
        """Whether the content, if it is one record and its line end, is past the limit."""
        return self.size > self._limit + 4

    def fill(self) -> None:
        """Read on. The buffer grows if it is full, as it is when one record fills it."""
        if self.size == len(self.data) - PADDING:
            grown = bytearray(min(2 * self.size, max(self._limit, self.size) + BATCH_BYTES) + PADDING)
            grown[: len(self.data)] = self.data
            self.data = grown
        # After a huge record, go back to batches of the usual size.
        room = memoryview(self.data)[:-PADDING][self.size : max(BATCH_BYTES, 2 * self.size)]
        count = self._stream.readinto(room)  # type: ignore[attr-defined]
        self.size += count
        self.at_end = count < len(room)

    def drop(self, count: int) -> None:
        view = memoryview(self.data)
        view[: self.size - count] = view[count : self.size]
        self.size -= count
        self.position += count


def read_blocks(source: Source, separator: Separator = LINE_END) -> Iterator[Block | Rows]:
    """The piece's blocks. A record too large to hold comes as rows with one bad record, and is passed over."""
    with source.text(separator.endings) as (stream, position):
        buffer = ReadBuffer(stream, position, source)
        while not buffer.at_end or buffer.size:
            buffer.fill()
            if end := buffer.size if buffer.at_end else separator.last(buffer.data, buffer.size):
                yield Block(memoryview(buffer.data)[:end], buffer.position)
                buffer.drop(end)
            elif buffer.holds_too_much:
                head = buffer.data[: min(buffer.size, RAW_BYTES_OF_OVERSIZED)]
                yield no_rows(source.reading.fields)._replace(bad=[oversized(source.options, buffer.position, head)])
                while not (end := separator.first(buffer.data, buffer.size)) and not buffer.at_end:
                    buffer.drop(max(buffer.size - _OVERLAP, 0))
                    buffer.fill()
                buffer.drop(end or buffer.size)
