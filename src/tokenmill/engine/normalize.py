"""Normalise the spans that miss the cache, keeping for each byte of the result the character that it came from.

This serves normalisers that change most words a character at a time, such as BERT's. See `normalizers` for the others.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import CODE_POINTS, Int32s, Int64s, Texts, allocate, read_only
from tokenmill.engine.characters import CharacterSet, code_points
from tokenmill.engine.cut import AFTER_ADDED, OPENS_TEXT
from tokenmill.engine.trie import ROOT, Trie, build_trie, longest_match
from tokenmill.kernels.intrinsics import choose, i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, starts_character

HARD_SPACE = "\udcff"
"""In a replacement, a space that never collapses with others."""
_HARD_SPACE_BYTE = 0xFF

# An action is a replacement's position and length, and flags. Zero leaves the character as it is.
_CONTEXTUAL = 1
_LEADS = 2  # it starts a sequence
_SPREADS = 4  # some of what it becomes can end up in the token before it
_LENGTH_SHIFT, _POSITION_SHIFT = 3, 11

# When a space is put in front.
NEVER, ALWAYS, UNLESS_PRESENT = range(3)
# What a run of spaces becomes: itself, or one space that stands for its first or for the next character.
KEEP_ALL, KEEP_FIRST, JOIN_NEXT = range(3)


class Normalization(NamedTuple):
    """What a normaliser does."""

    replacements: dict[str, str]
    """A key of several characters goes before a shorter one; its second character must be outside ASCII."""
    contextual: CharacterSet
    """Characters that leave their span to the library, as their result, or a neighbour's, depends on the others."""

    @classmethod
    def plain(cls, replacements: dict[str, str]) -> Self:
        """One in which no character depends on another."""
        return cls(replacements, np.zeros(CODE_POINTS, np.bool_))


class _Actions(NamedTuple):
    actions: Int32s  # by code point; those past its end stay as they are
    sequences: Trie  # actions for several characters in a row
    replacements: Bytes


class CharacterMap(NamedTuple):
    """A `Normalization` as tables."""

    tables: _Actions
    growth: int  # a bound on the bytes out for a byte in


class Spacing(NamedTuple):
    """SentencePiece's `▁` is held as a plain space."""

    text_prefix: int = NEVER
    section_prefix: int = NEVER
    runs: int = KEEP_ALL
    strip_end: bool = False


class Normalized(NamedTuple):
    texts: Texts
    sources: Int32s  # for each byte, the number of its character in the span
    source_ends: Int32s  # for each span, the character at which what was kept ends
    declined: NDArray[np.bool_]


