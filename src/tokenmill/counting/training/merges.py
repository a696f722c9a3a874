"""Learning BPE merges from weighted words, in time that grows with the total length of the words.

A token sits at the position of its first symbol, and each position holds the pair that starts there. Every pair lists
its positions, so a merge visits only what it changes. A merge can only create pairs that contain its new token, so a
pair's list is complete as soon as it is made, and the other token of the pair is enough to look it up.
"""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int64s
from tokenmill.arrays.lists import splits_of
from tokenmill.kernels.intrinsics import prefetch
from tokenmill.kernels.jit import inline, kernel, loop

# The most memory `learn_merges` touches per symbol of input. The limit on symbols keeps 32-bit indices valid.
BYTES_PER_SYMBOL = 64
MAX_SYMBOLS = 2**31 // 3

_POSITION = np.dtype([("pair", np.int32), ("previous", np.int32), ("weight", np.int64)], align=True)
_PAIR = np.dtype(
    [("count", np.int64), ("left", np.int32), ("right", np.int32), ("first", np.int32), ("size", np.int32)], align=True
)
# A token's length, a polynomial hash of its spelling, and what to multiply a hash by to make room for it.
_SPELLING = np.dtype([("size", np.int64), ("hash", np.uint64), ("shift", np.uint64)], align=True)
_RADIX = 0x9E3779B97F4A7C15
_NONE = -1
_AHEAD = 16  # positions fetched before they are needed


class Limits(NamedTuple):
    """What may not be merged, and what competes with the merges for room.

    No token gets longer than `longest`. Given the `spellings` of the alphabet, lengths count their characters, and no
    token is spelled as one of them. `rivals` are descending counts: each that is at least a pair's goes before it.
    """

    longest: int | None = None
    spellings: Sequence[str] = ()
    rivals: Int64s = np.zeros(0, np.int64)


class Learned(NamedTuple):
    merges: NDArray[np.int32]
    positions: NDArray[Any]
    bounds: Int64s

    def lengths(self) -> Int64s:
        """The tokens that each word is left with, which is one more than its pairs."""
        return np.diff(splits_of(self.positions["pair"] != _NONE)[self.bounds]) + 1


def learn_merges(
    symbols: NDArray[np.int32], bounds: Int64s, weights: Int64s, alphabet_size: int, limit: int, limits: Limits
) -> Learned:
    """Up to `limit` rows of (left, right). Row `i` makes `alphabet_size + i`.

    Word `w` is `symbols[bounds[w]:bounds[w + 1]]` and occurs `weights[w]` times. The most frequent pair is merged
    first; among equals, that with the lowest left token, then the lowest right token. Word order does not matter.
    """
    size = len(symbols)
    # Each merge at a position removes a symbol and makes at most two pairs. Pages that stay unused cost nothing.
    first_pairs = min(alphabet_size**2, size)
    positions, pairs = np.empty(size, _POSITION), np.empty(first_pairs + 2 * size, _PAIR)
    pair_count = _pair_up(symbols, bounds, weights, positions, pairs, (2 * first_pairs).bit_length() or 1)
    lists, changed = np.empty(3 * size, np.int32), np.arange(size, dtype=np.int32)
    limit = min(limit, size + len(limits.rivals))
    spellings = np.ones(alphabet_size + limit, _SPELLING)
    known = _spell(limits.spellings, spellings[: len(limits.spellings)])
    rules = (limits.longest or 2**62, np.sort(known), limits.rivals)
    merges = _merge(positions, pairs, lists, changed, pair_count, alphabet_size, limit, spellings, *rules)
    return Learned(merges, positions, bounds)


def _spell(tokens: Sequence[str], spellings: NDArray[Any]) -> NDArray[np.uint64]:
    """Fill in `spellings`, and return the hashes. A collision could only cost a merge, and never add a wrong one."""
    sizes = np.fromiter(map(len, tokens), np.int64, len(tokens))
    bounds, points = splits_of(sizes), np.frombuffer("".join(tokens).encode("utf-32-le"), np.uint32)
    powers = np.cumprod(np.array([1] + [_RADIX] * int(sizes.max(initial=0)), np.uint64))
    terms = (points + np.uint64(1)) * powers[np.repeat(bounds[1:], sizes) - 1 - np.arange(len(points))]
    hashes = np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])[bounds])
    spellings["size"], spellings["hash"], spellings["shift"] = sizes, hashes, powers[sizes]
    return hashes


@inline
def _start_pair(pairs: NDArray[Any], number: int, left: int, right: int) -> None:
    pair = pairs[number]
    pair["count"], pair["left"], pair["right"], pair["size"] = 0, left, right, 0


@inline
def _holds(ascending: NDArray[np.uint64], value: int) -> bool:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low < len(ascending) and bool(ascending[low] == value)


@kernel
def _pair_up(
    symbols: NDArray[np.int32],
    bounds: NDArray[np.int64],
    weights: NDArray[np.int64],
    positions: NDArray[Any],
    pairs: NDArray[Any],
    slot_bits: int,
) -> int:
    """Fill `positions`, number the distinct pairs of adjacent symbols, and return how many there are."""
    slots = np.full(1 << slot_bits, _NONE, np.int32)
    pair_count = 0
    for word in range(len(weights)):
        for at in range(bounds[word], bounds[word + 1]):
            position = positions[at]
            position["pair"], position["weight"] = _NONE, weights[word]
            position["previous"] = at - 1 if at > bounds[word] else _NONE
            if at + 1 == bounds[word + 1]:
                break
            left, right = symbols[at], symbols[at + 1]
            slot = ((left << 32 | right) * 0x2545F4914F6CDD1D >> (64 - slot_bits)) & (len(slots) - 1)
            while slots[slot] != _NONE and (pairs[slots[slot]]["left"] != left or pairs[slots[slot]]["right"] != right):
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] == _NONE:
                slots[slot] = pair_count
                _start_pair(pairs, pair_count, left, right)
                pair_count += 1
            position["pair"] = slots[slot]
    return pair_count


