"""Changes to a text: making them, and moving tokens' offsets back to the text as it was.

As in the tokenizers library, each character of a normalised text comes from exactly one character of the original.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from tokenmill.arrays.batch import Int32s, Int64s, Texts, Tokens, allocate, read_only
from tokenmill.engine.characters import code_points
from tokenmill.engine.cut import Sections
from tokenmill.engine.offsets import count_characters
from tokenmill.engine.prepare import Prepared, Undo
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, copy_bytes, write_character

NO_ROOM = -1


class Strings(NamedTuple):
    """String `i` is the code points `points[splits[i]:splits[i + 1]]`."""

    splits: Int32s
    points: Int32s

    @classmethod
    def of(cls, strings: Sequence[str]) -> Self:
        return cls(np.cumsum([0, *map(len, strings)], dtype=np.int32), code_points("".join(strings)).astype(np.int32))


class Patches(NamedTuple):
    """Patch `i` replaces the bytes `starts[i]:ends[i]` by the characters `splits[i]:splits[i + 1]`. In text order."""

    starts: Int64s
    ends: Int64s
    splits: Int64s
    points: Int32s
    sources: Int32s  # the character that each comes from, counted from the patch's start

    @classmethod
    def found_by(cls, find: Callable[[Self], int], most: int) -> Self:
        """`find` fills in up to `most` patches and returns their number, or NO_ROOM for their characters."""
        room = 4 * most + 256
        while True:
            starts, ends, splits = (allocate(most + 1, np.int64) for _ in range(3))
            patches = cls(starts, ends, splits, allocate(room, np.int32), allocate(room, np.int32))
            splits[0] = 0
            if (count := find(patches)) != NO_ROOM:
                return patches._replace(starts=starts[:count], ends=ends[:count], splits=splits[: count + 1])
            room *= 4

    @classmethod
    def alike(cls, starts: Int64s, ends: Int64s, content: str, sources: Int64s) -> Self:
        """Each puts in `content`, which comes from the one character that `sources` gives."""
        points = np.tile(code_points(content).astype(np.int32), len(starts))
        splits = np.arange(len(starts) + 1) * len(content)
        return cls(starts, ends, splits, points, np.repeat(sources, len(content)).astype(np.int32))

    def apply(self, prepared: Prepared) -> Prepared:
        if not len(self.starts):
            return prepared
        sections, characters = prepared.sections, int(self.splits[-1])
        size = int(sections.bounds[-1] - sections.bounds[0]) + 4 * characters
        out = Texts(allocate(size + 16, np.uint8), np.zeros_like(sections.bounds))
        room = characters + len(self.starts)
        shifts = _Shifts(np.zeros_like(sections.bounds), allocate(room, np.int32), allocate(room, np.int32))
        _apply(self, prepared.data, sections, out, shifts)
        patched = sections._replace(bounds=out.bounds)
        undo: Undo = partial(_undo, shifts)
        undos = (*prepared.undos, undo) if shifts.splits[-1] else prepared.undos
        return Prepared(read_only(out.data[: out.bounds[-1]]), patched, prepared.firsts, undos)


class _Shifts(NamedTuple):
    """From each offset on, a character of the patched text is this far before its source."""

    splits: Int64s  # by section
    offsets: Int32s
    distances: Int32s


def _undo(shifts: _Shifts, tokens: Tokens, with_offsets: bool) -> Tokens:
    if with_offsets:
        _shift_back(shifts, tokens)
    return tokens


@inline
def add_patch(patches: Patches, count: int, start: int, end: int, strings: Strings, string: int, source: int) -> int:
    """Put in one of `strings`, all from one source. Returns the new number of patches, or NO_ROOM."""
    size = patches.splits[u(count)]
    if size + strings.splits[u(string + 1)] - strings.splits[u(string)] > len(patches.points):
        return NO_ROOM
    for index in range(strings.splits[u(string)], strings.splits[u(string + 1)]):
        patches.points[u(size)], patches.sources[u(size)] = strings.points[u(index)], source
        size += 1
    patches.starts[u(count)], patches.ends[u(count)], patches.splits[u(count + 1)] = start, end, size
    return count + 1


@tight_loop
def _apply(patches: Patches, data: Bytes, sections: Sections, out: Texts, shifts: _Shifts) -> None:
    size = patch = count = 0
    for section in range(len(sections.kinds)):
        at, end, distance = sections.bounds[section], sections.bounds[section + 1], 0
        written = i64(sections.offsets[section])
        while patch < len(patches.starts) and patches.starts[u(patch)] < end:
            start, stop, last = patches.starts[u(patch)], patches.ends[u(patch)], patches.splits[u(patch + 1)]
            size, written = copy_bytes(out.data, size, data, at, start), written + count_characters(data, at, start)
            origin = written + distance
            # One more round than the patch has characters, for the text that follows it.
            for index in range(patches.splits[u(patch)], last + 1):
                source = origin + (patches.sources[u(index)] if index < last else count_characters(data, start, stop))
                shifts.offsets[u(count)], shifts.distances[u(count)] = written, source - written
                count, distance = count + (source - written != distance), source - written
                if index < last:
                    size, written = write_character(out.data, size, i64(patches.points[u(index)])), written + 1
            at, patch = stop, patch + 1
        size = copy_bytes(out.data, size, data, at, end)
        out.bounds[section + 1], shifts.splits[section + 1] = size, count


@tight_loop
def _shift_back(shifts: _Shifts, tokens: Tokens) -> None:
    for section in range(len(shifts.splits) - 1):
        shift, stop, distance = shifts.splits[section], shifts.splits[section + 1], 0
        if shift == stop:
            continue
        upcoming = i64(shifts.offsets[u(shift)])
        for token in range(tokens.splits[section], tokens.splits[section + 1]):
            start, end = i64(tokens.starts[u(token)]), i64(tokens.ends[u(token)])
            at_end = distance
            if end > upcoming:
                while shift < stop and shifts.offsets[u(shift)] <= start:
                    shift, distance = shift + 1, i64(shifts.distances[u(shift)])
                upcoming = i64(shifts.offsets[u(shift)]) if shift < stop else 1 << 32
                inside, at_end = shift, distance
                while inside < stop and shifts.offsets[u(inside)] < end:
                    inside, at_end = inside + 1, i64(shifts.distances[u(inside)])
            tokens.starts[u(token)], tokens.ends[u(token)] = start + distance, end + at_end
