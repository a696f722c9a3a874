"""A piece of a file, opened: as stored, unpacked, or as UTF-8 text."""

import codecs
import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import Piece, Reading
from tokenmill.formats.reading.compression import Unpacked

_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bzip2", "xz": "xz", "lzma": "xz"}
_SCAN_BYTES = 1 << 16
# First bytes that text in the chosen encoding does not have, with what they are and what to do.
_NOT_TEXT = {
    b"\x1f\x8b\x08": "gzip data; pass --input-compression gzip",
    b"\x28\xb5\x2f\xfd": "zstd data; pass --input-compression zstd",
    b"\xfd7zXZ\0": "xz data; pass --input-compression xz",
    b"BZh91AY&SY": "bzip2 data; pass --input-compression bzip2",
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"PAR1\x15": "Parquet data; pass --input-format parquet",
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    codecs.BOM_UTF32_LE: "UTF-32 text; pass --encoding utf-32",
    codecs.BOM_UTF32_BE: "UTF-32 text; pass --encoding utf-32",
    codecs.BOM_UTF16_LE: "UTF-16 text; pass --encoding utf-16",
    codecs.BOM_UTF16_BE: "UTF-16 text; pass --encoding utf-16",
}


def split_compression(name: str) -> tuple[str, str]:
    """The name in lower case without its compression suffix, and that compression."""
    stem, _, suffix = name.lower().rpartition(".")
    return (stem, _COMPRESSIONS[suffix]) if suffix in _COMPRESSIONS else (name.lower(), "none")


class Source:
    """What a format reads from. Each stream that it opens is good until its `with` block ends.

    `content` is the whole stored file, if it was fetched ahead.
    """

    def __init__(self, piece: Piece, reading: Reading, content: bytes | None = None) -> None:
        self.piece, self.reading, self.options, self.content = piece, reading, reading.options, content
        self.name = piece.file.name
        chosen = self.options.input_compression
        self.compression = split_compression(self.name)[1] if chosen == "auto" else chosen
        self._is_utf8 = codecs.lookup(self.options.encoding).name in ("utf-8", "utf-8-sig")
        self._file: BinaryIO | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the stored bytes are the UTF-8 text itself, so that reading can start anywhere."""
        return self.compression == "none" and self._is_utf8

    @property
    def stored_position(self) -> int:
        """How far the open stream has come in the stored file."""
        return self._file.tell() if self._file and not self._file.closed else 0

    def check_unchanged(self) -> None:
        now = self.reading.storage.info(self.piece.file.url)
        if now != self.piece.file:
            raise InputError(f"{self.name}: the file {'changed' if now else 'was removed'} while the job ran") from None

    @contextmanager
    def stored(self) -> Iterator[BinaryIO]:
        """The whole file as it is stored. It can seek."""
        storage, file = self.reading.storage, self.piece.file
        opened = (
            storage.open(file.url, file.size) if self.content is None else io.BufferedReader(io.BytesIO(self.content))
        )
        with storage.reporting("read", file.url, OSError), opened as self._file:
            yield self._file

    @contextmanager
    def unpacked(self) -> Iterator[BinaryIO]:
        """The whole file, decompressed. A read comes back short only at the end."""
        with self.stored() as file:
            if self.compression == "none":
                yield file
            else:
                yield io.BufferedReader(Unpacked(file, self.compression, self.name, self.options.max_expansion))

    @contextmanager
    def seekable(self, magic: bytes) -> Iterator[BinaryIO]:
        """The whole file, decompressed, for a format that seeks and starts with `magic`."""
        with self.stored() as file:
            # A name such as `data.parquet.gzip` often means compression inside the file, not around it.
            if self.compression == "none" or file.peek(len(magic)).startswith(magic):  # type: ignore[attr-defined]
                yield file
                return
        with self.unpacked() as stream, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy

    @contextmanager
    def text(self, endings: Sequence[bytes] = (b"\n",)) -> Iterator[tuple[BinaryIO, int]]:
        """The piece as UTF-8, yet to be validated, without a byte order mark; and the position of its first byte.

        A piece that is part of a file starts and stops just after one of `endings`.
        """
        with self.unpacked() as file:
            stream: Any = file if self._is_utf8 else io.BufferedReader(_Transcoded(file, self))
            position = 0
            if self.piece.start == 0:
                self._refuse_if_not_text(head := stream.peek(32)[:32])
                position = len(stream.read(3 if head.startswith(codecs.BOM_UTF8) else 0))
            if self.piece.start or self.piece.end is not None:
                stream = io.BufferedReader(part := _Part(file, self.piece, position, endings))
                position = part.position
            yield stream, position

    def _refuse_if_not_text(self, head: bytes) -> None:
        for mark, what in _NOT_TEXT.items():
            if head.startswith(mark):
                raise InputError(f"{self.name}: this is {what}")
        if len(head) > 3 and any(head[first::2].count(0) > len(head) // 4 for first in (0, 1)):
            raise InputError(f"{self.name}: this is binary data or UTF-16; for that, pass --encoding utf-16-le or -be")


class _Part(io.RawIOBase):
    """From the first record boundary at or after the piece's start, to the first at or after its end."""

    def __init__(self, file: BinaryIO, piece: Piece, first: int, endings: Sequence[bytes]) -> None:
        self._file, self._endings, self._size = file, endings, piece.file.size
        self._end = self._size if piece.end is None else piece.end
        self._end_is_boundary = False
        self.position = first if piece.start == 0 else self._boundary(piece.start, self._end)
        if piece.start and self.position == self._end:
            self._end_is_boundary = True  # no record starts in this piece

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # The last record's end is sought only as it is read, so an endless one is refused quickly.
        while self.position >= self._end and not self._end_is_boundary:
            limit = min(self._end + _SCAN_BYTES, self._size)
            self._end = self._boundary(self._end, limit)
            self._end_is_boundary = self._end < limit or limit == self._size
        self._file.seek(self.position)
        count: int = self._file.readinto(memoryview(buffer)[: max(self._end - self.position, 0)])  # type: ignore[attr-defined]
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
        return limit


class _Transcoded(io.RawIOBase):
    """Text in another encoding, as UTF-8. A byte that cannot be decoded becomes invalid UTF-8 and spoils its record."""

    def __init__(self, file: BinaryIO, source: Source) -> None:
        self._name, self._encoding = source.name, source.options.encoding
        self._text = io.TextIOWrapper(file, self._encoding, "surrogateescape", newline="")
        self._pending = io.BytesIO()
        if file.peek(3).startswith(codecs.BOM_UTF8):  # type: ignore[attr-defined]
            raise InputError(f"{self._name}: this is marked as UTF-8 text; leave out --encoding {self._encoding}")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._pending.readinto(buffer):
            return count
        try:
            self._pending = io.BytesIO(self._text.read(1 << 18).encode("utf-8", "surrogatepass"))
        except UnicodeError as error:
            raise InputError(f"{self._name}: this is not valid {self._encoding} ({error})") from None
        return self._pending.readinto(buffer)
