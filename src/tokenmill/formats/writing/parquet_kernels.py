"""Parquet's encodings for the levels and values of a list column.

Each kernel fills `out`, which the caller has sized with the function beside it, and returns the bytes used.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from tokenmill.formats.writing.varints import put_varint
from tokenmill.kernels.jit import inline, kernel, loop

Bytes = NDArray[np.uint8]

# Definition levels of an optional list of optional items.
_NULL, _EMPTY, _ITEM = 0, 1, 3
_BLOCK, _MINIBLOCK = 128, 32


def levels_capacity(rows: int) -> int:
    return 8 + 14 * rows


@loop
def put_levels(lengths: NDArray[np.int64], out: Bytes) -> int:
    """The repetition and then the definition levels of rows with these lengths, where -1 is a null row.

    They are written as runs, so they cost per row where a general writer pays per value.
    """
    at = 4
    for length in lengths:
        at = _put_run(out, at, 1, 0)
        at = _put_run(out, at, length - 1, 1)
    _put_uint32(out, 0, at - 4)
    start = at = at + 4
    level, run = _ITEM, 0
    for length in lengths:
        row_level = _ITEM if length > 0 else _EMPTY if length == 0 else _NULL
        if row_level != level:
            at = _put_run(out, at, run, level)
            level, run = row_level, 0
        run += max(length, 1)
    at = _put_run(out, at, run, level)
    _put_uint32(out, start - 4, at - start)
    return at


@loop
def split_bytes(values: NDArray[np.int32], out: Bytes) -> int:
    """BYTE_STREAM_SPLIT: every value's first byte, then every second byte, and so on."""
    count = uint64(len(values))
    for plane in range(uint64(4)):
        for i in range(count):
            out[plane * count + i] = values[i] >> (uint64(8) * plane)
    return 4 * len(values)


def deltas_capacity(count: int) -> int:
    return 32 + (count // _BLOCK + 1) * (4 * _BLOCK + 9)


@kernel
def pack_deltas(values: NDArray[np.int32], out: Bytes, may_wrap: bool) -> int:
    """DELTA_BINARY_PACKED, in widths that line up with bytes: zstd then finds what tighter packing would hide.

    Readers add up integers with wrap-around, so any base is valid for them; Polars does not for strings' lengths.
    """
    count = len(values)
    at = put_varint(out, 0, _BLOCK)
    at = put_varint(out, at, _BLOCK // _MINIBLOCK)
    at = put_varint(out, at, count)
    at = put_varint(out, at, _zigzag(values[0]) if count else 0)
    deltas = np.zeros(_BLOCK, np.int32)
    for first in range(1, count, _BLOCK):
        size = min(_BLOCK, count - first)
        if size < _BLOCK:
            deltas[:] = 0
        low = high = np.int32(0)
        for i in range(uint64(size)):
            delta = np.int32(values[uint64(first) + i] - values[uint64(first - 1) + i])
            deltas[i] = delta
            low, high = min(low, delta), max(high, delta)
        # With a base of 0, the drop between two rows widens one miniblock, not all four.
        base = np.int32(0) if may_wrap and high - low > 255 else low
        widths = put_varint(out, at, _zigzag(base))
        at = widths + _BLOCK // _MINIBLOCK
        for part in range(_BLOCK // _MINIBLOCK):
            width = _pack_miniblock(deltas, part * _MINIBLOCK, base, out, at) if part * _MINIBLOCK < size else 0
            out[widths + part] = width
            at += width * _MINIBLOCK // 8
    return at


@inline
def _pack_miniblock(deltas: NDArray[np.int32], first: int, base: np.int32, out: Bytes, at: int) -> int:
    """Write one miniblock at `out[at]`, and return its width in bits."""
    source, target, bits = uint64(first), uint64(at), np.uint32(0)
    for i in range(uint64(_MINIBLOCK)):
        bits = np.uint32(bits | np.uint32(deltas[source + i] - base))
    if bits == 0:
        return 0
    if bits < 16:
        for i in range(uint64(_MINIBLOCK // 2)):
            pair = source + i + i
            out[target + i] = deltas[pair] - base | deltas[pair + uint64(1)] - base << 4
        return 4
    if bits < 256:
        for i in range(uint64(_MINIBLOCK)):
            out[target + i] = deltas[source + i] - base
        return 8
    for k in range(_MINIBLOCK):
        _put_uint32(out, at + 4 * k, deltas[uint64(first + k)] - base)
    return 32


@inline
def _put_run(out: Bytes, at: int, length: int, level: int) -> int:
    if length < 1:
        return at
    at = put_varint(out, at, 2 * length)
    out[at] = level
    return at + 1


@inline
def _put_uint32(out: Bytes, at: int, number: int) -> None:
    for byte in range(4):
        out[uint64(at + byte)] = number >> 8 * byte


@inline
def _zigzag(number: np.int32) -> int:
    return np.int64(number) << 1 ^ np.int64(number) >> 63  # type: ignore[return-value]