@loop
def _list_positions(
    changed: NDArray[np.int32], positions: NDArray[Any], pairs: NDArray[Any], lists: NDArray[np.int32], used: int
) -> int:
    """Count and list the new pairs, which start at the ascending positions `changed`. Returns the new `used`."""
    for index, at in enumerate(changed):
        prefetch(positions, changed[min(index + _AHEAD, len(changed) - 1)])
        if positions[at]["pair"] != _NONE:
            pair = pairs[positions[at]["pair"]]
            pair["count"] += positions[at]["weight"]
            pair["size"] -= 1  # negative until the pair has been given its room in `lists`
    for at in changed:
        if positions[at]["pair"] != _NONE:
            pair = pairs[positions[at]["pair"]]
            if pair["size"] < 0:
                pair["first"] = used
                used -= pair["size"]
                pair["size"] = 0
            lists[pair["first"] + pair["size"]] = at
            pair["size"] += 1
    return used


@kernel
def _merge(
    positions: NDArray[Any],
    pairs: NDArray[Any],
    lists: NDArray[np.int32],
    changed: NDArray[np.int32],
    pair_count: int,
    alphabet_size: int,
    limit: int,
    spellings: NDArray[Any],
    longest: int,
    known: NDArray[np.uint64],
    rivals: Int64s,
) -> NDArray[np.int32]:
    merges = np.empty((limit, 2), np.int32)
    lengths = np.ones(alphabet_size + limit, np.int32)
    # By token: its latest pair with a new token on its right, and on its left. Older than `first_new` means stale.
    before_new = np.full(alphabet_size + limit, _NONE, np.int32)
    after_new = np.full(alphabet_size + limit, _NONE, np.int32)
    used = _list_positions(changed, positions, pairs, lists, 0)
    # Counts only fall, so an entry may overstate its pair and is corrected when it reaches the top. Most pairs are
    # too rare ever to be merged, so only those that reach `floor` are queued, and it falls when they run out.
    queue = [(0, 0, 0)][:0]
    floor = 2**60
    first_new = made = ahead = 0

    while made < limit:
        for number in range(first_new, pair_count):
            pair = pairs[number]
            if pair["count"] >= floor:
                heapq.heappush(queue, (-pair["count"], pair["left"] << 32 | pair["right"], number))
        first_new = pair_count
        if not queue:
            if floor == 1:
                break
            floor, first_new = max(floor >> 3, 1), 0
            continue
        negative_count, tokens, best = heapq.heappop(queue)
        if pairs[best]["count"] != -negative_count:
            if pairs[best]["count"] >= floor:
                heapq.heappush(queue, (-pairs[best]["count"], tokens, best))
            continue

        left, right, token = pairs[best]["left"], pairs[best]["right"], alphabet_size + made
        first, second, joined = spellings[left], spellings[right], spellings[token]
        joined["size"], joined["shift"] = first["size"] + second["size"], first["shift"] * second["shift"]
        joined["hash"] = first["hash"] * second["shift"] + second["hash"]
        if joined["size"] > longest or _holds(known, joined["hash"]):
            continue
        while ahead < len(rivals) and rivals[ahead] >= pairs[best]["count"]:
            ahead += 1
        if made + ahead >= limit:
            break
        merges[made, 0], merges[made, 1] = left, right
        lengths[token] = lengths[left] + lengths[right]
        made += 1
        changes = 0
        end = pairs[best]["first"] + pairs[best]["size"]
        for entry in range(pairs[best]["first"], end):
            prefetch(positions, lists[min(entry + _AHEAD, end - 1)])
            at = lists[entry]
            here = positions[at]
            if here["pair"] != best:
                continue
            if here["previous"] != _NONE:
                earlier = positions[here["previous"]]
                neighbour = pairs[earlier["pair"]]["left"]
                if neighbour != token:  # else the previous step made that pair, and it is not counted yet
                    pairs[earlier["pair"]]["count"] -= here["weight"]
                    changed[changes] = here["previous"]
                    changes += 1
                if before_new[neighbour] < first_new:
                    before_new[neighbour] = pair_count
                    _start_pair(pairs, pair_count, neighbour, token)
                    pair_count += 1
                earlier["pair"] = before_new[neighbour]
            absorbed = positions[at + lengths[left]]
            here["pair"] = _NONE
            if absorbed["pair"] != _NONE:
                pairs[absorbed["pair"]]["count"] -= here["weight"]
                neighbour = pairs[absorbed["pair"]]["right"]
                if after_new[neighbour] < first_new:
                    after_new[neighbour] = pair_count
                    _start_pair(pairs, pair_count, token, neighbour)
                    pair_count += 1
                here["pair"], absorbed["pair"] = after_new[neighbour], _NONE
                positions[at + lengths[token]]["previous"] = at
                changed[changes] = at
                changes += 1
        pairs[best]["count"] = 0
        used = _list_positions(changed[:changes], positions, pairs, lists, used)
    return merges[:made]
