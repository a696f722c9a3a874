"""A piece of a file, opened: as stored, unpacked, or as UTF-8 text."""

import codecs
import io
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, BinaryIO, TypeVar, cast

from tokenmill.errors import InputError
from tokenmill.formats.reading import signatures
from tokenmill.formats.reading.chunks import PARALLEL_FORM, TAR_FORM, UNPACKED_FORM, Piece, Reading
from tokenmill.formats.reading.compression import Unpacked
from tokenmill.formats.reading.file_names import format_by_suffix, format_name, split_compression, unknown_format
from tokenmill.formats.reading.parts import Part, SeekableUnpacked, resumed
from tokenmill.storage.files import is_local

T = TypeVar("T")

_SMALL_FILE_BYTES = 1 << 20
_SAMPLED_BYTES = 1 << 19
_UNPACKED_AT_ONCE = 1 << 15
_MOST_UNPACKED_PIECES = 16


class Source:
    """What a format reads from. Each stream that it opens is good until its `with` block ends.

    `content` is the whole stored file, if it is at hand. `archive` is the tar archive that holds the file, if any.
    """

    def __init__(
        self, piece: Piece, reading: Reading, content: bytes | None = None, archive: "Source | None" = None
    ) -> None:
        self.piece, self.reading, self.options, self.content = piece, reading, reading.options, content
        self.name, self._archive = piece.file.name, archive
        chosen = "auto" if archive else self.options.input_compression
        self.compression = split_compression(self.name)[1] if chosen == "auto" else chosen
        self._is_utf8 = codecs.lookup(self.options.encoding).name in ("utf-8", "utf-8-sig")
        self._file: BinaryIO | None = None
        self._stored_start = piece.start

    @property
    def format(self) -> str:
        name = "parallel" if self.piece.form.startswith(PARALLEL_FORM) else format_name(self.name, self.options)
        if name is None or (name == "parallel" and self._archive):
            raise unknown_format(self.name)
        return name

    @property
    def is_plain(self) -> bool:
        """Whether the stored bytes are the UTF-8 text itself, so that reading can start anywhere."""
        return self.compression == "none" and self._is_utf8

    @property
    def is_on_disk(self) -> bool:
        """Whether the file's path gives its content, with nothing to unpack."""
        return self.compression == "none" and self.content is None and is_local(self.piece.file.url)

    @property
    def progress(self) -> int:
        """About how many of the piece's stored bytes the open stream has come through."""
        return self._file.tell() - self._stored_start if self._file and not self._file.closed else 0

    @cached_property
    def is_archive(self) -> bool:
        piece = self.piece
        if piece.form.startswith((TAR_FORM, PARALLEL_FORM)) or not piece.is_whole or not piece.size:
            return piece.form == TAR_FORM
        if self.compression == "none" and piece.size % signatures.TAR_BLOCK:
            return False
        if format_by_suffix(self.name) in ("parquet", "arrow") or self.options.input_format in ("parquet", "arrow"):
            with self.stored(0) as file:  # see `seekable`
                if file.read(6).startswith((b"PAR1", b"ARROW1")):
                    return False
        with self.unpacked() as stream:
            return signatures.is_tar(stream.read(signatures.TAR_BLOCK))

    def files(self) -> Iterator["Source"]:
        """This file, or the members of this archive."""
        if not self.is_archive:
            return iter([self])
        from tokenmill.formats.reading.tar import members

        return members(self)

    def whole(self) -> "Source":
        """The file that this is a piece of."""
        return Source(Piece.whole(self.piece.file), self.reading, self.content, self._archive)

    def head(self, count: int) -> bytes:
        """The first bytes of the whole file's text."""
        if self.content and self.is_plain and self.content.startswith(b'{"'):
            return self.content[:count]
        with self.whole().text() as (stream, _):
            return stream.read(count)

    def once(self, look: Callable[["Source"], T]) -> T:
        """What `look` finds in the whole file. A process looks once, however many of the file's pieces it reads."""
        if self.piece.is_whole and self.piece.size < _SMALL_FILE_BYTES:
            return look(self)
        found = _findings(self.piece.file, self.options, self.reading.main_column)
        if look not in found:
            found[look] = look(self)
        return cast(T, found[look])

    def check_unchanged(self) -> None:
        for file in self.piece.files:
            if change := self.reading.storage.change_in(file):
                raise InputError(f"{file.name}: the file {change} while the job ran") from None

    @contextmanager
    def stored(self, stop: int | None = None) -> Iterator[BinaryIO]:
        """The whole file as it is stored. It can seek. Remote bytes past `stop` are not fetched ahead."""
        file = self.piece.file
        with self.reading.storage.reporting("read", file.url, OSError), self._open(stop) as self._file:
            if file.size <= signatures.LARGEST_POINTER:
                signatures.refuse_pointer(self.name, self._file.peek(64))  # type: ignore[attr-defined]
            yield self._file

    @contextmanager
    def unpacked(self) -> Iterator[BinaryIO]:
        """The whole file, decompressed. A read comes back short only at the end."""
        with self.stored(self.piece.end) as file:
            yield file if self.compression == "none" else self._unpack(file)

    @contextmanager
    def seekable(self, magic: bytes) -> Iterator[BinaryIO]:
        """The whole file, decompressed, for a format that seeks and starts with `magic`."""
        with ExitStack() as stack:
            file = stack.enter_context(self.stored(0))
            # A name such as `data.parquet.gzip` often means compression inside the file, not around it.
            if self.compression != "none" and not file.peek(len(magic)).startswith(magic):  # type: ignore[attr-defined]
                file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stack.enter_context(self.unpacked()), file)
                file.seek(0)
            try:
                yield file
            except InputError:
                file.seek(0)
                signatures.refuse_other_format(self.name, file.read(64), self.format)
                raise

    @contextmanager
    def text(self, endings: Sequence[bytes] = (b"\n",)) -> Iterator[tuple[BinaryIO, int]]:
        """The piece as UTF-8, yet to be validated, without a byte order mark; and the position of its first byte.

        A piece that is part of a file starts and stops just after one of `endings`, or with none just where it says.
        """
        piece = self.piece
        with self._unpacked_part() if piece.form == UNPACKED_FORM else self.unpacked() as file:
            stream: Any = file if self._is_utf8 else io.BufferedReader(_Transcoded(file, self))
            position = piece.start
            if not piece.start:
                signatures.refuse_if_not_text(self.name, head := stream.peek(32)[:32])
                position = len(stream.read(3 if head.startswith(codecs.BOM_UTF8) else 0))
            if not piece.is_whole:
                stream = io.BufferedReader(part := Part(file, piece, position, endings))
                position = part.position
            if piece.form == UNPACKED_FORM and self._file:
                self._stored_start = self._file.tell() if piece.start else 0
            yield stream, position

    def _open(self, stop: int | None = None) -> BinaryIO:
        if self.content is None:
            return self.reading.storage.open_listed(self.piece.file, stop)
        return io.BufferedReader(io.BytesIO(self.content))

    def _unpack(self, file: BinaryIO) -> BinaryIO:
        return io.BufferedReader(Unpacked(file, self.compression, self.name, self.options.max_expansion))

    @contextmanager
    def _unpacked_part(self) -> Iterator[Any]:
        file, has_next = self.piece.file, self.piece.end is not None
        with (
            self.reading.storage.reporting("read", file.url, OSError),
            resumed(file, lambda: SeekableUnpacked(self._open(), self._unpack), pause=has_next) as content,
        ):
            self._file = content.stored
            content.seek(0)
            yield content


