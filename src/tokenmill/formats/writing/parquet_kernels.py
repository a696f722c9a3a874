"""Parquet's encodings for the levels and values of a list column.

Each kernel fills `out`, which the caller has sized, and may overwrite the 8 bytes after those that it uses.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from tokenmill.formats.writing.varints import put_varint
from tokenmill.kernels.intrinsics import narrow32, nibbles32, store8, u
from tokenmill.kernels.jit import inline, loop

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.int32]

LOWEST_CODED = -128  # labels hold -100

# Definition levels of an optional list of optional items.
_NULL, _EMPTY, _ITEM = 0, 1, 3
BLOCK, _MINIBLOCK = 128, 32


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
def put_codes(values: Numbers, codes: Numbers, dictionary: Numbers, size: int, out: Bytes, width: int) -> int:
    """Write each value's place in `dictionary[:size]` in `width` bytes, adding the values that are new to it.

    `codes[value - LOWEST_CODED]` is that place plus one, or 0. Returns the new size, or -1 for a value beyond `codes`.
    """
    for i in range(len(values)):
        slot = u(values[u(i)] - LOWEST_CODED)
        if slot >= u(len(codes)):
            return -1
        code = codes[slot]
        if not code:
            dictionary[u(size)] = values[u(i)]
            size += 1
            code = codes[slot] = np.int32(size)
        store8(out, i * width, code - 1)
    return size


def deltas_capacity(count: int) -> int:
    return 40 + (count // BLOCK + 1) * (3 * BLOCK + 9)


@loop
def pack_deltas(values: Numbers, deltas: Numbers, out: Bytes) -> int:
    """DELTA_BINARY_PACKED, in widths that line up with bytes: zstd then finds what tighter packing would hide.

    `deltas` is room for a block. Returns -1 if a block needs over 24 bits: fastparquet misreads 32 without an error.
    """
    count = len(values)
    at = put_varint(out, 0, BLOCK)
    at = put_varint(out, at, BLOCK // _MINIBLOCK)
    at = put_varint(out, at, count)
    at = put_varint(out, at, _zigzag(values[0]) if count else 0)
    for first in range(1, count, BLOCK):
        size = min(BLOCK, count - first)
        low, high = np.int32(2**31 - 1), np.int32(-(2**31))
        for i in range(uint64(size)):
            delta = np.int32(values[uint64(first) + i] - values[uint64(first - 1) + i])
            deltas[i] = delta
            low, high = min(low, delta), max(high, delta)
        for i in range(uint64(size), uint64(BLOCK)):
            deltas[i] = low
        # The drop between two rows widens its whole block. These bases leave a small step's low byte as it is, and
        # give its other bytes one value, so that they compress to little.
        if high - low < 2**8:
            base, width = low, 1
        elif low >= -0xF000 and high < 2**16 - 0xF000:
            base, width = np.int32(-0xF000), 2
        elif low >= -0xF0F000 and high < 2**24 - 0xF0F000:
            base, width = np.int32(-0xF0F000), 3
        else:
            return -1
        widths = put_varint(out, at, _zigzag(base))
        at = widths + BLOCK // _MINIBLOCK
        for part in range(BLOCK // _MINIBLOCK):
            bits = _pack_miniblock(deltas, part * _MINIBLOCK, base, width, out, at) if part * _MINIBLOCK < size else 0
            out[widths + part] = bits
            at += bits * _MINIBLOCK // 8
    return at


@inline
def _pack_miniblock(deltas: Numbers, first: int, base: np.int32, width: int, out: Bytes, at: int) -> int:
    """Write one miniblock at `out[at]`, in at most `width` bytes a delta, and return its width in bits."""
    if width > 1:
        for k in range(_MINIBLOCK):
            store8(out, at + width * k, deltas[uint64(first + k)] - base)
        return 8 * width
    seen = narrow32(out, at, deltas, first, base)
    if seen >= 16:
        return 8
    if seen:
        nibbles32(out, at)
    return 4 if seen else 0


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
