"""Step 1: cut texts into spans whose tokens do not depend on what is around them.

Leaving a cut out is always safe, since a span is tokenized in full on a cache miss. Making a wrong one is not.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Int64s, UInt32s
from tokenmill.engine.characters import Classes
from tokenmill.engine.crossings import NO_CROSSINGS, is_crossed
from tokenmill.kernels.bits import list_bits
from tokenmill.kernels.intrinsics import (
    bytes_between,
    choose,
    count_up32,
    i64,
    load8,
    lowest_bit,
    translate32,
    u,
    unpack4,
    windows32,
)
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode

# The kinds of section and span. A span has its section's kind if it is the first, and is otherwise INNER.
INNER, OPENS_TEXT, AFTER_ADDED, ADDED = range(4)
CLOSES_TEXT = 4
"""Added to the kind of a text's last span, for rules that ask for it. Those take no added tokens."""

END = 14
"""The class of what lies past a section's end. Those of characters are lower."""
UNSEEN = 15
"""The class of what lies before a section's start, or outside the bytes at hand."""
MAX_RULES = 8
_APART = 16  # added to a character's class if no token can cross from the one before

BLOCK_SPANS = 1 << 17
_BLOCK_BYTES = 1 << 20
_WINDOW = 2048  # bytes classified at a time


class Rule(NamedTuple):
    """Cut between a character with a class in `left` and one in `right`. None stands for anything."""

    left: Collection[int]
    right: Collection[int]
    before_left: Collection[int] | None = None
    after_right: Collection[int] | None = None


class CutRules(NamedTuple):
    classes: Classes
    fits: Bytes  # for both kinds of rule, each of a rule's four characters and each class: a bit for each rule it fits
    marks_last: bool
    crossings: Bytes


def build_rules(
    classes: Classes,
    rules: Iterable[Rule],
    marks_last: bool = False,
    crossings: Bytes = NO_CROSSINGS,
    apart: Mapping[int, int] | None = None,
    inner_rules: Iterable[Rule] = (),
) -> CutRules:
    """Takes up to `MAX_RULES` of each kind. `inner_rules` hold only where `crossings` says that no token can cross.

    So does a rule for a class on its right that is among the values of `apart`, each of which stands for its key.
    """
    fits, rules = np.zeros((2, 4, 16), np.uint8), list(rules)
    if apart:
        inner_rules = [rule._replace(right=[key for key in apart if apart[key] in rule.right]) for rule in rules]
    for kind, listed in enumerate((rules, inner_rules)):
        for number, rule in enumerate(listed):
            for place, members in enumerate((rule.before_left, rule.left, rule.right, rule.after_right)):
                fits[kind, place, slice(None) if members is None else list(members)] |= 1 << number
    return CutRules(classes, fits.ravel(), marks_last, crossings)


class Sections(NamedTuple):
    """Whole texts, or their parts between added tokens."""

    bounds: Int64s
    kinds: Bytes
    offsets: Int32s  # where each starts in its text


class Block(NamedTuple):
    """Consecutive spans. Their arrays are reused for the next block."""

    data: Bytes
    edges: UInt32s  # span `i` is `data[edges[i]:edges[i + 1]]`
    offsets: UInt32s  # where each starts in its text
    kinds: Bytes
    first_section: int
    section_ends: UInt32s  # for each section with a part here, how many spans have passed by its end


class _Window(NamedTuple):
    classes: Bytes  # by character, after two that are unseen
    positions: NDArray[np.uint16]  # by character, its first byte
    cuts: NDArray[np.uint64]  # a bit for each character


class Cutter:
    """The working memory for one thread's blocks."""

    def __init__(self, rules: CutRules, in_bytes: bool) -> None:
        self._rules, self._in_bytes = rules, in_bytes
        self._edges, self._offsets, self._section_ends = np.empty((3, BLOCK_SPANS + 80), np.uint32)
        self._kinds = np.full(BLOCK_SPANS + 8, INNER, np.uint8)
        self._window = _Window(
            np.full(_WINDOW + 256, UNSEEN, np.uint8), np.zeros(_WINDOW + 256, np.uint16), np.zeros(64, np.uint64)
        )

    def blocks(self, data: Bytes, sections: Sections) -> Iterator[Block]:
        section, at, offset = 0, int(sections.bounds[0]), 0
        while section < len(sections.kinds):
            room = Block(data[at:], self._edges, self._offsets, self._kinds, section, self._section_ends)
            spans, touched = _cut(self._rules, self._in_bytes, sections, at, offset, self._window, room)
            yield room._replace(
                edges=self._edges[: spans + 1], kinds=self._kinds[:spans], section_ends=self._section_ends[:touched]
            )
            self._kinds[: spans + 2] = INNER
            at, offset = at + int(self._edges[spans]), int(self._offsets[spans])
            section += touched - int(at < sections.bounds[section + touched])


