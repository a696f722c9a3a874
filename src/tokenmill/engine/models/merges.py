"""The table of a BPE model's merge rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenmill.arrays.batch import Int32s, Int64s
from tokenmill.kernels.intrinsics import choose, fold_multiply, i64, u
from tokenmill.kernels.jit import inline, tight_loop

UNMERGEABLE = 2**21 - 1
"""A symbol that no rule may name. All others are smaller."""
ABSORBED = -1
"""What is left of a symbol that merged into the one before it."""

_RANK_BITS = 22
_NO_RANK = 2**_RANK_BITS - 1
_PLACE_BITS = 8
NO_PAIR = _NO_RANK << _PLACE_BITS
"""A key is a rank and then eight bits for a place, so that the least key is the best and leftmost pair."""
_LOW_HALF = np.uint64(2**32 - 1)


class Merges(NamedTuple):
    """A cuckoo hash table: a pair is in one of two slots, so finding it takes no branch."""

    rules: Int64s  # left, right and rank in 21, 21 and 22 bits; -1 if empty
    results: Int32s
    common: NDArray[np.uint8]  # by symbol: its number from 1 among those that words mostly start from, else 0
    common_pairs: Int32s  # for two such numbers: the key without a place, and the slot


def build_merges(
    left: ArrayLike, right: ArrayLike, result: ArrayLike, rank: ArrayLike | None = None, common: Sequence[int] = ()
) -> Merges:
    """Rules rank in their order unless ranks are given. Of two rules for one pair the first counts.

    Pairs of the first 255 `common` symbols are found faster.
    """
    left, right, result = (np.asarray(column, np.int64) for column in (left, right, result))
    rank = np.arange(len(left)) if rank is None else np.asarray(rank, np.int64)
    symbols = np.concatenate([left, right, result])
    if len(left) and (symbols.min() < 0 or symbols.max() >= UNMERGEABLE or rank.max() >= _NO_RANK):
        raise ValueError(f"merge rules need ids from 0 to {UNMERGEABLE - 1}, and fewer than {_NO_RANK} ranks")
    slots = len(left) * 9 // 4 + 16
    numbers = np.zeros(symbols.max(initial=0) + 2, np.uint8)
    listed = [symbol for symbol in dict.fromkeys(common) if 0 <= symbol < len(numbers) - 1][:255]
    numbers[listed] = np.arange(1, len(listed) + 1)
    pairs = np.tile(np.array([NO_PAIR, 0], np.int32), (256, 256, 1))
    while True:
        merges = Merges(np.full(slots, -1, np.int64), np.zeros(slots, np.int32), numbers, pairs.reshape(-1))
        if _fill(merges, (left << 21 | right) << _RANK_BITS | rank, result):
            break
        slots += slots // 8
    used = np.flatnonzero(merges.rules != -1)
    rules = merges.rules[used].view(np.uint64)
    firsts, seconds = numbers[rules >> 21 + _RANK_BITS], numbers[rules >> _RANK_BITS & UNMERGEABLE]
    pairs[firsts, seconds] = np.column_stack([(rules & _NO_RANK).astype(np.int64) << _PLACE_BITS, used])
    return merges


@inline
def slots_of(merges: Merges, pair: int) -> tuple[int, int]:
    mixed, size = fold_multiply(pair ^ 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D), u(len(merges.rules))
    return i64((mixed >> u(32)) * size >> u(32)), i64((mixed & _LOW_HALF) * size >> u(32))


@inline
def _pair_in(rule: int) -> int:
    return i64(u(rule) >> u(_RANK_BITS))


@tight_loop
def _fill(merges: Merges, rules: Int64s, results: Int64s) -> bool:
    for index in range(len(rules)):
        rule, result = rules[index], results[index]
        slot, other = slots_of(merges, _pair_in(rule))
        if _pair_in(merges.rules[slot]) == _pair_in(rule) or _pair_in(merges.rules[other]) == _pair_in(rule):
            continue
        for _ in range(500):
            rule, merges.rules[slot] = merges.rules[slot], rule
            result, merges.results[slot] = merges.results[slot], result
            if rule == -1:
                break
            first, second = slots_of(merges, _pair_in(rule))
            slot = first + second - slot
        if rule != -1:
            return False
    return True


@inline
def pair_of(left: int, right: int) -> int:
    return i64(left) << 21 | i64(right)


@inline
def find(merges: Merges, pair: int) -> tuple[int, int]:
    """The pair's key without a place, and the slot of its result."""
    first, second = slots_of(merges, pair)
    slot = choose(_pair_in(merges.rules[u(first)]) == pair, first, second)
    rule = merges.rules[u(slot)]
    return choose(_pair_in(rule) == pair, rule & _NO_RANK, _NO_RANK) << _PLACE_BITS, slot
