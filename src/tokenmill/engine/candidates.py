"""A fast first pass that lists the places where one of a set of strings may start, and passes over all the rest."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int64s, allocate
from tokenmill.engine.cut import Sections
from tokenmill.kernels.intrinsics import bytes_between, i64, lowest_bit, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes


class Filter(NamedTuple):
    """Goes by the first three bytes of each string, so it finds some places in vain but misses none."""

    first_bytes: Bytes  # the lowest and the highest of each range
    prefixes: Bytes  # a bit for each first byte with the low six bits of the next two

    def candidates(self, data: Bytes, sections: Sections) -> Int64s:
        """Byte positions, in order."""
        at, end, parts = int(sections.bounds[0]), int(sections.bounds[-1]), []
        while at < end or not parts:
            found = allocate((end - at) // 4 + 4096, np.int64)
            at, count = _scan(self, data, at, end, found)
            parts.append(found[:count])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def build_filter(strings: Iterable[str]) -> Filter:
    prefixes = np.zeros((256, 64, 64), np.bool_)
    for first, *rest in {string.encode()[:3] for string in strings}:
        prefixes[(first, *(byte & 63 for byte in rest))] = True
    edges = np.flatnonzero(np.diff(prefixes.any(axis=(1, 2)), prepend=False, append=False))
    edges[1::2] -= 1
    return Filter(edges.astype(np.uint8), np.packbits(prefixes, bitorder="little"))


@inline
def section_at(sections: Sections, section: int, at: int) -> int:
    """The section that holds byte `at`, searching on from `section`."""
    while sections.bounds[u(section + 1)] <= at:
        section += 1
    return section


@tight_loop
def _scan(self: Filter, data: Bytes, at: int, end: int, found: Int64s) -> tuple[int, int]:
    """Stops early if `found` fills up. Returns where it stopped, and how many it found."""
    count, last = 0, len(data) - 1
    while at < end and count + 64 < len(found):
        bits = u(0)
        if at + 64 <= end:
            for index in range(0, len(self.first_bytes), 2):
                bits |= bytes_between(data, at, self.first_bytes[u(index)], self.first_bytes[u(index + 1)])
        else:
            bits = ~u(0) >> u(64 - (end - at))
        while bits:
            place = at + lowest_bit(bits)
            bits &= bits - u(1)
            second, third = i64(data[u(min(place + 1, last))]), i64(data[u(min(place + 2, last))])
            prefix = i64(data[u(place)]) << 12 | (second & 63) << 6 | third & 63
            found[u(count)] = place
            count += i64(self.prefixes[u(prefix >> 3)]) >> (prefix & 7) & 1
        at += 64
    return at, count
