"""Which characters a byte-level model may start from whole, in place of their bytes. That saves most merges.

A character that its own bytes merge into is sure to be formed, unless a rule takes one of its parts for a neighbour
first. Forming it at once then changes nothing, if every rule that uses it ranks after the merges that it takes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int64s
from tokenmill.engine.crossings import by_first_bytes
from tokenmill.kernels.utf8 import Bytes

BEFORE, AFTER = 1, 2
ROW_SHIFT = 21


class WholeCharacters(NamedTuple):
    entries: NDArray[np.uint32]  # by a character's first bytes: its token, and above that its row of `rivals`
    rivals: Bytes  # [row, byte]: whether a neighbour with this byte `BEFORE` or `AFTER` it could take a part


def find_whole_characters(tokens: Mapping[bytes, int], rules: Int64s) -> WholeCharacters:
    """`rules` has a row of left, right and result for each rule, in order of rank. Row 0 of `rivals` forbids all."""
    size = max(int(rules.max(initial=0)), *tokens.values(), 0) + 1
    spellings = {id_: token for token, id_ in tokens.items()}
    is_part, first_use = np.zeros(size, np.bool_), np.full(size, len(rules))
    is_part[[id_ for token, id_ in tokens.items() if len(token) < 3 and not token.decode(errors="ignore")]] = True
    np.minimum.at(first_use, rules[:, :2].ravel(), np.arange(len(rules)).repeat(2))
    pairs: dict[tuple[int, int], tuple[int, int]] = {}
    # By side and part: for each byte of a neighbour, the first rank at which that could take the part.
    taken: dict[tuple[int, int], Int64s] = defaultdict(lambda: np.full(256, len(rules)))
    ranks = np.flatnonzero(is_part[rules[:, 0]] | is_part[rules[:, 1]])
    for rank, (left, right, result) in zip(ranks.tolist(), rules[ranks].tolist(), strict=True):
        pairs[left, right] = rank, result
        for key, neighbour, edge in (((BEFORE, right), left, -1), ((AFTER, left), right, 0)):
            if is_part[key[1]] and (spelled := spellings.get(neighbour)):
                taken[key][spelled[edge]] = min(taken[key][spelled[edge]], rank)
    entries, rows = np.zeros(0x10000, np.uint32), {bytes([BEFORE | AFTER]) * 256: 0}
    for token, id_ in tokens.items():
        if 1 < len(token) < 4 and len(character := token.decode(errors="ignore")) == 1 and character.encode() == token:
            parts = [tokens.get(bytes([byte]), -1) for byte in token]
            exposed, last_rank = _merge_alone(parts, pairs)
            if parts == [id_] and first_use[id_] > last_rank:
                rivals = np.zeros(256, np.uint8)
                for key, rank in exposed:
                    if key in taken:
                        rivals[taken[key] <= rank] |= key[0]
                rivals[0x80:0xC0] &= BEFORE  # no neighbour starts with these, and fewer rows differ
                row = rows.setdefault(rivals.tobytes(), len(rows))
                entries[ord(character)] = row << ROW_SHIFT | id_ if row < 1 << 32 - ROW_SHIFT else 0
    return WholeCharacters(by_first_bytes(entries, 0), np.frombuffer(b"".join(rows), np.uint8).copy())


def _merge_alone(
    parts: list[int], pairs: Mapping[tuple[int, int], tuple[int, int]]
) -> tuple[Sequence[tuple[tuple[int, int], int]], int]:
    """Merge in place. Returns the outer parts before each merge, each with its rank, and the highest rank."""
    exposed = []
    while found := [(pairs[pair][0], at) for at, pair in enumerate(pairwise(parts)) if pair in pairs]:
        rank, at = min(found)
        exposed += [((BEFORE, parts[0]), rank), ((AFTER, parts[-1]), rank)]
        parts[at : at + 2] = [pairs[parts[at], parts[at + 1]][1]]
    return exposed, max((rank for _, rank in exposed), default=0)
