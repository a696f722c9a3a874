"""Work on tokens' offsets: counting characters, trimming spaces off, and turning characters into bytes."""

from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int32s, Texts, Tokens, allocate
from tokenmill.engine.characters import CharacterSet
from tokenmill.kernels.intrinsics import bytes_between, count_bits, i64, u
from tokenmill.kernels.jit import inline, loop, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, starts_character

BY_TEXT = -1
"""In place of a token's counts of spaces: count the white space in the text that it covers."""


class Trimming(NamedTuple):
    """Moves a token's start and end past its spaces, as RoBERTa's post-processor does."""

    spaces: Int32s  # by id: 65,536 times its leading spaces plus its trailing ones, or BY_TEXT
    spares_first: bool  # whether a text's first token keeps a single leading space
    white: CharacterSet
    real: CharacterSet  # a token's leading spaces count only if it starts on one of these; empty if they always do
    spacing: CharacterSet  # or, if it is nothing but spaces, on one of these

    def apply(self, texts: Texts, tokens: Tokens) -> None:
        """In place. The offsets must count characters."""
        longest = int(np.diff(tokens.splits).max(initial=0))
        _trim(self, texts, tokens, allocate(longest, np.int32), allocate(longest, np.int32))


def count_in_bytes(texts: Texts, tokens: Tokens) -> None:
    """Turn offsets that count characters into ones that count bytes, in place."""
    _count_in_bytes(texts, tokens, allocate(int(np.diff(texts.bounds).max(initial=0)) + 1, np.int32))


@inline
def count_characters(data: Bytes, at: int, end: int) -> int:
    count = end - at
    while at < end and at + 64 <= len(data):
        count -= count_bits(bytes_between(data, at, 0x80, 0xBF) << u(max(at + 64 - end, 0)))
        at += 64
    for position in range(at, end):
        count -= not starts_character(data[u(position)])
    return count


@inline
def has(members: CharacterSet, point: int) -> bool:
    """For a set whose array may stop after its last member."""
    return bool(point < len(members) and members[u(point)])


@inline
def _skip_characters(data: Bytes, at: int, end: int, count: int) -> int:
    while count > 0 and at < end:
        stop = min(at + count, end)
        at, count = stop, count - count_characters(data, at, stop)
    while at < end and not starts_character(data[u(at)]):
        at += 1
    return at


@inline
def _white_edges(white: CharacterSet, data: Bytes, at: int, end: int, characters: int) -> tuple[int, int]:
    leading = trailing = 0
    for index in range(characters):
        if at < end:
            point, at = decode(data, at, end)
            trailing = trailing + 1 if has(white, point) else 0
            leading += trailing > index
    return leading, trailing


@loop
def _move_in(starts: Int32s, ends: Int32s, leading: Int32s, trailing: Int32s) -> None:
    """A loop of its own, so that it is vectorised."""
    for token in range(len(starts)):
        start, end = min(np.int32(starts[token] + leading[token]), ends[token]), np.int32(ends[token] - trailing[token])
        starts[token], ends[token] = start, ends[token] if end < 0 else max(end, start)


@tight_loop
def _trim(self: Trimming, texts: Texts, tokens: Tokens, leading: Int32s, trailing: Int32s) -> None:
    checks = len(self.real) > 0
    for row in range(len(texts.bounds) - 1):
        first, last = tokens.splits[row], tokens.splits[row + 1]
        ids, starts, ends, every = tokens.ids[first:last], tokens.starts[first:last], tokens.ends[first:last], 0
        for token in range(len(ids)):
            spaces = i64(self.spaces[u(ids[token])])
            leading[token], trailing[token], every = spaces >> 16, spaces & 0xFFFF, every | spaces
        at, offset, stop = texts.bounds[row], 0, texts.bounds[row + 1]
        for token in range(len(ids)):
            start = i64(starts[token])
            opens = token == 0 or start == 0
            if not (opens or checks or every < 0):
                break
            if leading[token] == BY_TEXT or (checks and leading[token]):
                at, offset = _skip_characters(texts.data, at, stop, start - offset), max(start, offset)
                if leading[token] == BY_TEXT:
                    leading[token], trailing[token] = _white_edges(
                        self.white, texts.data, at, stop, ends[token] - start
                    )
                elif at < stop:
                    point, blank = decode(texts.data, at, stop)[0], leading[token] == trailing[token]
                    leading[token] *= has(self.real, point) or (blank and has(self.spacing, point))
            if self.spares_first and opens and leading[token] == 1:
                leading[token] = 0
        _move_in(starts, ends, leading, trailing)


@tight_loop
def _count_in_bytes(texts: Texts, tokens: Tokens, positions: Int32s) -> None:
    for row in range(len(texts.bounds) - 1):
        start, end, characters = texts.bounds[row], texts.bounds[row + 1], 0
        if count_characters(texts.data, start, end) == end - start:
            continue
        for at in range(start, end):
            positions[u(characters)] = at - start
            characters += starts_character(texts.data[u(at)])
        positions[u(characters)] = end - start
        for token in range(tokens.splits[row], tokens.splits[row + 1]):
            tokens.starts[u(token)] = positions[u(min(i64(tokens.starts[u(token)]), characters))]
            tokens.ends[u(token)] = positions[u(min(i64(tokens.ends[u(token)]), characters))]
