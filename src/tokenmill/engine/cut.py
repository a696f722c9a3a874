"""Step 1: cut texts into spans whose tokens do not depend on what is around them.

Leaving a cut out is always safe, since a span is tokenized in full on a cache miss. Making a wrong one is not.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import CODE_POINTS, Int32s, Int64s, UInt32s
from tokenmill.engine.characters import Classes
from tokenmill.engine.crossings import NO_CROSSINGS, by_first_bytes, first_bytes, is_crossed, sixes_at
from tokenmill.kernels.bits import list_bits, list_bytes
from tokenmill.kernels.intrinsics import (
    bytes_between,
    choose,
    copy64,
    count_up32,
    i64,
    translate32,
    u,
    unpack4,
    windows32,
)
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, starts_character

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
_BYTES_PER_SPAN = 8  # a block of longer spans ends sooner
_WINDOW = 2048  # bytes classified at a time
_MARGIN = 64
_FOUR_BYTES = 255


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
    text: Bytes  # a copy after `_MARGIN` bytes, so that reads may run over both ends
    classes: Bytes  # by character, after two that are unseen
    leads: Bytes  # by character, its first byte
    positions: NDArray[np.uint16]  # by character, where that is in `text`
    wide: NDArray[np.uint16]  # the numbers of the characters outside ASCII
    wide_classes: Bytes  # by their first bytes


class Cutter:
    """The working memory for one thread's blocks."""

    def __init__(self, rules: CutRules, in_bytes: bool) -> None:
        self._rules, self._in_bytes = rules, in_bytes
        self._edges, self._offsets, self._section_ends = np.empty((3, BLOCK_SPANS + 80), np.uint32)
        self._kinds = np.full(BLOCK_SPANS + 8, INNER, np.uint8)
        text, classes, leads = np.full((3, _WINDOW + 256), UNSEEN, np.uint8)
        positions, wide = np.zeros((2, _WINDOW + 256), np.uint16)
        self._window = _Window(text, classes, leads, positions, wide, by_first_bytes(rules.classes, _FOUR_BYTES))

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
def _first_bits(count: int) -> int:
    return ~u(0) >> u(max(64 - count, 0))


@inline
def _copy_in(data: Bytes, start: int, size: int, text: Bytes) -> bool:
    """Returns whether any of the bytes is outside ASCII."""
    wide = u(0)
    for at in range(0, size, 64):
        if start + at + 64 <= len(data):
            copy64(text, _MARGIN + at, data, start + at)
        else:
            for index in range(at, size):
                text[u(_MARGIN + index)] = data[u(start + index)]
        wide |= bytes_between(text, _MARGIN + at, 0x80, 0xFF) & _first_bits(size - at)
    return wide != 0


@inline
def _list_characters(size: int, window: _Window) -> int:
    count, first = 0, u(1)  # even an ill-formed text starts with a character
    for at in range(_MARGIN, _MARGIN + size, 64):
        leads, first = (~bytes_between(window.text, at, 0x80, 0xBF) | first) & _first_bits(_MARGIN + size - at), u(0)
        if ~leads:
            count = list_bytes(leads, window.text, at, window.leads, window.positions, count)
        else:
            copy64(window.leads, count, window.text, at)
            count_up32(window.positions, count, at)
            count_up32(window.positions, count + 32, at + 32)
            count += 64
    window.positions[u(count)] = _MARGIN + size
    return count


@inline
def _classify_wide(rules: CutRules, characters: int, window: _Window) -> None:
    count = 0
    for first in range(0, characters, 64):
        wide = bytes_between(window.leads, first, 0x80, 0xFF) & _first_bits(characters - first)
        if wide:
            count = list_bits(wide, first, window.wide, count)
    for index in range(count):
        character = u(window.wide[u(index)])
        at = i64(window.positions[character])
        sixes = sixes_at(window.text, at)
        found = i64(window.wide_classes[first_bytes(sixes)])
        if found == _FOUR_BYTES:
            found = i64(rules.classes[u(min(sixes & 0x1FFFFF, CODE_POINTS - 1))])
        if len(rules.crossings):
            found |= (i64(window.text[u(at - 1)]) >> 7 & ~is_crossed(rules.crossings, sixes)) * _APART
        window.classes[character + u(2)] = found


@inline
def _find_cuts(fits: Bytes, classes: Bytes, characters: int, cuts: UInt32s, count: int) -> int:
    """Append the numbers of the window's characters that start a span."""
    for first in range(0, characters, 64):
        bits = windows32(classes, first, fits, 0) | windows32(classes, first + 32, fits, 0) << u(32)
        apart = bytes_between(classes, first + 2, _APART, 255)
        if apart:
            bits |= apart & (windows32(classes, first, fits, 64) | windows32(classes, first + 32, fits, 64) << u(32))
        count = list_bits(bits & _first_bits(characters - first), first, cuts, count)
    return count


@tight_loop
def _cut(
    rules: CutRules, in_bytes: bool, sections: Sections, origin: int, offset: int, window: _Window, block: Block
) -> tuple[int, int]:
    """Fill the block from byte `origin` on, which is at `offset` in its text. Returns its spans and sections."""
    count = touched = at = 0
    room = len(block.kinds) - 8
    for section in range(block.first_section, min(len(sections.kinds), block.first_section + room)):
        end = sections.bounds[section + 1] - origin
        if at == sections.bounds[section] - origin:
            offset, block.kinds[count] = i64(sections.offsets[section]), sections.kinds[section]
        block.edges[count], block.offsets[count], first = at, offset, count
        count += at < end
        if sections.kinds[section] == ADDED:
            at = end
        while at < end and count < room - _WINDOW:
            size = min(end - at, _WINDOW)
            while at + size < end and size > _WINDOW - 3 and not starts_character(block.data[u(at + size)]):
                size -= 1
            any_wide = _copy_in(block.data, at, size, window.text)
            characters = _list_characters(size, window) if any_wide else size
            leads = window.leads if any_wide else window.text[_MARGIN:]
            for character in range(0, characters, 32):
                translate32(window.classes, character + 2, leads, character, rules.classes, 0)
            if any_wide:
                _classify_wide(rules, characters, window)
            window.classes[u(characters + 2)] = END if at + size == end else UNSEEN
            before, count = count, _find_cuts(rules.fits, window.classes, characters, block.edges, count)
            # The rules cannot see across the window's end, so the next one starts at the last cut.
            done = i64(block.edges[count - 1]) if count > before and at + size < end else characters
            if any_wide:
                for cut in range(before, count):
                    character = i64(block.edges[u(cut)])
                    position = i64(window.positions[u(character)]) - _MARGIN
                    block.edges[u(cut)] = at + position
                    block.offsets[u(cut)] = offset + choose(in_bytes, position, character)
            else:
                for cut in range(before, count, 4):
                    unpack4(block.offsets, cut, block.edges, cut, 0, -1, offset)
                    unpack4(block.edges, cut, block.edges, cut, 0, -1, at)
            position = i64(window.positions[done]) - _MARGIN if any_wide else done
            at, offset = at + position, offset + (position if in_bytes else done)
        if at < end:
            count -= 1  # the last span is not known to be whole
        else:
            block.edges[count] = at
            if rules.marks_last and count > first:
                block.kinds[count - 1] |= CLOSES_TEXT
        block.section_ends[touched] = count
        touched += 1
        if at < end or count >= room - 2 * _WINDOW or at >= room * _BYTES_PER_SPAN:
            break
    return count, touched