@inline
def _classify(rules: CutRules, data: Bytes, start: int, end: int, window: _Window) -> int:
    """Classify the characters in about a window's bytes, and return how many there are."""
    at, stop, count = start, min(end, start + _WINDOW), 0
    while at < stop:
        if at + 64 <= len(data):
            translate32(window.classes, count + 2, data, at, rules.classes, 0)
            count_up32(window.positions, count, at - start)
            wide = bytes_between(data, at, 0x80, 0xFF) & u(0xFFFFFFFF)
            if wide == 0 and at + 32 <= stop:
                at, count = at + 32, count + 32
                continue
            plain = min(lowest_bit(wide), stop - at)
            at, count = at + plain, count + plain
        width_before = 0
        while at < stop:
            point, after = decode(data, at, end)
            found, width = i64(rules.classes[u(point)]), after - at
            if min(width, width_before) > 1 and len(rules.crossings):
                found |= _APART - _APART * is_crossed(rules.crossings, data, at)
            window.classes[u(count + 2)], window.positions[u(count)] = found, at - start
            at, count, width_before = after, count + 1, width
            if at + 64 <= len(data) and load8(data, at) & u(0x80808080) == 0:
                break
    window.classes[u(count + 2)], window.positions[u(count)] = END if at == end else UNSEEN, at - start
    return count


@inline
def _find_cuts(fits: Bytes, characters: int, window: _Window, cuts: UInt32s, count: int) -> int:
    """Append the numbers of the window's characters that start a span."""
    for first in range(0, characters, 64):
        bits = windows32(window.classes, first, fits, 0) | windows32(window.classes, first + 32, fits, 0) << u(32)
        apart = bytes_between(window.classes, first + 2, _APART, 255)
        if apart:
            inner = windows32(window.classes, first, fits, 64) | windows32(window.classes, first + 32, fits, 64) << u(
                32
            )
            bits |= apart & inner
        window.cuts[first >> 6] = bits & ~u(0) >> u(max(first + 64 - characters, 0))
    for first in range(0, characters, 64):
        count = list_bits(window.cuts[first >> 6], first, cuts, count)
    return count


@tight_loop
def _cut(
    rules: CutRules, in_bytes: bool, sections: Sections, origin: int, offset: int, window: _Window, block: Block
) -> tuple[int, int]:
    """Fill the block from byte `origin` on, which is at `offset` in its text. Returns its spans and sections."""
    count = touched = at = 0
    for section in range(block.first_section, min(len(sections.kinds), block.first_section + BLOCK_SPANS)):
        end = sections.bounds[section + 1] - origin
        if at == sections.bounds[section] - origin:
            offset, block.kinds[count] = i64(sections.offsets[section]), sections.kinds[section]
        block.edges[count], block.offsets[count], first = at, offset, count
        count += at < end
        if sections.kinds[section] == ADDED:
            at = end
        while at < end and count < BLOCK_SPANS - _WINDOW:
            characters = _classify(rules, block.data, at, end, window)
            before, count = count, _find_cuts(rules.fits, characters, window, block.edges, count)
            size = i64(window.positions[characters])
            # The rules cannot see across the window's end, so the next one starts at the last cut.
            done = i64(block.edges[count - 1]) if count > before and at + size < end else characters
            if size == characters:
                for cut in range(before, count, 4):
                    unpack4(block.offsets, cut, block.edges, cut, 0, -1, offset)
                    unpack4(block.edges, cut, block.edges, cut, 0, -1, at)
            else:
                for cut in range(before, count):
                    character = i64(block.edges[u(cut)])
                    position = i64(window.positions[u(character)])
                    block.edges[u(cut)] = at + position
                    block.offsets[u(cut)] = offset + choose(in_bytes, position, character)
            position = i64(window.positions[done])
            at, offset = at + position, offset + (position if in_bytes else done)
        if at < end:
            count -= 1  # the last span is not known to be whole
        else:
            block.edges[count] = at
            if rules.marks_last and count > first:
                block.kinds[count - 1] |= CLOSES_TEXT
        block.section_ends[touched] = count
        touched += 1
        if at < end or count >= BLOCK_SPANS - 2 * _WINDOW or at >= _BLOCK_BYTES:
            break
    return count, touched
