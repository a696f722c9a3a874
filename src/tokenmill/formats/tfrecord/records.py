"""TFRecord's framing. A record is its length, the length's checksum, its data, and the data's checksum."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import IO, NamedTuple, TypeVar

import google_crc32c
import numpy as np
from numpy.typing import NDArray

Checksum = TypeVar("Checksum", int, NDArray[np.int64])

_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")
_READ_BYTES = 1 << 20


class Record(NamedTuple):
    """`fault` is "corrupt" if `data` fails its checksum, or "oversized" if it is only the start of a longer record."""

    data: bytes
    fault: str | None = None


class FramingError(ValueError):
    """Damage after which the next record cannot be found."""


def frame(records: NDArray[np.uint8], bounds: NDArray[np.int64]) -> None:
    """Fill in the lengths and checksums of records whose data is in place."""
    sizes = np.diff(bounds) - _HEAD.size - _TAIL.size
    distinct, which = np.unique(sizes, return_inverse=True)
    heads = b"".join(map(_head, distinct.tolist()))
    _overlapping(records, _HEAD.size)[bounds[:-1]] = np.frombuffer(heads, f"V{_HEAD.size}")[which]
    view = records.data
    sums = [google_crc32c.value(bytes(view[a + _HEAD.size : b - _TAIL.size])) for a, b in pairwise(bounds.tolist())]
    _overlapping(records, _TAIL.size)[bounds[1:] - _TAIL.size] = _mask(np.array(sums)).astype("<u4").view("V4")


def read_records(stream: IO[bytes], limit: int) -> Iterator[Record]:
    """The records of a buffered stream. One of more than `limit` bytes is passed over, not held."""
    number = 0
    while head := stream.read(_HEAD.size):
        number += 1
        if len(head) < _HEAD.size:
            raise _cut_short(number)
        size, _ = _HEAD.unpack(head)
        if head != _head(size):
            raise FramingError(_not_tfrecord(head) if number == 1 else f"the length of record {number} is corrupt")
        if size > limit:
            yield Record(stream.read(kept := min(size, 1 << 16)), "oversized")
            for left in range(size - kept + _TAIL.size, 0, -_READ_BYTES):
                if len(stream.read(min(left, _READ_BYTES))) < min(left, _READ_BYTES):
                    raise _cut_short(number)
            continue
        data, tail = stream.read(size), stream.read(_TAIL.size)
        if len(tail) < _TAIL.size:
            raise _cut_short(number)
        yield Record(data, None if _TAIL.unpack(tail)[0] == _checksum(data) else "corrupt")


@lru_cache(1 << 15)
def _head(size: int) -> bytes:
    return _HEAD.pack(size, _checksum(size.to_bytes(8, "little")))


def _cut_short(number: int) -> FramingError:
    return FramingError(f"the file is cut short in record {number}")


def _not_tfrecord(head: bytes) -> str:
    if head.startswith(b"\x1f\x8b"):
        return "this is gzip data; pass --input-compression gzip"
    return "this is not a TFRecord file, or its start is corrupt"


def _checksum(data: bytes) -> int:
    return _mask(int(google_crc32c.value(data)))


def _mask(crc: Checksum) -> Checksum:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _overlapping(data: NDArray[np.uint8], width: int) -> NDArray[np.void]:
    """A view whose item `i` is `data[i:i + width]`."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, strides=1)
