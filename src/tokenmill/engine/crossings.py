"""Which neighbouring characters outside ASCII some token could join.

Chinese has no spaces, so its clauses seldom repeat. Cut wherever no token can cross, they fall into pieces that do.
The table has a bit for the low six bits of each of the two bytes before a boundary and the two after it.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Scalar
from tokenmill.kernels.intrinsics import i64, low_sixes, u
from tokenmill.kernels.jit import inline
from tokenmill.kernels.utf8 import Bytes

NO_CROSSINGS: Bytes = np.empty(0, np.uint8)
"""In place of a table: never cut this way."""


def build_crossings(
    tokens: Iterable[bytes], no_cut_after: Iterable[str] = (), no_cut_before: Iterable[str] = ()
) -> Bytes:
    """A token may start or end inside a character. No cut is made on the given sides of the given characters."""
    crossed, anything = np.zeros((64, 64, 64, 64), np.bool_), slice(None)
    wide = [token for token in tokens if not token.isascii()]
    data, ends = np.frombuffer(b"".join(wide), np.uint8), np.cumsum([0, *map(len, wide)])
    is_edge = np.zeros(len(data) + 2, np.bool_)
    is_edge[ends] = True
    places = 1 + np.flatnonzero((data[:-1] >= 0x80) & (data[1:] >= 0xC0) & ~is_edge[1 : max(len(data), 1)])
    first, before, after, last = (data.take(places + step, mode="clip") & 63 for step in range(-2, 2))
    opens, closes = is_edge[places - 1], is_edge[places + 1]
    crossed[first, before, after, last] = True
    for at in np.flatnonzero(opens | closes):  # the token has only a part of a character
        crossed[anything if opens[at] else first[at], before[at], after[at], anything if closes[at] else last[at]] = (
            True
        )
    for high, low in {character.encode()[-2:] for character in no_cut_after if not character.isascii()}:
        crossed[high & 63, low & 63] = True
    for high, low in {character.encode()[:2] for character in no_cut_before if not character.isascii()}:
        crossed[:, :, high & 63, low & 63] = True
    return np.packbits(crossed, bitorder="little")


def by_first_bytes(by_code_point: NDArray[Scalar], longest: int) -> NDArray[Scalar]:
    """A table for `first_bytes`, which needs no decoding. Characters of four bytes all get `longest`."""
    table = np.full(1 << 18, longest, by_code_point.dtype)
    table[: 1 << 17], table[1 << 17 : 3 << 16] = by_code_point[:0x800].repeat(64), by_code_point[:0x10000]
    return table


@inline
def sixes_at(data: Bytes, at: int) -> int:
    """The low six bits of the two bytes before a character outside ASCII and of four from its start. Reads six."""
    sixes: int = low_sixes(data, at - 2)
    return sixes


@inline
def first_bytes(sixes: int) -> int:
    return u(sixes >> 6 & 0x3FFFF)


@inline
def is_crossed(crossings: Bytes, sixes: int) -> int:
    """1 or 0, at a boundary between two characters outside ASCII."""
    return i64(crossings[u(sixes >> 15)]) >> (sixes >> 12 & 7) & 1
