"""Unpack a stream. A cut or corrupt archive is always an error, and joined archives are read to their end."""

import io
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

from tokenmill.errors import InputError

_READ_BYTES = 1 << 18
_ALWAYS_ALLOWED_BYTES = 256_000_000
_LARGEST_ZSTD_WINDOW_LOG = 31  # as `zstd --long=31` writes


class Unpacked(io.RawIOBase):
    """The content of the archive `file`, which may expand to `max_expansion` times the bytes read from it."""

    def __init__(self, file: BinaryIO, compression: str, name: str, max_expansion: int) -> None:
        self._file, self._compression, self._name, self._max_expansion = file, compression, name, max_expansion
        self._stream, self._errors = _open(file, compression)
        self._unpacked = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._stream.readinto(buffer)
            if not self._file.tell():
                raise EOFError
        except EOFError:
            raise InputError(f"{self._name}: the {self._compression} archive is cut short; copy it again") from None
        except self._errors as error:
            raise InputError(f"{self._name}: corrupt, or not a {self._compression} archive ({error})") from None
        self._unpacked += count
        if self._unpacked > max(_ALWAYS_ALLOWED_BYTES, self._max_expansion * self._file.tell()):
            raise InputError(
                f"{self._name}: unpacks to more than {self._max_expansion} times its size, like a decompression bomb; "
                "if it is sound, raise --max-expansion"
            )
        return count


def _open(file: BinaryIO, compression: str) -> tuple[Any, tuple[Any, ...]]:
    """A stream of the content, and the exceptions with which it reports corruption."""
    if compression == "gzip":
        from isal import igzip, isal_zlib

        return igzip.IGzipFile(fileobj=file, mode="rb"), (OSError, isal_zlib.error)  # type: ignore[no-untyped-call]
    if compression == "bzip2":
        import bz2

        return _Members(file, bz2.BZ2Decompressor), (OSError,)
    if compression == "xz":
        import lzma

        return _Members(file, lzma.LZMADecompressor, padding=b"\0"), (lzma.LZMAError,)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    window: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _LARGEST_ZSTD_WINDOW_LOG}
    return _Members(file, lambda: zstd.ZstdDecompressor(options=window)), (zstd.ZstdError,)


class _Members:
    """Reads one archive after another. `bz2.open` and `lzma.open` end in silence at a later one that is damaged."""

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], Any], padding: bytes = b"") -> None:
        self._file, self._new_decompressor, self._padding = file, new_decompressor, padding
        self._decompressor = new_decompressor()

    def readinto(self, buffer: memoryview) -> int:
        while True:
            packed = b""
            if self._decompressor.eof:
                packed = self._decompressor.unused_data
                while not (packed := packed.lstrip(self._padding)):
                    if not (packed := self._file.read(_READ_BYTES)):
                        return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (packed := self._file.read(_READ_BYTES)):
                raise EOFError
            # Small steps stay in the processor's cache.
            if content := self._decompressor.decompress(packed, min(len(buffer), _READ_BYTES)):
                buffer[: len(content)] = content
                return len(content)
