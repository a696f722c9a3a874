"""Byte-pair merging: join the adjacent pair of best rank, the leftmost on a tie, until no pair has a rule."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenmill.engine.batch import allocate
from tokenmill.engine.intrinsics import choose, fold_multiply, i64, least_of_16, prefetch, u
from tokenmill.engine.jit import inline, tight_loop

Int32s, Int64s = NDArray[np.int32], NDArray[np.int64]

UNMERGEABLE = 2**21 - 1
"""A symbol that no rule may name. All others are smaller."""
ABSORBED = -1

_RANK_BITS = 22
_NO_RANK = 2**_RANK_BITS - 1
_PLACE_BITS = 8  # a key is a rank and then a place, so the least key is the best and leftmost pair
_NO_PAIR = _NO_RANK << _PLACE_BITS
_ROW_WIDTHS = (16, 32, 64, 128, 256)
_ROW_SPACE = 4096  # places of all rows being merged, which stay in the CPU's cache
_SYMBOL, _SLOT, _BEFORE, _AFTER = range(4)  # the fields of a place
_LOW_HALF = np.uint64(2**32 - 1)


class Merges(NamedTuple):
    """A cuckoo hash table: a pair is in one of two slots, so finding it takes no branch."""

    rules: Int64s  # left, right and rank in 21, 21 and 22 bits; -1 if empty
    results: Int32s


def build_merges(left: ArrayLike, right: ArrayLike, result: ArrayLike, rank: ArrayLike | None = None) -> Merges:
    """Rules rank in their order unless ranks are given. Of two rules for one pair the first counts."""
    left, right, result = (np.asarray(column, np.int64) for column in (left, right, result))
    rank = np.arange(len(left)) if rank is None else np.asarray(rank, np.int64)
    symbols = np.concatenate([left, right, result])
    if len(left) and (symbols.min() < 0 or symbols.max() >= UNMERGEABLE or rank.max() >= _NO_RANK):
        raise ValueError(f"merge rules need ids from 0 to {UNMERGEABLE - 1}, and fewer than {_NO_RANK} ranks")
    slots = len(left) * 9 // 4 + 16
    while True:
        merges = Merges(np.full(slots, -1, np.int64), np.zeros(slots, np.int32))
        if _fill(merges, (left << 21 | right) << _RANK_BITS | rank, result):
            return merges
        slots += slots // 8


def merge(
    merges: Merges, symbols: Int32s, splits: Int64s, dropout: float = 0.0, seeds: NDArray[np.uint64] | None = None
) -> None:
    """Merge each word `symbols[splits[i]:splits[i + 1]]` in place.

    A token stays at the position of its first symbol, and its other symbols become `ABSORBED`. With `dropout`, each
    step passes over each candidate with that probability, drawing from `seeds[i]`; passing over all ends the word.
    """
    lengths = np.diff(splits)
    longest = int(lengths.max(initial=0))
    alone = 2
    if not dropout:
        _merge_short(merges, symbols, splits, longest, *_scratch(_ROW_SPACE), np.empty(2 * _ROW_SPACE, np.int64))
        alone = _ROW_WIDTHS[-1] - 1
    if longest >= alone:
        words = np.flatnonzero(lengths >= alone)
        states = np.zeros(len(words), np.uint64) if seeds is None else seeds[words]
        skipped = allocate(longest if dropout else 1, np.int32)
        _merge_long(merges, symbols, splits, words, *_scratch(longest + 2), skipped, float(dropout), states)


def _scratch(places: int) -> tuple[Int32s, Int32s]:
    return allocate(4 * places, np.int32), allocate(places + places // 15 + 256, np.int32)


@inline
def _slots(merges: Merges, pair: int) -> tuple[int, int]:
    mixed, size = fold_multiply(pair + 1, 0x5851F42D4C957F2D) * u(0x2545F4914F6CDD1D), u(len(merges.rules))
    return i64((mixed >> u(32)) * size >> u(32)), i64((mixed & _LOW_HALF) * size >> u(32))


@inline
def _pair_of(rule: int) -> int:
    return i64(u(rule) >> u(_RANK_BITS))


@tight_loop
def _fill(merges: Merges, rules: Int64s, results: Int64s) -> bool:
    for index in range(len(rules)):
        rule, result = rules[index], results[index]
        slot, other = _slots(merges, _pair_of(rule))
        if _pair_of(merges.rules[slot]) == _pair_of(rule) or _pair_of(merges.rules[other]) == _pair_of(rule):
            continue
        for _ in range(500):
            rule, merges.rules[slot] = merges.rules[slot], rule
            result, merges.results[slot] = merges.results[slot], result
            if rule == -1:
                break
            first, second = _slots(merges, _pair_of(rule))
            slot = first + second - slot
        if rule != -1:
            return False
    return True


@inline
def _get(places: Int32s, place: int, field: int) -> int:
    return i64(places[u(4 * place + field)])


@inline
def _pair_at(places: Int32s, place: int) -> int:
    return _get(places, place, _SYMBOL) << 21 | _get(places, _get(places, place, _AFTER), _SYMBOL)


@inline
def _rank(merges: Merges, places: Int32s, place: int) -> int:
    """The rank of the pair that starts at `place`, shifted as in a key. Notes where its result is."""
    pair = _pair_at(places, place)
    first, second = _slots(merges, pair)
    slot = choose(_pair_of(merges.rules[u(first)]) == pair, first, second)
    places[u(4 * place + _SLOT)] = slot
    rule = merges.rules[u(slot)]
    return i64(choose(_pair_of(rule) == pair, rule & _NO_RANK, _NO_RANK)) << _PLACE_BITS


@inline
def _lay_out(places: Int32s, first: int, symbols: Int32s, start: int, length: int) -> None:
    """Link a word's symbols from place `first + 1` on, between two that never merge."""
    for place in range(first, first + length + 2):
        places[u(4 * place + _BEFORE)], places[u(4 * place + _AFTER)] = place - 1, place + 1
    for index in range(length):
        places[u(4 * (first + 1 + index) + _SYMBOL)] = symbols[u(start + index)]
    places[u(4 * first + _SYMBOL)] = places[u(4 * (first + length + 1) + _SYMBOL)] = UNMERGEABLE