@lru_cache(4)
def _findings(*file_and_settings: object) -> dict[object, object]:
    return {}


def cut_pieces(whole: Piece, ends: Sequence[int]) -> list[Piece]:
    """The pieces that end at these bytes or rows, each with its share of the file's size."""
    shares = [whole.size * end // ends[-1] for end in (0, *ends)] if ends else []
    spans = zip(pairwise((0, *ends)), pairwise(shares), strict=True)
    return [whole._replace(start=start, end=end, size=high - low) for (start, end), (low, high) in spans]


def unpacked_pieces(source: Source, chunk_bytes: int) -> list[Piece]:
    """Pieces of a compressed text file, by a guess at its unpacked size. The last takes whatever is left.

    A worker unpacks and drops the text before its piece, which only gzip and zstd do faster than it is tokenized.
    """
    if source.compression not in ("gzip", "zstd") or not source._is_utf8:
        return []
    with source.stored(0) as file:
        sample = file.read(max(_SAMPLED_BYTES, min(source.piece.size // 256, 16 * _SAMPLED_BYTES)))
    stream, size = Unpacked(io.BytesIO(sample), source.compression, source.name, source.options.max_expansion), 0
    with suppress(InputError):  # the sample is cut short
        while block := stream.read(_UNPACKED_AT_ONCE):
            size += len(block)
    size = size * source.piece.size // len(sample)
    step = max(chunk_bytes, 1 << (size // _MOST_UNPACKED_PIECES).bit_length())
    ends = range(step, size + step // 2, step)
    pieces = cut_pieces(source.piece._replace(form=UNPACKED_FORM), ends)
    return [*pieces[:-1], pieces[-1]._replace(end=None)] if len(pieces) > 1 else []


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
