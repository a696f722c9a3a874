"""The hash table of byte strings behind both the token cache and word counting.

An entry is four 64-bit words, so two fit a cache line: two of key, then two of value, which start as zero. The key's
last byte is its tag. A string of up to 15 bytes is held in the key, with its length in the tag. For a longer one the key
holds its hash and its position in `long_keys`, where its length is followed by its bytes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.engine.intrinsics import fold_multiply, i64, load8, prefetch, store8, u
from tokenmill.engine.jit import inline, loop
from tokenmill.engine.utf8 import Bytes, copy_bytes

Entries = NDArray[np.uint64]
Positions = NDArray[np.integer[Any]]

WIDTH = 4
VALUE = 2
SHORT = 15
_SHORT_TAG, _LONG_TAG = 0x40, 0x80
_BELOW_TAG = np.uint64(2**56 - 1)
_GROUP = 128  # keys hashed and prefetched before any is probed
_KEEP = np.array([[2 ** (8 * min(n, 8)) - 1, 2 ** (8 * max(n - 8, 0)) - 1] for n in range(16)], np.uint64).ravel()
_MIX_LOW, _MIX_HIGH = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


class SpanTable:
    """Gives each distinct (kind, bytes) a slot. Slots hold until the next `reserve` or `clear`."""

    def __init__(self) -> None:
        self.entries = _new_entries(1024)
        self.long_keys: Bytes = np.empty(1024, np.uint8)
        self.clear()

    def clear(self) -> None:
        self.entries[:] = 0
        self.count = 0
        self.long_bytes = 8  # position 0 stands for a key that is not stored

    def reserve(self, spans: int, text_bytes: int) -> None:
        """Make room for this many new keys, of this many bytes in all."""
        slots = len(self.entries) // WIDTH
        if 2 * self.count + spans >= slots:
            # Small tables grow fourfold, to rehash less often.
            bigger = _new_entries(max(min(4 * slots, 1 << 21), 1 << (2 * self.count + spans).bit_length()))
            _rehash(self.entries, bigger)
            self.entries = bigger
        self.long_keys = with_room(self.long_keys, self.long_bytes, text_bytes + 8 * spans + 16)

    def find(self, data: Bytes, starts: Positions, ends: Positions, kinds: Bytes, slots: NDArray[np.uint32]) -> None:
        """Fill `slots`, with that of an empty entry for an absent key. Threads may do this at once."""
        scratch = np.empty(2 * _GROUP, np.uint64)
        _probe(self.entries, self.long_keys, 0, data, starts, ends, kinds, slots, slots[:0], scratch)

    def insert(
        self, data: Bytes, starts: Positions, ends: Positions, kinds: Bytes, slots: NDArray[np.uint32]
    ) -> NDArray[np.uint32]:
        """Fill `slots`, after a `reserve`, and return the numbers of the spans that were new. Kinds are 0 to 3."""
        fresh, scratch = np.empty(len(starts), np.uint32), np.empty(2 * _GROUP, np.uint64)
        added, self.long_bytes = _probe(
            self.entries, self.long_keys, self.long_bytes, data, starts, ends, kinds, slots, fresh, scratch
        )
        self.count += added
        return fresh[:added]


def with_room(arena: NDArray[Any], used: int, more: int) -> NDArray[Any]:
    """`arena`, or a longer array with the same first `used` items, with room for `more`."""
    if used + more <= len(arena):
        return arena
    longer = np.empty(2 * used + more, arena.dtype)
    longer[:used] = arena[:used]
    return longer


def _new_entries(slots: int) -> Entries:
    memory = np.zeros(slots * WIDTH + 8, np.uint64)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + slots * WIDTH]


@inline
def _mix(low: int, high: int) -> int:
    mixed: int = fold_multiply(low ^ _MIX_LOW, high ^ _MIX_HIGH)
    return mixed


@inline
def _key(data: Bytes, start: int, end: int, kind: int) -> tuple[int, int]:
    length = end - start
    if length > SHORT:
        digest = u(length)
        for at in range(start, end - 16, 16):
            digest = _mix(load8(data, at) ^ digest, load8(data, at + 8))
        return _mix(load8(data, end - 16) ^ digest, load8(data, end - 8)), u(_LONG_TAG | kind << 4) << u(56)
    if start + 16 <= len(data):
        low, high = load8(data, start) & _KEEP[u(2 * length)], load8(data, start + 8) & _KEEP[u(2 * length + 1)]
    else:
        low = high = u(0)
        for at in range(end - 1, start - 1, -1):
            low, high = low << u(8) | u(data[at]), high << u(8) | low >> u(56)
    return low, high | u(_SHORT_TAG | kind << 4 | length) << u(56)


@inline
def _is_long(high: int) -> bool:
    return bool(i64(high) < 0)


@inline
def _same_bytes(long_keys: Bytes, stored: int, data: Bytes, start: int, end: int) -> bool:
    if i64(load8(long_keys, stored)) != end - start:
        return False
    shift = stored + 8 - start
    differences = load8(long_keys, end - 8 + shift) ^ load8(data, end - 8)
    for at in range(start, end - 8, 8):
        differences |= load8(long_keys, at + shift) ^ load8(data, at)
    return bool(differences == 0)


@loop
def _probe(
    entries: Entries,
    long_keys: Bytes,
    long_bytes: int,
    data: Bytes,
    starts: Positions,
    ends: Positions,
    kinds: Bytes,
    slots: NDArray[np.uint32],
    fresh: NDArray[np.uint32],
    keys: Entries,
) -> tuple[int, int]:
    """Absent keys are added if `fresh` has room to list them."""
    last_slot, added = u(len(entries) // WIDTH - 1), 0
    for first in range(0, len(starts), _GROUP):
        size = min(_GROUP, len(starts) - first)
        for member in range(size):
            span = u(first + member)
            low, high = _key(data, i64(starts[span]), i64(ends[span]), i64(kinds[span]))
            keys[u(2 * member)], keys[u(2 * member + 1)] = low, high
            slot = _mix(low, high) & last_slot
            slots[span] = slot
            prefetch(entries, slot * u(WIDTH))
        for member in range(size):
            span = u(first + member)
            low, high, slot = keys[u(2 * member)], keys[u(2 * member + 1)], u(slots[span])
            if (entries[slot * u(WIDTH)] ^ low) | (entries[slot * u(WIDTH) + u(1)] ^ high) == 0:
                continue
            start, end = i64(starts[span]), i64(ends[span])
            while True:
                entry = slot * u(WIDTH)
                found = entries[entry + u(1)]
                if found == 0:
                    if len(fresh):
                        if _is_long(high):
                            high |= u(long_bytes)
                            store8(long_keys, long_bytes, end - start)
                            long_bytes = copy_bytes(long_keys, long_bytes + 8, data, start, end)
                        entries[entry], entries[entry + u(1)] = low, high
                        fresh[added] = span
                        added += 1
                    break
                if entries[entry] == low and (
                    found == high
                    or (
                        _is_long(high)
                        and found & ~_BELOW_TAG == high
                        and _same_bytes(long_keys, i64(found & _BELOW_TAG), data, start, end)
                    )
                ):
                    break
                slot = slot + u(1) & last_slot
            slots[span] = slot
    return added, long_bytes


@loop
def _rehash(entries: Entries, bigger: Entries) -> None:
    last_slot = u(len(bigger) // WIDTH - 1)
    for entry in range(0, len(entries), WIDTH):
        high = entries[entry + 1]
        if high:
            slot = _mix(entries[entry], high & ~_BELOW_TAG if _is_long(high) else high) & last_slot
            while bigger[slot * u(WIDTH) + u(1)]:
                slot = slot + u(1) & last_slot
            for word in range(WIDTH):
                bigger[slot * u(WIDTH) + u(word)] = entries[entry + word]
