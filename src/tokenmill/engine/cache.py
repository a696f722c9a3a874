"""Steps 2 and 4: keep each span's tokens, and copy them to the output with their offsets.

An entry's value is four 32-bit lanes. Up to four small tokens are held there, each as an id, an end and a start in 21,
4 and 4 bits, with their count in the first lane. Otherwise the lanes give a count and a position in the arena, which
holds the ids, then the starts, then the ends.
"""

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Int64s, Texts, Tokens, UInt32s, allocate
from tokenmill.engine.cut import BLOCK_SPANS, INNER, Block
from tokenmill.engine.table import VALUE, WIDTH, Entries, Positions, SpanTable, with_room
from tokenmill.kernels.intrinsics import i64, prefetch, u, unpack4
from tokenmill.kernels.jit import inline, tight_loop

MAX_SPANS = 1_460_000  # what 64 MiB of entries hold: the distinct words of about a gigabyte of prose
MAX_SEEDS = 1 << 17
NO_SEEDS: Entries = np.empty(0, np.uint64)
_SEEDED_SLOTS = 1 << 20  # enough for the first hundred megabytes or so, since growing takes time
_NEARLY_FULL = 0.9
_MAX_ARENA = 2**24  # 64 MiB
_MAX_KEY_BYTES = 2**25
_LANES, _FIRST_LANE = 2 * WIDTH, 2 * VALUE
_ID_SHIFT, _COUNT_SHIFT, _END_SHIFT = 11, 8, 4
_IN_ARENA = 7
_AHEAD = 48  # spans
_SLACK = 4096  # tokens that may be written between checks for room


class Output:
    """The tokens of a batch, in arrays that grow."""

    def __init__(self, sections: int, capacity: int, with_offsets: bool) -> None:
        self._with_offsets, self.count = with_offsets, 0
        self.tokens = self._allocate(np.zeros(sections + 1, np.int64), capacity + _SLACK)

    def _allocate(self, splits: Int64s, capacity: int) -> Tokens:
        spans = capacity if self._with_offsets else 0
        return Tokens(splits, allocate(capacity, np.int32), allocate(spans, np.int32), allocate(spans, np.int32))

    def grow(self, more: int) -> None:
        filled = self.filled()
        self.tokens = self._allocate(filled.splits, 2 * (self.count + more) + _SLACK)
        for old, new in zip(filled[1:], self.tokens[1:], strict=True):
            new[: len(old)] = old

    def filled(self) -> Tokens:
        splits, ids, starts, ends = self.tokens
        return Tokens(splits, ids[: self.count], starts[: self.count], ends[: self.count])


