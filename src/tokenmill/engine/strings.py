"""Exact numbering and counting of byte strings, given as ranges of a buffer."""

from collections.abc import Iterator

import numpy as np

from tokenmill.arrays.batch import Int32s, Int64s, Texts, UInt32s, allocate, read_only
from tokenmill.engine.table import VALUE, WIDTH, Entries, SpanTable, with_room
from tokenmill.kernels.intrinsics import i64, prefetch, u
from tokenmill.kernels.jit import tight_loop
from tokenmill.kernels.utf8 import Bytes, copy_bytes

_BLOCK = 1 << 15  # ranges at a time, so that their entries are still in the CPU's cache when read
_ONE_KIND = np.zeros(_BLOCK, np.uint8)


class StringTable:
    """Numbers distinct strings from 0, in order of first sight. Threads may share `lookup` and nothing else."""

    def __init__(self) -> None:
        self._table = SpanTable()  # an entry's value is the string's number plus one, then its count
        self._data: Bytes = np.empty(0, np.uint8)
        self._bounds: Int64s = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return self._table.count

    @property
    def nbytes(self) -> int:
        return self._table.entries.nbytes + self._table.long_keys.nbytes + self._data.nbytes + self._bounds.nbytes

    def intern(self, data: Bytes, starts: Int64s, ends: Int64s) -> Int32s:
        """The number of each `data[starts[i]:ends[i]]`, adding those that are new."""
        numbers = allocate(len(starts), np.int32)
        for block, slots in self._insert(data, starts, ends):
            _read_numbers(self._table.entries, slots, numbers[block])
        return numbers

    def count(self, data: Bytes, starts: Int64s, ends: Int64s) -> None:
        """Add one to the count of each range's string."""
        for _, slots in self._insert(data, starts, ends):
            _add_counts(self._table.entries, slots)

    def lookup(self, data: Bytes, starts: Int64s, ends: Int64s) -> Int32s:
        """The number of each range's string, or -1."""
        numbers = allocate(len(starts), np.int32)
        for block, slots in _blocks(len(starts)):
            self._table.find(data, starts[block], ends[block], _ONE_KIND, slots)
            _read_numbers(self._table.entries, slots, numbers[block])
        return numbers

    def strings(self) -> Texts:
        """Every string, by number."""
        return Texts(read_only(self._data[: self._bounds[len(self)]]), self._bounds[: len(self) + 1])

    def counts(self) -> Int64s:
        """What `count` has counted, by number."""
        counts = np.zeros(len(self), np.int64)
        _read_counts(self._table.entries, counts)
        return counts

    def _insert(self, data: Bytes, starts: Int64s, ends: Int64s) -> Iterator[tuple[slice, UInt32s]]:
        for block, slots in _blocks(len(starts)):
            known, size = len(self), int(ends[block].sum() - starts[block].sum())
            self._table.reserve(len(slots), size)
            fresh = self._table.insert(data, starts[block], ends[block], _ONE_KIND, slots)
            self._data = with_room(self._data, int(self._bounds[known]), size + 16)
            self._bounds = with_room(self._bounds, known + 1, len(fresh))
            _number(
                self._table.entries, slots, fresh, data, starts[block], ends[block], self._data, self._bounds, known
            )
            yield block, slots


def _blocks(count: int) -> Iterator[tuple[slice, UInt32s]]:
    slots = np.empty(min(count, _BLOCK), np.uint32)
    for first in range(0, count, _BLOCK):
        yield slice(first, first + _BLOCK), slots[: count - first]


@tight_loop
def _number(
    entries: Entries,
    slots: UInt32s,
    fresh: UInt32s,
    data: Bytes,
    starts: Int64s,
    ends: Int64s,
    kept: Bytes,
    bounds: Int64s,
    known: int,
) -> None:
    for span in fresh:
        bounds[known + 1] = copy_bytes(kept, bounds[known], data, starts[span], ends[span])
        known += 1
        entries[i64(slots[span]) * WIDTH + VALUE] = known


@tight_loop
def _read_numbers(entries: Entries, slots: UInt32s, numbers: Int32s) -> None:
    for span in range(len(slots)):
        numbers[span] = i64(entries[u(i64(slots[span]) * WIDTH + VALUE)]) - 1


@tight_loop
def _add_counts(entries: Entries, slots: UInt32s) -> None:
    for span in range(len(slots)):
        prefetch(entries, i64(slots[u(min(span + 32, len(slots) - 1))]) * WIDTH)
        entries[u(i64(slots[span]) * WIDTH + VALUE + 1)] += u(1)


@tight_loop
def _read_counts(entries: Entries, counts: Int64s) -> None:
    for value in range(VALUE, len(entries), WIDTH):
        if entries[value]:
            counts[i64(entries[value]) - 1] = entries[value + 1]
