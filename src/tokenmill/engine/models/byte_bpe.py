"""Step 3 for byte-level BPE: split each span into words, spell those in their first symbols, and merge."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Int64s, Texts, Tokens, Words, allocate, read_only
from tokenmill.arrays.lists import splits_of
from tokenmill.engine.core import Measure
from tokenmill.engine.crossings import first_bytes, is_crossed, sixes_at
from tokenmill.engine.cut import INNER
from tokenmill.engine.models.bpe import compact
from tokenmill.engine.models.merge import merge
from tokenmill.engine.models.merges import UNMERGEABLE, Merges
from tokenmill.engine.models.whole_characters import AFTER, BEFORE, ROW_SHIFT, WholeCharacters
from tokenmill.engine.offsets import count_in_bytes
from tokenmill.engine.subwords import DECLINED
from tokenmill.engine.trie import ROOT, Trie, build_trie, longest_match
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, starts_character

_MARGIN = 8


class WholeWords(NamedTuple):
    """Words that are one token whatever the merges say."""

    trie: Trie
    likely: NDArray[np.bool_]  # by `_sketch`


class Spelling(NamedTuple):
    byte_ids: Int32s  # 256, and if words end in a suffix 256 more for their last byte
    characters: WholeCharacters
    crossings: Bytes
    whole_words: WholeWords


@dataclass(frozen=True)
class ByteBPE:
    split: Callable[[Texts], Words]
    spelling: Spelling
    merges: Merges
    prefix_space: bool = False

    def resolve(self, spans: Texts, kinds: Bytes, measure: Measure) -> tuple[Tokens, NDArray[np.bool_]]:
        texts, prefixed = _with_spaces(spans, kinds) if self.prefix_space else (spans, None)
        size = len(texts.data)
        padded = allocate(size + 2 * _MARGIN, np.uint8)
        padded[_MARGIN : _MARGIN + size] = texts.data
        tokens, parts = Tokens.with_room(texts.rows, size), allocate(size + 2, np.int64)
        count = _spell(self.spelling, padded, texts.bounds, self.split(texts), measure == "word", tokens, parts)
        merge(self.merges, tokens.ids, parts[: count + 1])
        compact(tokens, allocate(size + 1, np.int32))
        if prefixed is not None and measure != "word":  # the space stands for the first character
            shifts = np.repeat(prefixed, np.diff(tokens.splits))
            for offsets, least in ((tokens.starts, 0), (tokens.ends, 1)):
                offsets[: len(shifts)] = np.maximum(offsets[: len(shifts)] - shifts, least)
        if measure == "byte":
            count_in_bytes(spans, tokens)
        declined, missing = np.zeros(spans.rows, np.bool_), np.flatnonzero(tokens.ids[: tokens.splits[-1]] == DECLINED)
        declined[np.searchsorted(tokens.splits, missing, "right") - 1] = True
        return tokens, declined


def build_whole_words(ids: Mapping[str, int]) -> WholeWords:
    likely = np.zeros(1 << 16, np.bool_)
    likely[[_sketch.py_func(word, 0, len(word)) for word in map(str.encode, ids)]] = True  # type: ignore[attr-defined]
    return WholeWords(build_trie(ids), likely)


def _with_spaces(spans: Texts, kinds: Bytes) -> tuple[Texts, NDArray[np.bool_]]:
    """A space before each span that opens a section without one, and which those are."""
    prefixed = (kinds != INNER) & (spans.data[spans.bounds[:-1]] != ord(" "))
    data = np.insert(spans.data, spans.bounds[:-1][prefixed], ord(" "))
    return Texts(read_only(data), spans.bounds + splits_of(prefixed)), prefixed


@inline
def _sketch(data: Bytes, start: int, end: int) -> int:
    return (int(data[end - 1]) * 40503 + int(data[start + end >> 1]) * 251 + (end - start) * 7919) & 0xFFFF


@inline
def _add(tokens: Tokens, count: int, id_: int, first: int, last: int) -> int:
    tokens.ids[u(count)], tokens.starts[u(count)], tokens.ends[u(count)] = id_, first, last + 1
    return count + 1


@inline
def _count_characters(data: Bytes, start: int, end: int) -> int:
    count = 0
    for at in range(start, end):
        count += starts_character(data[u(at)])
    return count


@inline
def _spell_wide(
    self: Spelling, data: Bytes, at: int, end: int, character: int, tokens: Tokens, count: int
) -> tuple[int, int]:
    """Add the character at `at`, whole if it may be. A neighbour in another word is taken for a rival too."""
    entry, after = i64(self.characters.entries[first_bytes(sixes_at(data, at))]), at + 2 + (data[u(at)] >= 0xE0)
    row = entry >> ROW_SHIFT << 8
    rivals = (
        self.characters.rivals[u(row + data[u(at - 1)])] & BEFORE
        | self.characters.rivals[u(row + data[u(after)])] & AFTER
    )
    if rivals or after > end:
        return at + 1, _add(tokens, count, self.byte_ids[data[u(at)]], character, character)
    return after, _add(tokens, count, entry & UNMERGEABLE, character, character)


@tight_loop
def _spell(
    self: Spelling, data: Bytes, bounds: Int64s, words: Words, marks_words: bool, tokens: Tokens, parts: Int64s
) -> int:
    """Fill `tokens` with symbols and the character that each is in. Returns the number of `parts`: words, or pieces of
    them that no token can cross, which merge on their own."""
    count = found = parts[0] = 0
    for span in range(len(bounds) - 1):
        at = bounds[span] + _MARGIN
        character = -i64(starts_character(data[u(at)]))
        for word in range(words.row_splits[span], words.row_splits[span + 1]):
            start, end, first = words.starts[u(word)] + _MARGIN, words.ends[u(word)] + _MARGIN, count
            at, character = start, character + _count_characters(data, at, start)
            if self.whole_words.likely[u(_sketch(data, start, end))]:
                id_, stop = longest_match(self.whole_words.trie, ROOT, data, start, end)
                if stop == end:
                    last = character + _count_characters(data, start, end)
                    at, character, count = end, last, _add(tokens, count, id_, character + 1, last)
            while at < end:
                byte = i64(data[u(at)])
                if byte < 0xC0:
                    character += byte < 0x80
                    at, count = at + 1, _add(tokens, count, self.byte_ids[u(byte)], character, character)
                    continue
                if len(self.crossings):
                    parts[u(found + 1)] = count
                    found += (at > start) & i64(data[u(at - 1)]) >> 7 & ~is_crossed(self.crossings, sixes_at(data, at))
                character += 1
                at, count = _spell_wide(self, data, at, end, character, tokens, count)
            if len(self.byte_ids) > 256:
                tokens.ids[u(count - 1)] = self.byte_ids[256 + data[u(end - 1)]]
            if marks_words:
                for symbol in range(first, count):
                    tokens.starts[symbol] = symbol == first
            found += 1
            parts[u(found)] = count
        tokens.splits[span + 1] = count
    return found
