"""`Vocab`'s order for tables of counts: count descending, then token descending.

UTF-8 bytes sort as their code points do. The sort is a radix sort, most significant bits first, on a key that is at
first the count and then, among equals, the token's next seven bytes.
"""

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int64s
from tokenmill.counting.counts import Counts
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, kernel
from tokenmill.kernels.utf8 import Bytes

Keys = NDArray[np.uint64]

_KEY_BYTES = 7
_FEW = 32  # ranges up to this size are sorted by insertion
_MOST_BITS = 11


def vocab_order(table: Counts) -> Int64s:
    """The row numbers, in order."""
    order = np.arange(table.rows)
    _sort(table.tokens.data, table.tokens.bounds, ~table.counts.view(np.uint64), order)
    return order


@inline
def _key(data: Bytes, start: int, end: int) -> int:
    """Seven bytes and how many of them are there, inverted so that greater tokens come first."""
    size = min(end - start, _KEY_BYTES)
    key = u(size)
    for index in range(size):
        key |= u(data[u(start + index)]) << u(56 - 8 * index)
    return i64(~key)


@inline
def _insertion_sort(keys: Keys, order: Int64s, low: int, high: int) -> None:
    for at in range(low + 1, high):
        key, row = keys[u(at)], order[u(at)]
        while at > low and keys[u(at - 1)] > key:
            keys[u(at)], order[u(at)] = keys[u(at - 1)], order[u(at - 1)]
            at -= 1
        keys[u(at)], order[u(at)] = key, row


@kernel
def _sort(data: Bytes, bounds: Int64s, keys: Keys, order: Int64s) -> None:
    spare_keys, spare_order = np.empty_like(keys), np.empty_like(order)
    ends = np.empty((1 << _MOST_BITS) + 1, np.int64)
    # Ranges still to sort, each with the number of its tokens' bytes that its keys have reached.
    waiting = [(0, len(order), 0)]
    while waiting:
        low, high, depth = waiting.pop()
        differing = u(0)
        for at in range(low, high):
            differing |= keys[u(at)] ^ keys[u(low)]
        if not differing:
            if high - low > 1 and (depth == 0 or ~keys[low] & u(0xFF) == _KEY_BYTES):
                for at in range(low, high):
                    keys[u(at)] = _key(data, bounds[u(order[u(at)])] + depth, bounds[u(order[u(at)] + 1)])
                waiting.append((low, high, depth + _KEY_BYTES))
        elif high - low <= _FEW:
            _insertion_sort(keys, order, low, high)
            for at in range(low + 1, high + 1):
                if at == high or keys[u(at)] != keys[u(low)]:
                    if at - low > 1:
                        waiting.append((low, at, depth))
                    low = at
        else:
            buckets = 1 << (_MOST_BITS if high - low > 4096 else 7)
            shift, mask = u(0), u(buckets - 1)
            while differing >> shift > mask:
                shift += u(1)
            ends[: buckets + 1] = 0
            for at in range(low, high):
                ends[(keys[u(at)] >> shift & mask) + u(1)] += 1
            ends[0] = low
            for bucket in range(buckets):
                if ends[bucket + 1] > 1:
                    waiting.append((ends[bucket], ends[bucket] + ends[bucket + 1], depth))
                ends[bucket + 1] += ends[bucket]
            for at in range(low, high):
                digit = keys[u(at)] >> shift & mask
                spare_keys[u(ends[digit])], spare_order[u(ends[digit])] = keys[u(at)], order[u(at)]
                ends[digit] += 1
            for at in range(low, high):
                keys[u(at)], order[u(at)] = spare_keys[u(at)], spare_order[u(at)]
