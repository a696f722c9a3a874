"""Byte-pair merging: join the adjacent pair of best rank, the leftmost on a tie, until no pair has a rule.

One word's merges wait on each other and on memory. So short words merge in step, one merge of each in a round, and the
CPU overlaps them. A round is several small loops without branches, in which loads come before the stores whose places
depend on them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Int64s, allocate
from tokenmill.engine.models.merge_long import merge_long
from tokenmill.engine.models.merges import ABSORBED, NO_PAIR, UNMERGEABLE, Merges, find, pair_of, slots_of
from tokenmill.kernels.intrinsics import choose, highest_bit, i64, least_of_16_or, lowest_bit, prefetch, u
from tokenmill.kernels.jit import inline, tight_loop

_LONGEST_SHORT = 63
_CACHED_RULES = 1 << 17  # a larger table is fetched ahead
_GROUP = 128  # words that merge in step
# By the number of pairs: each pair's place, and past them bits that make a key worse than any pair's.
_PLACES = np.array(
    [[place if place < pairs else NO_PAIR for place in range(64)] for pairs in range(64)], np.int32
).ravel()
_START, _PAIRS, _ALIVE, _PLACE, _BEFORE, _GONE, _RESULT, _LEFT, _RIGHT, _FIELDS = range(10)  # of a word in a group


class _Pairs(NamedTuple):
    """For each symbol, the pair that it starts."""

    keys: Int32s
    slots: Int32s


def merge(
    merges: Merges, symbols: Int32s, splits: Int64s, dropout: float = 0.0, seeds: NDArray[np.uint64] | None = None
) -> None:
    """Merge each word `symbols[splits[i]:splits[i + 1]]` in place.

    A token stays at the position of its first symbol, and its other symbols become `ABSORBED`. With `dropout`, each
    step passes over each candidate with that probability, drawing from `seeds[i]`; passing over all ends the word.
    """
    longest = 1 if dropout else _LONGEST_SHORT
    if not dropout:
        pairs = _Pairs(allocate(splits[-1] + 64, np.int32), allocate(splits[-1] + 64, np.int32))
        words, group = allocate(len(splits), np.int64), allocate(_GROUP * _FIELDS, np.int64)
        if not _merge_all_short(merges, symbols, splits, words, pairs, group):
            return
    lengths = np.diff(splits)
    if len(words := np.flatnonzero(lengths > longest)):
        states = np.zeros(len(words), np.uint64) if seeds is None else seeds[words]
        merge_long(merges, symbols, splits[words], lengths[words], dropout, states)


@tight_loop
def _merge_all_short(
    merges: Merges, symbols: Int32s, splits: Int64s, words: Int64s, pairs: _Pairs, group: Int64s
) -> bool:
    """Returns whether any word was too long."""
    pairs.keys[-64:] = NO_PAIR  # read with the last words
    _rank_all(merges, symbols[: splits[-1]], pairs)
    any_long = False
    for width, shortest, longest in ((16, 2, 17), (64, 18, _LONGEST_SHORT)):
        count = 0
        for word in range(len(splits) - 1):
            length = splits[word + 1] - splits[word]
            words[u(count)] = word
            count += (length >= shortest) & (length <= longest)
            any_long |= length > _LONGEST_SHORT
        _merge_short(merges, symbols, splits, words[:count], width, pairs, group)
    return any_long


@inline
def _rank_all(merges: Merges, symbols: Int32s, pairs: _Pairs) -> None:
    last, right = len(merges.common) - 1, 0
    for at in range(len(symbols) - 1, -1, -1):
        left = i64(merges.common[u(min(symbols[u(at)], last))])
        if left and right:
            common = u(2 * (left << 8 | right))
            key, slot = i64(merges.common_pairs[common]), i64(merges.common_pairs[common + u(1)])
        else:
            key, slot = find(merges, pair_of(symbols[u(at)], symbols[u(min(at + 1, len(symbols) - 1))]))
        pairs.keys[u(at)], pairs.slots[u(at)], right = key, slot, left


@inline
def _merge_short(
    merges: Merges, symbols: Int32s, splits: Int64s, words: Int64s, width: int, pairs: _Pairs, group: Int64s
) -> None:
    """Words have at most `width` pairs. One that is finished makes room for the next."""
    active = taken = 0
    while active or taken < len(words):
        while active < _GROUP and taken < len(words):
            word, at = u(words[taken]), active * _FIELDS
            length = splits[word + u(1)] - splits[word]
            group[u(at + _START)], group[u(at + _PAIRS)], group[u(at + _ALIVE)] = (
                splits[word],
                length - 1,
                (1 << length) - 1,
            )
            active, taken = active + 1, taken + 1
        _choose_pairs(merges, pairs, width, group, active)
        active = _drop_finished(group, active)
        _find_neighbours(merges, symbols, pairs, group, active)
        for at in range(0, active * _FIELDS, _FIELDS):
            for side in (_LEFT, _RIGHT):
                key, slot = find(merges, group[u(at + side)])
                group[u(at + side)] = key << 32 | slot
        _join(symbols, pairs, group, active)


@inline
def _choose_pairs(merges: Merges, pairs: _Pairs, width: int, group: Int64s, active: int) -> None:
    for at in range(0, active * _FIELDS, _FIELDS):
        start, row = group[u(at + _START)], 64 * group[u(at + _PAIRS)]
        best = least_of_16_or(pairs.keys, start, _PLACES, row)
        for further in range(16, width, 16):
            best = min(best, least_of_16_or(pairs.keys, start + further, _PLACES, row + further))
        group[u(at + _PLACE)] = choose(best < NO_PAIR, best & 63, -1)
        prefetch(merges.results, pairs.slots[u(start + (best & 63))])


@inline
def _drop_finished(group: Int64s, active: int) -> int:
    kept = 0
    for at in range(0, active * _FIELDS, _FIELDS):
        place = group[u(at + _PLACE)]
        group[u(kept + _START)], group[u(kept + _PAIRS)], group[u(kept + _ALIVE)], group[u(kept + _PLACE)] = (
            group[u(at + _START)],
            group[u(at + _PAIRS)],
            group[u(at + _ALIVE)],
            place,
        )
        kept += choose(place >= 0, _FIELDS, 0)
    return kept // _FIELDS


@inline
def _find_neighbours(merges: Merges, symbols: Int32s, pairs: _Pairs, group: Int64s, active: int) -> None:
    """Work out each merge's result, and the two pairs that it will be in. `_ALIVE` has a bit for each token."""
    for at in range(0, active * _FIELDS, _FIELDS):
        start, alive, place = group[u(at + _START)], group[u(at + _ALIVE)], group[u(at + _PLACE)]
        earlier, later = alive & (1 << place) - 1, alive & -2 << place
        gone, later = start + lowest_bit(later), later & later - 1
        # With nothing before it, the pair's key is written where the absorbed symbol was, and is that of no pair.
        before = choose(earlier, start + highest_bit(earlier), gone)
        after = choose(later, start + lowest_bit(later), gone)
        result = i64(merges.results[u(pairs.slots[u(start + place)])])
        left = pair_of(choose(earlier, symbols[u(before)], UNMERGEABLE), result)
        right = pair_of(result, choose(later, symbols[u(after)], UNMERGEABLE))
        group[u(at + _ALIVE)], group[u(at + _PLACE)] = earlier | 1 << place | later, start + place
        group[u(at + _BEFORE)], group[u(at + _GONE)], group[u(at + _RESULT)] = before, gone, result
        group[u(at + _LEFT)], group[u(at + _RIGHT)] = left, right
        if len(merges.rules) > _CACHED_RULES:
            for slot in slots_of(merges, left) + slots_of(merges, right):
                prefetch(merges.rules, slot)


@inline
def _join(symbols: Int32s, pairs: _Pairs, group: Int64s, active: int) -> None:
    for at in range(0, active * _FIELDS, _FIELDS):
        place, before, gone = u(group[u(at + _PLACE)]), u(group[u(at + _BEFORE)]), u(group[u(at + _GONE)])
        result, left, right = group[u(at + _RESULT)], group[u(at + _LEFT)], group[u(at + _RIGHT)]
        symbols[place], symbols[gone], pairs.keys[gone] = result, ABSORBED, NO_PAIR
        pairs.keys[before], pairs.slots[before] = left >> 32, left
        pairs.keys[place], pairs.slots[place] = right >> 32, right
