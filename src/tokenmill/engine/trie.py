"""A double-array trie over UTF-8: one load for each byte of a walk."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int32s, Int64s, Texts
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes

ROOT = 0
_FREE = -1
_SEARCH_WINDOW = 512  # how far behind the newest nodes a family of children may still be placed


class Trie(NamedTuple):
    links: Int32s  # for each node its base, then its parent; the child by `byte` is node base + byte
    values: Int32s  # for each node the value of the key that ends there, or -1


def build_trie(values: Mapping[str, int]) -> Trie:
    keys = sorted(filter(None, values))  # code point order is also the order of UTF-8
    texts, numbers = Texts.from_strings(keys), np.array([values[key] for key in keys], np.int32)
    pending = np.empty((len(keys) + 1, 4), np.int64)
    size = len(texts.data) + 2048
    while True:
        trie = Trie(np.full(2 * size, _FREE, np.int32), np.full(size, -1, np.int32))
        if used := _fill(trie, texts.data, texts.bounds, numbers, pending, np.empty(257, np.int64)):
            return Trie(trie.links[: 2 * used].copy(), trie.values[:used].copy())
        size *= 2


def is_empty(trie: Trie) -> bool:
    return bool(trie.links[2 * ROOT] == 0)  # a base that places children is never below one


@inline
def child(trie: Trie, node: int, byte: int) -> int:
    """The node that `byte` leads to, or -1."""
    found = i64(trie.links[u(2 * node)]) + i64(byte)
    return found if trie.links[u(2 * found + 1)] == node else -1


@inline
def longest_match(trie: Trie, node: int, data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The value and the end of the longest key that continues `node` at `start`, or (-1, start)."""
    value, stop = -1, start
    for at in range(start, end):
        node = child(trie, node, data[u(at)])
        if node < 0:
            break
        if trie.values[u(node)] >= 0:
            value, stop = i64(trie.values[u(node)]), at + 1
    return value, stop


@tight_loop
def _fill(trie: Trie, data: Bytes, bounds: Int64s, numbers: Int32s, pending: Int64s, groups: Int64s) -> int:
    """Place the nodes depth first, so that a key's are close. Returns the size used, or 0 if there was no room."""
    first_free = highest = 256
    waiting = _push(pending, 0, ROOT, 0, len(numbers), 0)
    while waiting:
        waiting -= 1
        node, low, high, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2], pending[waiting, 3]
        if low < high and bounds[low] + depth == bounds[low + 1]:
            trie.values[node] = numbers[low]
            low += 1
        count, previous = 0, -1
        for key in range(low, high):
            if data[bounds[key] + depth] != previous:
                groups[count], previous = key, i64(data[bounds[key] + depth])
                count += 1
        groups[count] = high
        if count == 0:
            trie.links[2 * node] = 0
            continue
        if highest + 1024 > len(trie.values):
            return 0
        while trie.links[2 * first_free + 1] != _FREE:
            first_free += 1
        base = max(first_free, highest - _SEARCH_WINDOW if count > 1 else 0) - i64(data[bounds[low] + depth])
        fitted = 0
        while fitted < count:
            fits = trie.links[2 * (base + i64(data[bounds[groups[fitted]] + depth])) + 1] == _FREE
            base, fitted = (base, fitted + 1) if fits else (base + 1, 0)
        trie.links[2 * node] = base
        for group in range(count):
            placed = base + i64(data[bounds[groups[group]] + depth])
            trie.links[2 * placed + 1], highest = node, max(highest, placed)
            waiting = _push(pending, waiting, placed, groups[group], groups[group + 1], depth + 1)
    return highest + 256


@inline
def _push(pending: Int64s, waiting: int, node: int, low: int, high: int, depth: int) -> int:
    """Keys `low` to `high` share the `depth` bytes that lead to `node`."""
    pending[waiting, 0], pending[waiting, 1], pending[waiting, 2], pending[waiting, 3] = node, low, high, depth
    return waiting + 1
