"""A fast first pass that lists the places where one of a set of strings may start, and passes over all the rest."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int64s, allocate
from tokenmill.engine.cut import Sections
from tokenmill.kernels.bits import list_bits
from tokenmill.kernels.intrinsics import bytes_between, i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes

_RANGES = 4
_STRETCH = 4096  # bytes
_COMMONNESS = np.array([20 if chr(byte) in " etaoins" else 2 if 0x20 < byte < 0xEE else 0.1 for byte in range(256)])


class Filter(NamedTuple):
    """Goes by the first three bytes of each string, so it finds some places in vain but misses none."""

    first_bytes: Bytes  # the lowest and the highest of each of four ranges
    prefixes: Bytes  # a bit for each first byte with the low six bits of the next two

    def candidates(self, data: Bytes, sections: Sections) -> Int64s:
        """Byte positions, in order."""
        parts: list[Int64s] = []
        at, end = int(sections.bounds[0]), int(sections.bounds[-1])
        while at < end or not parts:
            found = allocate((end - at) // 4 + 2 * _STRETCH, np.int64)
            at, count = _scan(self, data, at, end, found)
            parts.append(found[:count])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def build_filter(strings: Iterable[str]) -> Filter:
    prefixes = np.zeros((256, 64, 64), np.bool_)
    for first, *rest in {string.encode()[:3] for string in strings}:
        prefixes[(first, *(byte & 63 for byte in rest))] = True
    firsts = np.flatnonzero(prefixes.any(axis=(1, 2)))
    if not len(firsts):
        firsts = np.array([0xFF])
    # The ranges leave out the gaps that hold most of a usual text's bytes.
    passed = np.cumsum(_COMMONNESS)
    gaps = np.sort(np.argsort(passed[firsts[:-1]] - passed[firsts[1:] - 1], kind="stable")[: _RANGES - 1])
    ranges = np.column_stack([firsts[np.append(0, gaps + 1)], firsts[np.append(gaps, -1)]])
    return Filter(np.resize(ranges, 2 * _RANGES).astype(np.uint8), np.packbits(prefixes, bitorder="little"))


@inline
def section_at(sections: Sections, section: int, at: int) -> int:
    """The section that holds byte `at`, searching on from `section`."""
    while sections.bounds[u(section + 1)] <= at:
        section += 1
    return section


@tight_loop
def _scan(self: Filter, data: Bytes, at: int, end: int, found: Int64s) -> tuple[int, int]:
    """Stops early if `found` fills up. Returns where it stopped, and how many it found."""
    count, last, edges = 0, len(data) - 1, self.first_bytes
    low, high = (edges[0], edges[2], edges[4], edges[6]), (edges[1], edges[3], edges[5], edges[7])
    while at < end and count + _STRETCH + 8 < len(found):
        listed, stop = count, min(at + _STRETCH, end)
        while at + 64 <= stop:
            bits = bytes_between(data, at, low[0], high[0]) | bytes_between(data, at, low[1], high[1])
            bits |= bytes_between(data, at, low[2], high[2]) | bytes_between(data, at, low[3], high[3])
            listed, at = list_bits(bits, at, found, listed), at + 64
        while at < stop:
            found[u(listed)] = at
            listed, at = listed + 1, at + 1
        for index in range(count, listed):
            place = found[u(count)] = found[u(index)]
            second, third = i64(data[u(min(place + 1, last))]), i64(data[u(min(place + 2, last))])
            prefix = i64(data[u(place)]) << 12 | (second & 63) << 6 | third & 63
            count += i64(self.prefixes[u(prefix >> 3)]) >> (prefix & 7) & 1
    return at, count
