"""The table of a BPE model's merge rules."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenmill.arrays.batch import Int64s
from tokenmill.arrays.lists import splits_of
from tokenmill.kernels.intrinsics import choose, i64, u
from tokenmill.kernels.jit import inline, tight_loop

UNMERGEABLE = 2**21 - 1
"""A symbol that no rule may name. All others are smaller."""
ABSORBED = -1
"""What is left of a symbol that merged into the one before it."""

_NO_RANK = 2**22 - 1
_PLACE_BITS = 8
NO_PAIR = _NO_RANK << _PLACE_BITS
"""A key is a rank and then eight bits for a place, so that the least key is the best and leftmost pair."""
_SPREAD, _SALT, _MIX = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x5851F42D4C957F2D), np.uint64(0xD6E8FEB86659FD93)


class Merges(NamedTuple):
    """A perfect hash table: a pair can be in only one slot, so finding it takes one cache line and no branch."""

    rules: Int64s  # for each slot a pair or -1, and then its key above its result in 32 bits each
    salts: NDArray[np.uint16]  # for each bucket of pairs, the number that sends them all to slots of their own
    shift: int  # from a pair's hash to its bucket


def build_merges(left: ArrayLike, right: ArrayLike, result: ArrayLike, rank: ArrayLike | None = None) -> Merges:
    """Rules rank in their order unless ranks are given. Of two rules for one pair the first counts."""
    left, right, result = (np.asarray(column, np.int64) for column in (left, right, result))
    rank = np.arange(len(left)) if rank is None else np.asarray(rank, np.int64)
    symbols = np.concatenate([left, right, result])
    if len(left) and (symbols.min() < 0 or symbols.max() >= UNMERGEABLE or rank.max() >= _NO_RANK):
        raise ValueError(f"merge rules need ids from 0 to {UNMERGEABLE - 1}, and fewer than {_NO_RANK} ranks")
    pairs, bits = left << 21 | right, (len(left) // 5 + 1).bit_length()
    hashes, kept = np.unique(pairs.astype(np.uint64) * _SPREAD, return_index=True)
    sizes = np.bincount((hashes >> np.uint64(64 - bits)).astype(np.int64), minlength=1 << bits)
    outcomes, slots = rank << 32 + _PLACE_BITS | result, len(left) * 6 // 5 + 16
    while True:
        merges = Merges(np.full(2 * slots, -1, np.int64), np.zeros(1 << bits, np.uint16), 64 - bits)
        if _fill(merges, pairs[kept], outcomes[kept], splits_of(sizes), np.argsort(-sizes, kind="stable")):
            return merges
        slots += slots // 4


@inline
def pair_of(left: int, right: int) -> int:
    return i64(left) << 21 | i64(right)


@inline
def slot_of(merges: Merges, pair: int) -> int:
    """Where in `rules` the pair would be."""
    spread = u(pair) * _SPREAD
    mixed = (spread ^ u(merges.salts[spread >> u(merges.shift)]) * _SALT) * _MIX
    return 2 * i64((mixed >> u(32)) * u(len(merges.rules) >> 1) >> u(32))


@inline
def read_rule(merges: Merges, pair: int, slot: int) -> tuple[int, int]:
    """The pair's key without a place, and in the low 32 bits its result."""
    outcome = merges.rules[u(slot + 1)]
    return choose(merges.rules[u(slot)] == pair, outcome >> 32, NO_PAIR), outcome


@inline
def find(merges: Merges, pair: int) -> tuple[int, int]:
    return read_rule(merges, pair, slot_of(merges, pair))


@tight_loop
def _fill(merges: Merges, pairs: Int64s, outcomes: Int64s, splits: Int64s, largest_first: Int64s) -> bool:
    for bucket in largest_first:
        placed = splits[bucket]
        while placed < splits[bucket + 1]:
            slot = slot_of(merges, pairs[placed])
            if merges.rules[slot] == -1:
                merges.rules[slot], merges.rules[slot + 1] = pairs[placed], outcomes[placed]
                placed += 1
                continue
            while placed > splits[bucket]:
                placed -= 1
                merges.rules[slot_of(merges, pairs[placed])] = -1
            if merges.salts[bucket] == 0xFFFF:
                return False
            merges.salts[bucket] += 1
    return True
