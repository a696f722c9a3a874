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
from tokenmill.engine.models.merges import ABSORBED, NO_PAIR, UNMERGEABLE, Merges, find, pair_of, read_rule, slot_of
from tokenmill.kernels.intrinsics import choose, copy16, highest_bit, least_of_16_or, lowest_bit, prefetch, u
from tokenmill.kernels.jit import inline, tight_loop

_LONGEST_SHORT = 63
_GROUP = 128  # words that merge in step
# By the number of pairs: each pair's place, and past them bits that make a key worse than any pair's.
_PLACES = np.array(
    [[place if place < pairs else NO_PAIR for place in range(64)] for pairs in range(64)], np.int32
).ravel()
# The fields of a word in a group. The first has its start, its number of pairs and its best pair's place.
_WORD, _ALIVE, _BEFORE, _GONE, _LEFT, _RIGHT, _LEFT_SLOT, _RIGHT_SLOT, _FIELDS = range(9)
_START_SHIFT, _ROW, _PLACE, _FINISHED = 16, 63 << 6, 63, 1 << 15


class _Pairs(NamedTuple):
    """For each symbol, the pair that it starts."""

    keys: Int32s
    results: Int32s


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
    pairs.keys[-65:] = NO_PAIR  # read with the last words
    for at in range(splits[-1] - 1):
        pairs.keys[at], pairs.results[at] = find(merges, pair_of(symbols[at], symbols[at + 1]))
    any_long = False
    for width, shortest, longest in ((16, 2, 17), (32, 18, 33), (64, 34, _LONGEST_SHORT)):
        count = 0
        for word in range(len(splits) - 1):
            length = splits[word + 1] - splits[word]
            words[u(count)] = word
            count += (length >= shortest) & (length <= longest)
            any_long |= length > _LONGEST_SHORT
        _merge_short(merges, symbols, splits, words[:count], width, pairs, group)
    return any_long


@inline
def _merge_short(
    merges: Merges, symbols: Int32s, splits: Int64s, words: Int64s, width: int, pairs: _Pairs, group: Int64s
) -> None:
    """Words have at most `width` pairs. One that is finished makes room for the next."""
    size = taken = 0
    while size or taken < len(words):
        while size < len(group) and taken < len(words):
            start = splits[u(words[u(taken)])]
            length = splits[u(words[u(taken)] + 1)] - start
            group[u(size + _WORD)], group[u(size + _ALIVE)] = start << _START_SHIFT | length - 1 << 6, (1 << length) - 1
            size, taken = size + _FIELDS, taken + 1
        _choose_pairs(pairs, width, group, size)
        size = _drop_finished(group, size)
        _find_neighbours(symbols, pairs, group, size)
        for at in range(0, size, _FIELDS):
            left, right = slot_of(merges, group[u(at + _LEFT)]), slot_of(merges, group[u(at + _RIGHT)])
            group[u(at + _LEFT_SLOT)], group[u(at + _RIGHT_SLOT)] = left, right
            prefetch(merges.rules, left)
            prefetch(merges.rules, right)
        _join(merges, symbols, pairs, group, size)


@inline
def _choose_pairs(pairs: _Pairs, width: int, group: Int64s, size: int) -> None:
    for at in range(0, size, _FIELDS):
        word = group[u(at + _WORD)]
        start, row = word >> _START_SHIFT, word & _ROW
        best = least_of_16_or(pairs.keys, start, _PLACES, row)
        for further in range(16, width, 16):
            best = min(best, least_of_16_or(pairs.keys, start + further, _PLACES, row + further))
        group[u(at + _WORD)] = word & ~_PLACE | choose(best < NO_PAIR, best & _PLACE, _FINISHED)


@inline
def _drop_finished(group: Int64s, size: int) -> int:
    kept = 0
    for at in range(0, size, _FIELDS):
        word = group[u(at + _WORD)]
        copy16(group, kept, group, at)
        kept += choose(word & _FINISHED, 0, _FIELDS)
    return kept


@inline
def _find_neighbours(symbols: Int32s, pairs: _Pairs, group: Int64s, size: int) -> None:
    """Work out the two pairs that each merge's result will be in. `_ALIVE` has a bit for each token."""
    for at in range(0, size, _FIELDS):
        word, alive = group[u(at + _WORD)], group[u(at + _ALIVE)]
        start, place = word >> _START_SHIFT, word & _PLACE
        earlier, later = alive & (1 << place) - 1, alive & -2 << place
        gone, alive, later = start + lowest_bit(later), alive ^ later & -later, later & later - 1
        # With nothing before it, the pair's key is written where the absorbed symbol was, and is that of no pair.
        before = choose(earlier, start + highest_bit(earlier), gone)
        after = choose(later, start + lowest_bit(later), gone)
        result = pairs.results[u(start + place)]
        group[u(at + _ALIVE)], group[u(at + _BEFORE)], group[u(at + _GONE)] = alive, before, gone
        group[u(at + _LEFT)] = pair_of(choose(earlier, symbols[u(before)], UNMERGEABLE), result)
        group[u(at + _RIGHT)] = pair_of(result, choose(later, symbols[u(after)], UNMERGEABLE))


@inline
def _join(merges: Merges, symbols: Int32s, pairs: _Pairs, group: Int64s, size: int) -> None:
    for at in range(0, size, _FIELDS):
        word, before, gone = group[u(at + _WORD)], u(group[u(at + _BEFORE)]), u(group[u(at + _GONE)])
        place, right = u((word >> _START_SHIFT) + (word & _PLACE)), group[u(at + _RIGHT)]
        left_key, left_result = read_rule(merges, group[u(at + _LEFT)], group[u(at + _LEFT_SLOT)])
        right_key, right_result = read_rule(merges, right, group[u(at + _RIGHT_SLOT)])
        symbols[place], symbols[gone], pairs.keys[gone] = right >> 21, ABSORBED, NO_PAIR
        pairs.keys[before], pairs.results[before] = left_key, left_result
        pairs.keys[place], pairs.results[place] = right_key, right_result