class TokenCache:
    """Starts with `seeds`, and when full starts again with the spans used lately. For one thread at a time."""

    def __init__(self, max_spans: int, seeds: Entries = NO_SEEDS) -> None:
        self._max_spans = max_spans
        self._table = SpanTable()
        self._arena, self._arena_used = np.empty(0, np.int32), 0
        self.slots = np.zeros(BLOCK_SPANS + _AHEAD, np.uint32)
        self._uses = np.zeros(0, np.uint8)  # by slot, in how many blocks since the cache was nearly full
        if 0 < len(seeds) // WIDTH < max_spans:
            self._table.refill(seeds, _SEEDED_SLOTS)

    def look_up(self, block: Block) -> UInt32s:
        """The numbers of the spans that were not known. `store` must get their tokens before `emit` is called."""
        table = self._table
        fullness = max(
            table.count / (self._max_spans + 1), table.long_bytes / _MAX_KEY_BYTES, self._arena_used / _MAX_ARENA
        )
        if fullness > 1:
            used = np.flatnonzero(self._uses) if len(self._uses) * WIDTH == len(table.entries) else np.empty(0, int)
            most_used = used[np.argsort(~self._uses[used], kind="stable")[: self._max_spans // 3]]
            table.refill(self.whole_entries(most_used), 0)
            self._arena, self._arena_used, self._uses = self._arena[:_MAX_ARENA], 0, self._uses[:0]
        table.reserve(len(block.kinds), int(block.edges[-1]))
        misses = table.insert(block.data, block.edges[:-1], block.edges[1:], block.kinds, self.slots)
        if _NEARLY_FULL < fullness <= 1:
            if len(self._uses) * WIDTH != len(table.entries):
                self._uses = np.zeros(len(table.entries) // WIDTH, np.uint8)
            sample = self.slots[: len(block.kinds)].astype(np.intp)
            self._uses[sample] = np.minimum(self._uses[sample], 254) + 1
        return misses

    def whole_entries(self, slots: Positions) -> Entries:
        """Those of these entries that hold both their span and its tokens."""
        entries = self._table.entries.reshape(-1, WIDTH).take(slots, axis=0)
        is_whole = (entries[:, 1].view(np.int64) > 0) & (entries[:, VALUE] >> _COUNT_SHIFT & 7 != _IN_ARENA)
        return np.compress(is_whole, entries, axis=0).ravel()

    def store(self, spans: UInt32s, tokens: Tokens) -> None:
        """Keep the tokens of these spans of the block. Their offsets count from the span's start."""
        self._arena = with_room(self._arena, self._arena_used, 3 * int(tokens.splits[-1]) + 4)
        self._arena_used = _store(self._lanes, self.slots, spans, tokens, self._arena, self._arena_used)

    def emit(self, block: Block, output: Output) -> None:
        """Append the block's tokens."""
        while True:
            count = _emit(self._lanes, self._arena, self.slots, block, output.tokens, output.count)
            if count >= 0:
                output.count = count
                return
            output.grow(-count - output.count + 4 * len(block.kinds))

    @property
    def _lanes(self) -> UInt32s:
        return self._table.entries.view(np.uint32)


def build_seeds(spans: Texts, tokens: Tokens, wanted: NDArray[np.bool_]) -> Entries:
    """Entries for caches to start with, from spans inside a text and their tokens with offsets in characters."""
    cache, edges = TokenCache(MAX_SPANS), spans.bounds.astype(np.uint32)
    cache.look_up(Block(spans.data, edges, edges, np.full(spans.rows, INNER, np.uint8), 0, edges[:0]))
    cache.store(np.arange(spans.rows, dtype=np.uint32), tokens)
    return cache.whole_entries(cache.slots[: spans.rows][wanted])


@tight_loop
def _store(lanes: UInt32s, slots: UInt32s, spans: UInt32s, tokens: Tokens, arena: Int32s, used: int) -> int:
    for index in range(len(spans)):
        prefetch(lanes, i64(slots[spans[u(min(index + 8, len(spans) - 1))]]) * _LANES)
        lane = i64(slots[spans[index]]) * _LANES + _FIRST_LANE
        first, count = tokens.splits[index], tokens.splits[index + 1] - tokens.splits[index]
        if count <= 4:
            lanes[u(lane)], excess = 0, 0
            for token in range(count):
                at = u(first + token)
                id_, start, end = i64(tokens.ids[at]), i64(tokens.starts[at]), i64(tokens.ends[at])
                lanes[u(lane + token)] = id_ << _ID_SHIFT | end << _END_SHIFT | start
                excess |= id_ >> 32 - _ID_SHIFT | (start | end) >> _END_SHIFT
            if not excess:
                lanes[u(lane)] |= count << _COUNT_SHIFT
                continue
        lanes[u(lane)], lanes[u(lane + 1)] = _IN_ARENA << _COUNT_SHIFT, count
        lanes[u(lane + 2)], lanes[u(lane + 3)] = used, used >> 32
        for token in range(count):
            arena[u(used + token)] = tokens.ids[u(first + token)]
            arena[u(used + count + token)] = tokens.starts[u(first + token)]
            arena[u(used + 2 * count + token)] = tokens.ends[u(first + token)]
        used += 3 * count
    return used


@inline
def _emit_inline(
    lanes: UInt32s, slots: UInt32s, offsets: UInt32s, out: Tokens, span: int, stop: int, count: int
) -> tuple[int, int]:
    """Go on until a span's tokens are in the arena. Returns that span and the new number of tokens."""
    while span < stop:
        prefetch(lanes, i64(slots[u(span + _AHEAD)]) * _LANES)
        lane, base = i64(slots[u(span)]) * _LANES + _FIRST_LANE, offsets[u(span)]
        size = i64(lanes[u(lane)]) >> _COUNT_SHIFT & 7
        if size == _IN_ARENA:
            break
        unpack4(out.ids, count, lanes, lane, _ID_SHIFT, -1, 0)
        if len(out.starts):
            unpack4(out.starts, count, lanes, lane, 0, 15, base)
            unpack4(out.ends, count, lanes, lane, _END_SHIFT, 15, base)
        span, count = span + 1, count + size
    return span, count


@tight_loop
def _emit(lanes: UInt32s, arena: Int32s, slots: UInt32s, block: Block, out: Tokens, count: int) -> int:
    """Returns the new number of tokens or, negated, a number for which there was no room."""
    span, room = 0, len(out.ids) - _SLACK
    for index in range(len(block.section_ends)):
        while span < block.section_ends[index]:
            if count > room:
                return -count
            stop = min(i64(block.section_ends[index]), span + _SLACK // 4 - 1)
            span, count = _emit_inline(lanes, slots, block.offsets, out, span, stop, count)
            if span < stop:
                lane = i64(slots[u(span)]) * _LANES + _FIRST_LANE
                size, at = i64(lanes[u(lane + 1)]), i64(lanes[u(lane + 2)]) | i64(lanes[u(lane + 3)]) << 32
                if count + size > room:
                    return -(count + size)
                for done in range(0, size, 4):
                    unpack4(out.ids, count + done, arena, at + done, 0, -1, 0)
                    if len(out.starts):
                        unpack4(out.starts, count + done, arena, at + size + done, 0, -1, block.offsets[u(span)])
                        unpack4(out.ends, count + done, arena, at + 2 * size + done, 0, -1, block.offsets[u(span)])
                span, count = span + 1, count + size
        out.splits[block.first_section + index + 1] = count
    return count