def build_map(normalization: Normalization) -> CharacterMap:
    actions, sequences, blob, growth = np.zeros(CODE_POINTS, np.int32), {}, bytearray(1), 1
    known: dict[str, int] = {}
    for source, target in normalization.replacements.items():
        encoded = target.encode(errors="surrogateescape")
        if target not in known:
            known[target] = len(blob) << _POSITION_SHIFT | len(encoded) << _LENGTH_SHIFT
            blob += encoded
        growth = max(growth, -(-len(encoded) // len(source.encode())))
        if len(source) > 1:
            sequences[source] = known[target]
        actions[ord(source[0])] |= _LEADS if len(source) > 1 else known[target] | _SPREADS * (len(target) > 1)
    actions[code_points("".join(source[1:] for source in sequences))] |= _SPREADS
    actions[normalization.contextual] |= _CONTEXTUAL | _SPREADS
    used = int(np.flatnonzero(actions).max(initial=-1)) + 1
    actions = actions[: used and max(used, 128)].copy()
    return CharacterMap(_Actions(actions, build_trie(sequences), np.array(blob, np.uint8)), growth)


def normalize(mapping: CharacterMap, spacing: Spacing, spans: Texts, kinds: Bytes) -> Normalized:
    """A declined span comes out empty."""
    source_ends, declined = np.empty(spans.rows, np.int32), np.zeros(spans.rows, np.bool_)
    if spacing == Spacing() and not len(mapping.tables.actions):
        unchanged = Normalized(spans, allocate(len(spans.data) + 1, np.int32), source_ends, declined)
        _number_characters(unchanged)
        return unchanged
    room = len(spans.data) * mapping.growth + 2 * spans.rows + 16
    texts = Texts(allocate(room, np.uint8), np.zeros(spans.rows + 1, np.int64))
    out = Normalized(texts, allocate(room, np.int32), source_ends, declined)
    _normalize(mapping.tables, spacing, spans, kinds, out)
    return out._replace(texts=Texts(read_only(texts.data[: texts.bounds[-1]]), texts.bounds))


def is_verbatim(mapping: CharacterMap, data: Bytes, starts: Int64s, ends: Int64s, limits: Int64s) -> NDArray[np.bool_]:
    """Whether a token with each of these spans is sure to be that text, unchanged. Its text ends at the limit."""
    verbatim = starts < ends
    _rule_out_changes(mapping.tables, data, starts, ends, limits, verbatim)
    return verbatim


@inline
def _action(tables: _Actions, point: int) -> int:
    return i64(tables.actions[u(point)]) if point < len(tables.actions) else 0


@tight_loop
def _rule_out_changes(
    tables: _Actions, data: Bytes, starts: Int64s, ends: Int64s, limits: Int64s, verbatim: NDArray[np.bool_]
) -> None:
    for token in range(len(starts)):
        at, changes = starts[token], 0
        while at < ends[token]:
            point, at = decode(data, at, limits[token])
            changes |= _action(tables, point) & ~_LEADS | (point == 0x20)
        if at < limits[token]:
            changes |= _action(tables, decode(data, at, limits[token])[0]) & _SPREADS
        verbatim[token] &= changes == 0


@tight_loop
def _number_characters(out: Normalized) -> None:
    """One pass for all spans, as a loop for each would end in a mispredicted branch."""
    data, bounds, source = out.texts.data, out.texts.bounds, 0
    out.sources[:] = 0
    for start in bounds:
        out.sources[u(start)] = 1
    for at in range(len(data)):
        source = out.sources[at] = choose(out.sources[at], 0, source + starts_character(data[at]))
    for span in range(len(bounds) - 1):
        out.source_ends[span] = out.sources[u(bounds[span + 1] - 1)] + 1


@inline
def _put(out: Normalized, size: int, byte: int, source: int) -> int:
    out.texts.data[u(size)], out.sources[u(size)] = byte, source
    return size + 1


@tight_loop
def _normalize(mapping: _Actions, spacing: Spacing, spans: Texts, kinds: Bytes, out: Normalized) -> None:
    data, size, identity = spans.data, 0, len(mapping.actions) == 0
    for span in range(len(kinds)):
        start, end, first = spans.bounds[span], spans.bounds[span + 1], size
        opening = kinds[span] == OPENS_TEXT or kinds[span] == AFTER_ADDED
        prefix = (spacing.text_prefix if kinds[span] == OPENS_TEXT else spacing.section_prefix) if opening else NEVER
        # `held` is the source of a space that is yet to be written, or -1.
        at, source, held, origin = start, 0, -1, -1
        while at < end:
            byte = i64(data[u(at)])
            if 0x20 < byte < 0x80 and (identity or mapping.actions[u(byte)] == 0) and held < 0 and size > first:
                size = _put(out, size, byte, source)
                at, source = at + 1, source + 1
                continue
            point, after = decode(data, at, end)
            action, characters = _action(mapping, point), 1
            if action == 0 and after > at + 1 and held < 0 and size > first:
                # A wide character that stays. Its bytes are written with no loop, whose end would be mispredicted.
                for index in (0, 1, 2, 3):
                    _put(out, size + index, data[u(min(at + index, after - 1))], source)
                size, at, source = size + after - at, after, source + 1
                continue
            if action & _LEADS and after < end and data[u(after)] >= 0x80:
                longer, stop = longest_match(mapping.sequences, ROOT, data, at, end)
                if longer >= 0:
                    for inside in range(after, stop):
                        characters += starts_character(data[inside])
                    action, after = longer, stop
            position = action >> _POSITION_SHIFT
            length = action >> _LENGTH_SHIFT & 0xFF if position else after - at
            if action & _CONTEXTUAL:
                out.declined[span], size = True, first
                break
            for index in range(length):
                byte = i64(mapping.replacements[u(position + index)] if position else data[u(at + index)])
                if byte == 0x20 and spacing.runs != KEEP_ALL:
                    held = source if held < 0 else held
                    continue
                if size == first and prefix != NEVER:
                    if spacing.runs == KEEP_FIRST:
                        held = origin if origin >= 0 else source
                    elif held < 0 and (prefix == ALWAYS or (byte != 0x20 and byte != _HARD_SPACE_BYTE)):
                        held = source
                elif size == first and opening and spacing.runs == KEEP_FIRST:
                    held = -1
                if held >= 0 and not (spacing.runs == JOIN_NEXT and byte == _HARD_SPACE_BYTE):
                    size = _put(out, size, 0x20, source if spacing.runs == JOIN_NEXT else held)
                size, held = _put(out, size, 0x20 if byte == _HARD_SPACE_BYTE else byte, source), -1
            if origin < 0 and length != 1:  # SentencePiece's prefix stands for the first that is not just a space
                origin = source
            at, source = after, source + characters
        if held >= 0 and not spacing.strip_end and not out.declined[span]:
            size, held = _put(out, size, 0x20, held), -1
        out.source_ends[span] = source if held < 0 else held
        while spacing.runs == KEEP_FIRST and size > first and out.texts.data[size - 1] == 0x20:
            size -= 1
            out.source_ends[span] = out.sources[size]
        out.texts.bounds[span + 1] = size
