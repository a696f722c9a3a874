"""Merging one word at a time in O(n log n), for long words and for dropout."""

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Int64s, allocate
from tokenmill.engine.models.merges import ABSORBED, NO_PAIR, UNMERGEABLE, Merges, find, pair_of
from tokenmill.kernels.intrinsics import fold_multiply, i64, least_of_16, u
from tokenmill.kernels.jit import inline, tight_loop

_SYMBOL, _RESULT, _BEFORE, _AFTER = range(4)  # the fields of a place in the word


def merge_long(
    merges: Merges, symbols: Int32s, starts: Int64s, lengths: Int64s, dropout: float, seeds: NDArray[np.uint64]
) -> None:
    size = int(lengths.max()) + 2
    places, keys = allocate(4 * size, np.int32), allocate(size + size // 15 + 256, np.int32)
    skipped = allocate(size if dropout else 1, np.int32)
    _merge_long(merges, symbols, starts, lengths, places, keys, skipped, float(dropout), seeds)


@inline
def _get(places: Int32s, place: int, field: int) -> int:
    return i64(places[u(4 * place + field)])


@inline
def _rank(merges: Merges, places: Int32s, place: int) -> int:
    """The key, without a place, of the pair that starts at `place`. Notes its result."""
    after = _get(places, place, _AFTER)
    key, places[u(4 * place + _RESULT)] = find(
        merges, pair_of(_get(places, place, _SYMBOL), _get(places, after, _SYMBOL))
    )
    return key


@inline
def _lay_out(places: Int32s, word: Int32s) -> None:
    """Link a word's symbols from place 1 on, between two that never merge."""
    for place in range(len(word) + 2):
        places[4 * place + _SYMBOL] = word[u(place - 1)] if 0 < place <= len(word) else UNMERGEABLE
        places[4 * place + _BEFORE], places[4 * place + _AFTER] = place - 1, place + 1


@inline
def _join(places: Int32s, place: int) -> int:
    """Merge the pair at `place` and return the place that it absorbed."""
    absorbed = _get(places, place, _AFTER)
    after = _get(places, absorbed, _AFTER)
    places[u(4 * place + _SYMBOL)] = _get(places, place, _RESULT)
    places[u(4 * absorbed + _SYMBOL)] = ABSORBED
    places[u(4 * place + _AFTER)], places[u(4 * after + _BEFORE)] = after, place
    return absorbed


@inline
def _level_size(size: int, shift: int) -> int:
    return (size - 1 >> shift | 15) + 1


@inline
def _set_key(keys: Int32s, size: int, place: int, rank: int) -> None:
    """`keys` is a tournament tree, leaves first. A key's place bits say which of sixteen siblings it is."""
    level = shift = 0
    while True:
        node = place >> shift
        if keys[u(level + node)] & NO_PAIR == rank:
            return
        keys[u(level + node)] = rank | node & 15
        if size - 1 >> shift < 16:
            return
        rank = least_of_16(keys, level + (node & -16)) & NO_PAIR
        level += _level_size(size, shift)
        shift += 4


@inline
def _best_place(keys: Int32s, size: int) -> int:
    """The place of the best pair, or 0 if there is none."""
    level = shift = 0
    while size - 1 >> shift >= 16:
        level += _level_size(size, shift)
        shift += 4
    best = least_of_16(keys, level)
    if best >= NO_PAIR:
        return 0
    place: int = best & 15
    while shift:
        shift -= 4
        level -= _level_size(size, shift)
        place = place << 4 | least_of_16(keys, level + (place << 4)) & 15
    return place


@inline
def _draw(states: NDArray[np.uint64], index: int) -> float:
    states[index] += u(0x2D358DCCAA6C78A5)
    return float(fold_multiply(states[index], states[index] ^ u(0x4B33A62ED433D4A3)) >> u(11)) * 2.0**-53


@tight_loop
def _merge_long(
    merges: Merges,
    symbols: Int32s,
    starts: Int64s,
    lengths: Int64s,
    places: Int32s,
    keys: Int32s,
    skipped: Int32s,
    dropout: float,
    states: NDArray[np.uint64],
) -> None:
    for index in range(len(starts)):
        start, length = starts[index], lengths[index]
        size, passed = length + 2, 0
        keys[: size + size // 15 + 256] = NO_PAIR
        _lay_out(places, symbols[start : start + length])
        for place in range(1, length):
            _set_key(keys, size, place, _rank(merges, places, place))
        while True:
            place = _best_place(keys, size)
            if place == 0:
                break
            if dropout and _draw(states, index) < dropout:
                _set_key(keys, size, place, NO_PAIR)
                skipped[passed] = place
                passed += 1
                continue
            for earlier in skipped[:passed]:
                _set_key(keys, size, earlier, _rank(merges, places, earlier))
            passed = 0
            _set_key(keys, size, _join(places, place), NO_PAIR)
            for changed in (_get(places, place, _BEFORE), place):
                _set_key(keys, size, changed, _rank(merges, places, changed))
        for place in range(length):
            symbols[u(start + place)] = _get(places, place + 1, _SYMBOL)