@inline
def _copy_back(places: Int32s, first: int, symbols: Int32s, start: int, length: int) -> None:
    for index in range(length):
        symbols[u(start + index)] = _get(places, first + 1 + index, _SYMBOL)


@inline
def _join(merges: Merges, places: Int32s, place: int) -> int:
    """Merge the pair at `place` and return the place that it absorbed."""
    absorbed = _get(places, place, _AFTER)
    after = _get(places, absorbed, _AFTER)
    places[u(4 * place + _SYMBOL)] = merges.results[u(_get(places, place, _SLOT))]
    places[u(4 * absorbed + _SYMBOL)] = ABSORBED
    places[u(4 * place + _AFTER)], places[u(4 * after + _BEFORE)] = after, place
    return absorbed


@tight_loop
def _merge_short(
    merges: Merges, symbols: Int32s, splits: Int64s, longest: int, places: Int32s, keys: Int32s, lists: Int64s
) -> None:
    """Words of like length get a row of places each, and merge in step.

    One word's merges wait on each other and on memory; those of different words overlap in the CPU.
    """
    members, rows, stale = lists[: _ROW_SPACE // 2], lists[_ROW_SPACE // 2 : _ROW_SPACE], lists[_ROW_SPACE:]
    shortest = 2
    for width in _ROW_WIDTHS:
        word = 0
        while word < len(splits) - 1 and shortest <= longest:
            count = 0
            while word < len(splits) - 1 and count * width < _ROW_SPACE:
                members[u(count)] = word
                count += u(splits[u(word + 1)] - splits[u(word)] - shortest) <= u(width - 2 - shortest)
                word += 1
            keys[: count * width] = _NO_PAIR
            pairs = 0
            for row in range(count):
                start, first = splits[u(members[row])], row * width
                length = splits[u(members[row] + 1)] - start
                _lay_out(places, first, symbols, start, length)
                for index in range(length - 1):
                    stale[u(pairs + index)] = first + 1 + index
                rows[row], pairs = first, pairs + length - 1
            _merge_rows(merges, places, keys, width, rows[:count], stale, pairs)
            for row in range(count):
                start = splits[u(members[row])]
                _copy_back(places, row * width, symbols, start, splits[u(members[row] + 1)] - start)
        shortest = width - 1


@inline
def _merge_rows(
    merges: Merges, places: Int32s, keys: Int32s, width: int, rows: Int64s, stale: Int64s, pairs: int
) -> None:
    """`stale[:pairs]` lists the places to rank. `rows` holds a place in each row that is still merging."""
    active = len(rows)
    while active:
        for index in range(pairs):
            place = stale[u(index)]
            keys[u(place)] = _rank(merges, places, place) | place & width - 1
        still = 0
        for index in range(active):
            first = rows[u(index)] & -width
            best = least_of_16(keys, first)
            for further in range(first + 16, first + width, 16):
                best = min(best, least_of_16(keys, further))
            place = rows[u(still)] = first + (best & width - 1)
            prefetch(merges.results, _get(places, place, _SLOT))
            still += best < _NO_PAIR
        active, pairs = still, 2 * still
        for index in range(active):
            place = rows[u(index)]
            keys[u(_join(merges, places, place))] = _NO_PAIR
            stale[u(2 * index)], stale[u(2 * index + 1)] = _get(places, place, _BEFORE), place


@inline
def _level_size(size: int, shift: int) -> int:
    return (size - 1 >> shift | 15) + 1


@inline
def _set_key(keys: Int32s, size: int, place: int, rank: int) -> None:
    """`keys` is a tournament tree, leaves first. A key's place bits say which of sixteen siblings it is."""
    level = shift = 0
    while True:
        node = place >> shift
        if keys[u(level + node)] & _NO_PAIR == rank:
            return
        keys[u(level + node)] = rank | node & 15
        if size - 1 >> shift < 16:
            return
        rank = least_of_16(keys, level + (node & -16)) & _NO_PAIR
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
    if best >= _NO_PAIR:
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
    splits: Int64s,
    words: Int64s,
    places: Int32s,
    keys: Int32s,
    skipped: Int32s,
    dropout: float,
    states: NDArray[np.uint64],
) -> None:
    """One word at a time, in O(n log n)."""
    for index, word in enumerate(words):
        start, length = splits[word], splits[word + 1] - splits[word]
        size, passed = length + 2, 0
        keys[: size + size // 15 + 256] = _NO_PAIR
        _lay_out(places, 0, symbols, start, length)
        for place in range(1, length):
            _set_key(keys, size, place, _rank(merges, places, place))
        while True:
            place = _best_place(keys, size)
            if place == 0:
                break
            if dropout and _draw(states, index) < dropout:
                _set_key(keys, size, place, _NO_PAIR)
                skipped[passed] = place
                passed += 1
                continue
            for earlier in skipped[:passed]:
                _set_key(keys, size, earlier, _rank(merges, places, earlier))
            passed = 0
            _set_key(keys, size, _join(merges, places, place), _NO_PAIR)
            for changed in (_get(places, place, _BEFORE), place):
                _set_key(keys, size, changed, _rank(merges, places, changed))
        _copy_back(places, 0, symbols, start, length)
