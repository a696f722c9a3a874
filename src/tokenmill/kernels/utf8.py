"""Steps over UTF-8 for other kernels. Ill-formed bytes give wrong characters but never a read out of bounds."""

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import CODE_POINTS
from tokenmill.kernels.intrinsics import copy16, i64, u
from tokenmill.kernels.jit import inline

Bytes = NDArray[np.uint8]


@inline
def decode(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The code point at `at`, and the position after it. Needs at < end."""
    lead = i64(data[u(at)])
    if lead < 0x80:
        return lead, at + 1
    if lead < 0xE0:
        if at + 2 <= end:
            return (lead & 0x1F) << 6 | i64(data[u(at + 1)]) & 0x3F, at + 2
    elif lead < 0xF0:
        if at + 3 <= end:
            return (lead & 0x0F) << 12 | _tail(data, at + 1), at + 3
    elif at + 4 <= end:
        return min((lead & 7) << 18 | _tail(data, at + 1) << 6 | i64(data[u(at + 3)]) & 0x3F, CODE_POINTS - 1), at + 4
    return 0xFFFD, end


@inline
def _tail(data: Bytes, at: int) -> int:
    return (i64(data[u(at)]) & 0x3F) << 6 | i64(data[u(at + 1)]) & 0x3F


@inline
def starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


@inline
def step_back(data: Bytes, at: int, start: int) -> int:
    """Where the character before `at` starts. Needs start < at."""
    at -= 1
    while at > start and not starts_character(data[u(at)]):
        at -= 1
    return at


@inline
def copy_bytes(target: Bytes, at: int, source: Bytes, start: int, end: int) -> int:
    """Copy `source[start:end]` and return the position after it. May overwrite the 16 bytes that follow there."""
    length = end - start
    if end + 16 <= len(source):
        copy16(target, at, source, start)
        for done in range(16, length, 16):
            copy16(target, at + done, source, start + done)
    else:
        for done in range(length):
            target[u(at + done)] = source[u(start + done)]
    return at + length


@inline
def write_character(data: Bytes, at: int, point: int) -> int:
    """Write a code point as UTF-8 at `at`, and return where it ends."""
    if point < 0x80:
        data[u(at)] = point
        return at + 1
    more = 1 + (point >= 0x800) + (point >= 0x10000)
    data[u(at)] = (0xFF80 >> more | point >> 6 * more) & 0xFF
    for step in range(1, more + 1):
        data[u(at + step)] = 0x80 | point >> 6 * (more - step) & 0x3F
    return at + more + 1
