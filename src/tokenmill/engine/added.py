"""Added tokens, which are found in a text before anything else and divide it into sections."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int64s, Texts, allocate
from tokenmill.engine.characters import BLANK, NEWLINE, SPACE, Classes, pattern_classes
from tokenmill.engine.cut import ADDED, AFTER_ADDED, OPENS_TEXT, Sections
from tokenmill.engine.trie import ROOT, Trie, build_trie, longest_match
from tokenmill.kernels.intrinsics import bytes_between, lowest_bit, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, starts_character, step_back

# How a token is matched. One that is PASSED_OVER stays text, but hides any other that it overlaps.
TAKES_SPACE_BEFORE, TAKES_SPACE_AFTER, PASSED_OVER = 1, 2, 4


class AddedTokens(NamedTuple):
    """One round of matching, leftmost and then longest."""

    trie: Trie
    first_bytes: Bytes
    classes: Classes


def build_added(flags: Mapping[str, int]) -> AddedTokens:
    first_bytes = np.array(sorted({token.encode()[0] for token in flags}), np.uint8)
    return AddedTokens(build_trie(flags), first_bytes, pattern_classes())


def whole_texts(texts: Texts) -> Sections:
    return Sections(texts.bounds, np.full(texts.rows, OPENS_TEXT, np.uint8), np.zeros(texts.rows, np.int32))


def divide(added: AddedTokens, data: Bytes, sections: Sections, in_bytes: bool) -> tuple[Sections, Int64s]:
    """Finer sections, and for each given one (and the end) the number of its first."""
    firsts = np.empty(len(sections.bounds), np.int64)
    room = 2 * len(firsts) + 1024
    while True:
        finer = Sections(allocate(room + 1, np.int64), allocate(room, np.uint8), allocate(room, np.int32))
        if _divide(added, data, sections, in_bytes, finer, firsts):
            count = firsts[-1]
            return Sections(finer.bounds[: count + 1], finer.kinds[:count], finer.offsets[:count]), firsts
        room *= 8


@inline
def _next_candidate(added: AddedTokens, data: Bytes, at: int, end: int) -> int:
    while at < end and at + 64 <= len(data):
        found = u(0)
        for byte in added.first_bytes:
            found |= bytes_between(data, at, byte, byte)
        if found:
            return at + lowest_bit(found)
        at += 64
    return at


@inline
def _is_white(added: AddedTokens, data: Bytes, at: int, end: int) -> bool:
    found = added.classes[decode(data, at, end)[0]]
    return bool(found == SPACE or found == BLANK or found == NEWLINE)  # noqa: SIM109


@inline
def _open(finer: Sections, count: int, data: Bytes, at: int, kind: int, in_bytes: bool) -> int:
    """Start a section within a text."""
    offset = finer.offsets[count - 1]
    for position in range(finer.bounds[count - 1], at):
        offset += in_bytes | starts_character(data[u(position)])
    finer.bounds[count], finer.kinds[count], finer.offsets[count] = at, kind, offset
    return count + 1


@tight_loop
def _divide(
    added: AddedTokens, data: Bytes, sections: Sections, in_bytes: bool, finer: Sections, firsts: Int64s
) -> bool:
    count = 0
    for section in range(len(sections.kinds)):
        at, end, kind = sections.bounds[section], sections.bounds[section + 1], sections.kinds[section]
        firsts[section] = count
        finer.bounds[count], finer.kinds[count], finer.offsets[count] = at, kind, sections.offsets[section]
        count += 1
        while kind != ADDED:
            at = _next_candidate(added, data, at, end)
            if at >= end:
                break
            flags, stop = longest_match(added.trie, ROOT, data, at, end)
            if flags >= 0 and not flags & PASSED_OVER:
                if count + 2 + len(sections.kinds) - section > len(finer.kinds):
                    return False
                floor = finer.bounds[count - 1]
                while (
                    flags & TAKES_SPACE_BEFORE and at > floor and _is_white(added, data, step_back(data, at, floor), at)
                ):
                    at = step_back(data, at, floor)
                while flags & TAKES_SPACE_AFTER and stop < end and _is_white(added, data, stop, end):
                    stop = decode(data, stop, end)[1]
                count = _open(finer, count, data, at, ADDED, in_bytes)
                count = _open(finer, count, data, stop, AFTER_ADDED, in_bytes)
            at = max(stop, at + 1)
    firsts[-1], finer.bounds[count] = count, sections.bounds[-1]
    return True
