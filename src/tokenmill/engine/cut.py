"""Step 1: cut texts into spans whose tokens do not depend on what is around them.

Leaving a cut out is always safe, since a span is tokenized in full on a cache miss. Making a wrong one is not.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engine.characters import Classes
from tokenmill.engine.intrinsics import i64, u
from tokenmill.engine.jit import loop
from tokenmill.engine.utf8 import Bytes, decode

Int64s = NDArray[np.int64]

# The kinds of section and span. A span has its section's kind if it is the first, and is otherwise INNER.
INNER, OPENS_TEXT, AFTER_ADDED, ADDED = range(4)

BLOCK_SPANS = 1 << 16
_BLOCK_BYTES = 1 << 20
_NO_MATCH = np.uint64(0xFFFF << 48)


class Rule(NamedTuple):
    """Cut between a character with a class in `left` and one in `right`. None stands for any class."""

    left: Collection[int]
    right: Collection[int]
    before_left: Collection[int] | None = None
    after_right: Collection[int] | None = None


class CutRules(NamedTuple):
    """Up to sixteen rules as one shift-or automaton. Its state has 16 bits for each of a rule's four characters."""

    classes: Classes
    mismatches: NDArray[np.uint64]  # by class: a bit is clear where the class fits that character of that rule
    ascii_mismatches: NDArray[np.uint64]
    initial: int


def build_rules(classes: Classes, rules: Iterable[Rule]) -> CutRules:
    mismatches, initial = np.full(256, 2**64 - 1, np.uint64), -1
    for number, rule in enumerate(rules):
        assert number < 16
        for lane, members in enumerate((rule.before_left, rule.left, rule.right, rule.after_right)):
            mismatches[slice(None) if members is None else list(members)] &= ~np.uint64(1 << 16 * lane + number)
        if rule.before_left is None:
            initial &= ~(1 << number)
    return CutRules(classes, mismatches, mismatches[classes[:128]], initial)


class Sections(NamedTuple):
    """Whole texts, or their parts between added tokens."""

    bounds: Int64s
    kinds: Bytes
    offsets: NDArray[np.int32]  # where each starts in its text


class Block(NamedTuple):
    """Consecutive spans. Their arrays are reused for the next block."""

    data: Bytes
    edges: NDArray[np.uint32]  # for each span its start in `data` and its offset in its text; then the last one's end
    kinds: Bytes
    first_section: int
    section_ends: NDArray[np.int32]  # for each section with a part here, how many spans have passed by its end

    @property
    def starts(self) -> NDArray[np.uint32]:
        return self.edges[:-2:2]

    @property
    def ends(self) -> NDArray[np.uint32]:
        return self.edges[2::2]


class Cutter:
    """The working memory for one thread's blocks."""

    def __init__(self, rules: CutRules, in_bytes: bool) -> None:
        self._rules, self._in_bytes = rules, in_bytes
        self._edges = np.empty(BLOCK_SPANS + 8, np.uint64)
        self._kinds = np.empty(BLOCK_SPANS + 8, np.uint8)
        self._section_ends = np.empty(BLOCK_SPANS, np.int32)

    def blocks(self, data: Bytes, sections: Sections) -> Iterator[Block]:
        section, at, offset = 0, int(sections.bounds[0]), 0
        while section < len(sections.kinds):
            self._kinds[:] = INNER
            spans, touched = _cut(
                self._rules,
                self._in_bytes,
                data,
                sections,
                section,
                at,
                offset,
                self._edges,
                self._kinds,
                self._section_ends,
            )
            edges = self._edges[: spans + 1].view(np.uint32)
            yield Block(data[at:], edges, self._kinds[:spans], section, self._section_ends[:touched])
            at, offset = at + int(edges[-2]), int(edges[-1])
            section += touched - int(at < sections.bounds[section + touched])


@loop
def _cut(
    rules: CutRules,
    in_bytes: bool,
    data: Bytes,
    sections: Sections,
    first_section: int,
    origin: int,
    offset: int,
    edges: NDArray[np.uint64],
    kinds: Bytes,
    section_ends: NDArray[np.int32],
) -> tuple[int, int]:
    """Go on from byte `origin` until the block is full. Returns how many spans and sections it holds."""
    count, touched, at = 0, 0, origin
    for section in range(first_section, min(len(sections.kinds), first_section + len(section_ends))):
        end = sections.bounds[section + 1]
        if at == sections.bounds[section]:
            offset, kinds[count] = i64(sections.offsets[section]), sections.kinds[section]
        cursor = previous = edges[count] = offset << 32 | at - origin
        count += at < end
        state = u(rules.initial)
        if sections.kinds[section] == ADDED:
            at = end
        while at < end and count < BLOCK_SPANS - 64:
            stop = min(end, at + BLOCK_SPANS - count)
            while at < stop:
                byte = data[u(at)]
                if byte < 0x80:
                    state, step = state << u(16) | rules.ascii_mismatches[byte], 1 << 32 | 1
                    at += 1
                else:
                    point, after = decode(data, at, end)
                    state = state << u(16) | rules.mismatches[rules.classes[u(point)]]
                    step = (after - at if in_bytes else 1) << 32 | after - at
                    at = after
                # A rule matches one character after its cut. Writing every time spares a branch.
                edges[u(count)] = previous
                count += state < _NO_MATCH
                previous, cursor = cursor, cursor + step
        if at < end:
            count -= 1  # the last span is not known to be whole
        else:
            edges[count] = at - origin
        section_ends[touched] = count
        touched += 1
        if at < end or count >= BLOCK_SPANS - 128 or at - origin >= _BLOCK_BYTES:
            break
    return count, touched
