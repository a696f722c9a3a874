"""Unicode's four normal forms: decompose characters, sort their marks and, for NFC and NFKC, compose them again.

Thai, Arabic and Indian scripts are full of marks that are already in order and compose with nothing. A look at the
character before shows that, and only the other marks have their whole sequence worked out.
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int32s, Int64s
from tokenmill.engine.candidates import Filter, build_filter, section_at
from tokenmill.engine.characters import code_points, text_of
from tokenmill.engine.cut import ADDED, Sections
from tokenmill.engine.normalizers.patches import NO_ROOM, Patches, Strings
from tokenmill.engine.normalizers.replace import apply_at_candidates
from tokenmill.engine.prepare import Prepared
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, step_back

LIMIT = 0x30000
"""No character from here on has a decomposition or a combining class."""

# A character's properties: its combining class, three flags, and its column and its row among the compositions.
_CLASS = 0xFF
_CHANGES = 1 << 8  # even on its own
_CONTINUES = 1 << 9  # it belongs to the sequence of the character before it
_DECOMPOSES = 1 << 10
_SECOND_SHIFT, _FIRST_SHIFT = 11, 19
# While a sequence is worked on, a character is held as its class, its code point, and 1 if it is first of its parts.
_HELD_CLASS_SHIFT = 22


class Form(NamedTuple):
    filter: Filter
    properties: Int32s  # by code point
    parts: Strings  # by code point; empty for a character that does not decompose
    composites: Int32s  # [row of the first, column of the second], or 0

    def apply(self, prepared: Prepared) -> Prepared:
        return apply_at_candidates(partial(_find, self), self.filter, prepared)

    @property
    def touched(self) -> Int64s:
        """The characters that may change, or change the one before them."""
        return np.flatnonzero(self.properties & (_CHANGES | _CONTINUES))


def build_form(
    classes: Mapping[str, int], parts: Mapping[str, str], composites: Mapping[str, str], changing: Collection[str]
) -> Form:
    """`composites` maps two characters to one. `changing` are the characters that are not in this form."""
    properties = np.zeros(LIMIT, np.int32)
    properties[code_points("".join(classes))] = list(classes.values())
    firsts, rows = np.unique([ord(pair[0]) for pair in composites], return_inverse=True)
    seconds, columns = np.unique([ord(pair[1]) for pair in composites], return_inverse=True)
    table = np.zeros((len(firsts) + 1, len(seconds) + 1), np.int32)
    table[rows + 1, columns + 1] = code_points("".join(composites.values()))
    for points, shift in ((firsts, _FIRST_SHIFT), (seconds, _SECOND_SHIFT)):
        properties[points.astype(np.int64)] |= np.arange(1, len(points) + 1, dtype=np.int32) << shift
    decomposing, leading = code_points("".join(sorted(parts))), np.arange(LIMIT)
    listed = Strings.of([parts[character] for character in sorted(parts)])
    leading[decomposing] = listed.points[listed.splits[:-1]]
    properties[properties[leading] & (_CLASS | 0xFF << _SECOND_SHIFT) != 0] |= _CONTINUES
    properties[decomposing] |= _DECOMPOSES
    properties[code_points("".join(changing))] |= _CHANGES
    splits = listed.splits[np.searchsorted(decomposing, np.arange(LIMIT + 1))]
    touched = text_of(np.flatnonzero(properties & (_CHANGES | _CONTINUES)))
    return Form(build_filter(touched), properties, listed._replace(splits=splits), table)


@inline
def _properties(form: Form, point: int) -> int:
    return i64(form.properties[u(min(point, LIMIT - 1))])


@inline
def _is_settled(found: int, before: int) -> bool:
    """Whether a character with these properties leaves alone one with those before it, which is in the form."""
    if found & _CHANGES:
        return False
    if found >> _SECOND_SHIFT & 0xFF:
        return before == 0
    return not found & _CONTINUES or before & _CLASS <= found & _CLASS


@inline
def _decompose(form: Form, data: Bytes, start: int, end: int, held: Int32s, size: int) -> tuple[int, int]:
    """Append the parts of the sequence at `start`. Returns its end, and the new size or NO_ROOM."""
    at = start
    while at < end:
        point, after = decode(data, at, end)
        found = _properties(form, point)
        if at > start and not found & _CONTINUES:
            break
        if size + 32 > len(held):
            return at, NO_ROOM
        if found & _DECOMPOSES:
            first = form.parts.splits[u(point)]
            for index in range(first, form.parts.splits[u(point + 1)]):
                part = i64(form.parts.points[u(index)])
                held[u(size)] = (_properties(form, part) & _CLASS) << _HELD_CLASS_SHIFT | part << 1 | (index == first)
                size += 1
        else:
            held[u(size)] = (found & _CLASS) << _HELD_CLASS_SHIFT | point << 1 | 1
            size += 1
        at = after
    return at, size


@inline
def _sort_marks(held: Int32s, first: int, size: int, out: Int32s) -> None:
    """A stable sort of each run of marks, a class at a time: there are few classes, however long the run."""
    done = first
    while done < size:
        start, stop = done, done + 1
        while held[u(start)] >> _HELD_CLASS_SHIFT and stop < size and held[u(stop)] >> _HELD_CLASS_SHIFT:
            stop += 1
        current = 0 if stop > start + 1 else i64(held[u(start)]) >> _HELD_CLASS_SHIFT
        while done < stop:
            following = _CLASS
            for index in range(start, stop):
                found = i64(held[u(index)]) >> _HELD_CLASS_SHIFT
                if found == current:
                    out[u(done)] = held[u(index)]
                    done += 1
                elif found > current:
                    following = min(following, found)
            current = following


@inline
def _compose(form: Form, patches: Patches, first: int, size: int) -> int:
    """Sources go by position, as in the library: the characters of the input are used up in their own order."""
    kept, starter, last_class, uses = first, -1, 0, patches.sources
    for index in range(first, size):
        item = i64(patches.points[u(index)])
        point, rank = item >> 1 & 0x1FFFFF, item >> _HELD_CLASS_SHIFT
        if starter >= 0 and (starter == kept - 1 or last_class < rank):
            row = _properties(form, i64(patches.points[u(starter)])) >> _FIRST_SHIFT
            composite = form.composites[u(row), u(_properties(form, point) >> _SECOND_SHIFT & 0xFF)]
            if composite:
                patches.points[u(starter)] = composite
                uses[u(starter)] += item & 1
                continue
        patches.points[u(kept)], uses[u(kept)] = point, item & 1
        kept, starter, last_class = kept + 1, starter if rank else kept, rank
    used = 0
    for index in range(first, kept):
        count = uses[u(index)]
        patches.sources[u(index)], used = used - (count == 0), used + count
    return kept


@tight_loop
def _find(form: Form, data: Bytes, sections: Sections, candidates: Int64s, patches: Patches) -> int:
    count = section = done = 0
    for at in candidates:
        section = section_at(sections, section, at)
        if at < done or sections.kinds[u(section)] == ADDED:
            continue
        floor, end = max(sections.bounds[u(section)], done), sections.bounds[u(section + 1)]
        start, found = at, _properties(form, decode(data, at, end)[0])
        if _is_settled(found, _properties(form, decode(data, step_back(data, at, floor), at)[0]) if at > floor else 0):
            continue
        while found & _CONTINUES and start > floor:
            start = step_back(data, start, floor)
            found = _properties(form, decode(data, start, end)[0])
        first = patches.splits[u(count)]
        done, size = _decompose(form, data, start, end, patches.sources, first)
        if size == NO_ROOM:
            return NO_ROOM
        _sort_marks(patches.sources, first, size, patches.points)
        patches.starts[u(count)], patches.ends[u(count)] = start, done
        patches.splits[u(count + 1)] = _compose(form, patches, first, size)
        count += 1
    return count
