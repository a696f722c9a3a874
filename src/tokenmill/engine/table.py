"""The hash table of byte strings behind both the token cache and word counting.

An entry is four 64-bit words, so two fit a cache line: two of key, then two of value, which start as zero. The key's
last byte is its tag. A string of up to 15 bytes is held in the key, with its length in the tag. For a longer one the
key holds its hash and its position in `long_keys`, where its length is followed by its bytes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import UInt32s, allocate
from tokenmill.kernels.bits import list_bits
from tokenmill.kernels.intrinsics import bytes_between, differ16, fold_multiply, i64, load8, mask16, prefetch, store8, u
from tokenmill.kernels.jit import inline, loop, tight_loop
from tokenmill.kernels.utf8 import Bytes, copy_bytes

Entries = NDArray[np.uint64]
Positions = NDArray[np.integer[Any]]

WIDTH = 4
VALUE = 2
SHORT = 15
_LONG_TAG = 0x80  # below it, three bits hold the kind plus one, and four a short key's length
_BELOW_TAG = np.uint64(2**56 - 1)
_GROUP = 256  # keys hashed and prefetched before any is probed
# By length: masks for the two words of a key, and bits to set in each: the tag. No entry has the last row's tag.
_FORMS = np.array(
    [[2 ** (8 * min(n, 8)) - 1, 2 ** (8 * max(n - 8, 0)) - 1, 0, (1 << 4 | n) << 56] for n in range(SHORT + 1)]
    + [[0, 0, 0, 1 << 56]],
    np.uint64,
).ravel()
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

    def refill(self, entries: Entries, slots: int) -> None:
        """Start again with these entries of short keys, in at least `slots`. The first are the quickest to find."""
        if slots * WIDTH > len(self.entries):
            self.entries = _new_entries(slots)
        else:
            self.entries[:] = 0
        _rehash(entries, self.entries)
        self.count, self.long_bytes = len(entries) // WIDTH, 8

    def reserve(self, spans: int, text_bytes: int) -> None:
        """Make room for this many new keys, of this many bytes in all."""
        slots = len(self.entries) // WIDTH
        if 10 * self.count > 7 * slots or 16 * (self.count + spans) > 15 * slots:
            # Small tables grow faster, to rehash less often.
            bigger = _new_entries(max(min(8 * slots, 1 << 20), 2 * slots, 1 << (2 * spans).bit_length()))
            _rehash(self.entries, bigger)
            self.entries = bigger
        self.long_keys = with_room(self.long_keys, self.long_bytes, text_bytes + 8 * spans + 16)

    def find(self, data: Bytes, starts: Positions, ends: Positions, kinds: Bytes, slots: UInt32s) -> None:
        """Fill `slots`, with that of an empty entry for an absent key. Threads may do this at once."""
        scratch = np.empty(3 * _GROUP, np.uint64)
        _probe(self.entries, self.long_keys, 0, data, starts, ends, kinds, slots, slots[:0], scratch)

    def insert(self, data: Bytes, starts: Positions, ends: Positions, kinds: Bytes, slots: UInt32s) -> UInt32s:
        """Fill `slots`, after a `reserve`, and return the numbers of the spans that were new. Kinds are 0 to 6."""
        fresh, scratch = allocate(len(starts), np.uint32), allocate(3 * _GROUP, np.uint64)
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
        return _mix(load8(data, end - 16) ^ digest, load8(data, end - 8)), u(_LONG_TAG | kind + 1 << 4) << u(56)
    if start + 16 <= len(data):
        low, high = load8(data, start) & _FORMS[u(4 * length)], load8(data, start + 8) & _FORMS[u(4 * length + 1)]
    else:
        low = high = u(0)
        for at in range(end - 1, start - 1, -1):
            low, high = low << u(8) | u(data[at]), high << u(8) | low >> u(56)
    return low, high | u(kind + 1 << 4 | length) << u(56)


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
def _largest(positions: Positions) -> int:
    largest = positions[0]
    for index in range(len(positions)):
        largest = max(largest, positions[index])
    return i64(largest)


@tight_loop
def _guess(entries: Entries, data: Bytes, starts: Positions, ends: Positions, slots: UInt32s, keys: Entries) -> None:
    """Each span's key and first slot, right if it is short and of kind 0. Reads sixteen bytes from each start."""
    last_slot, count = u(len(entries) // WIDTH - 1), len(starts)
    for span in range(count):
        mask16(keys, 2 * span, data, starts[span], _FORMS, 4 * min(i64(ends[span]) - i64(starts[span]), SHORT + 1))
    for span in range(count):
        slot = _mix(keys[u(2 * span)], keys[u(2 * span + 1)]) & last_slot
        slots[span] = slot
        prefetch(entries, slot * u(WIDTH))


@tight_loop
def _list_wrong_guesses(entries: Entries, kinds: Bytes, slots: UInt32s, keys: Entries, wrong: UInt32s) -> int:
    count = 0
    for first in range(0, len(slots), 64):
        # Collected as bits: a store to a place that depends on a load would hold up the loads after it.
        bits = 0
        for span in range(min(first + 64, len(slots)) - 1, first - 1, -1):
            bits = 2 * bits + differ16(entries, u(slots[u(span)]) * u(WIDTH), keys, 2 * span)
        if first + 64 <= len(slots):
            bits |= i64(bytes_between(kinds, first, 1, 255))
        else:
            for span in range(first, len(slots)):
                bits |= (kinds[u(span)] != 0) << span - first
        count = list_bits(u(bits), first, wrong, count)
    return count


@inline
def _seek(entries: Entries, long_keys: Bytes, low: int, high: int, data: Bytes, start: int, end: int) -> int:
    """The slot that holds a key, or the empty one where it belongs."""
    last_slot = u(len(entries) // WIDTH - 1)
    slot = _mix(low, high) & last_slot
    while True:
        found = entries[slot * u(WIDTH) + u(1)]
        if found == 0:
            return slot
        if entries[slot * u(WIDTH)] == low:
            if found == high:
                return slot
            same_tag = _is_long(high) and found & ~_BELOW_TAG == high
            if same_tag and _same_bytes(long_keys, i64(found & _BELOW_TAG), data, start, end):
                return slot
        slot = slot + u(1) & last_slot


@tight_loop
def _probe(
    entries: Entries,
    long_keys: Bytes,
    long_bytes: int,
    data: Bytes,
    starts: Positions,
    ends: Positions,
    kinds: Bytes,
    slots: UInt32s,
    fresh: UInt32s,
    keys: Entries,
) -> tuple[int, int]:
    """Absent keys are added if `fresh` has room to list them.

    Most spans are short and in their first slot. Loops without branches find those, and list the others.
    """
    last_slot, added, others = u(len(entries) // WIDTH - 1), 0, keys[2 * _GROUP :].view(np.uint32)
    for first in range(0, len(starts), _GROUP):
        stop = min(first + _GROUP, len(starts))
        if _largest(starts[first:stop]) + 16 <= len(data):
            _guess(entries, data, starts[first:stop], ends[first:stop], slots[first:stop], keys)
            count = _list_wrong_guesses(entries, kinds[first:stop], slots[first:stop], keys, others)
        else:
            count = stop - first
            for index in range(count):
                others[index] = index
        for index in range(count):
            span = u(first + others[index])
            low, high = _key(data, i64(starts[span]), i64(ends[span]), i64(kinds[span]))
            keys[u(2 * index)], keys[u(2 * index + 1)] = low, high
            slot = _mix(low, high) & last_slot
            prefetch(entries, slot * u(WIDTH))
            prefetch(entries, (slot + u(1)) * u(WIDTH))
        for index in range(count):
            span, low, high = u(first + others[index]), keys[u(2 * index)], keys[u(2 * index + 1)]
            start, end = i64(starts[span]), i64(ends[span])
            slot = _seek(entries, long_keys, low, high, data, start, end)
            slots[span], entry = slot, slot * u(WIDTH)
            if entries[entry + u(1)] == 0 and len(fresh):
                if _is_long(high):
                    high |= u(long_bytes)
                    store8(long_keys, long_bytes, end - start)
                    long_bytes = copy_bytes(long_keys, long_bytes + 8, data, start, end)
                entries[entry], entries[entry + u(1)], fresh[u(added)] = low, high, span
                added += 1
    return added, long_bytes


@tight_loop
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
