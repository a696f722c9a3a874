"""The output of tokenizers that make strings, from the byte ranges of their tokens."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.batch import Encoded, Int32s, Int64s, Texts, Wanted, Words, allocate
from tokenmill.engine.words import gather
from tokenmill.kernels.intrinsics import bytes_between, count_bits, i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, starts_character


@dataclass(frozen=True)
class Slices:
    """The engine of a tokenizer whose tokens are slices of the text, each a word. It needs no cache."""

    split: Callable[[Texts], Words]

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        words = self.split(texts)
        return describe(texts, words, gather(texts.data, words.starts, words.ends), wanted)


def describe(texts: Texts, ranges: Words, strings: Texts, wanted: Wanted, pieces: bool = False) -> Encoded:
    """Token `i` is `strings[i]`, from range `i`. With `pieces`, tokens that touch belong to one word."""
    encoded = Encoded(ranges.row_splits, tokens=strings.to_strings())
    if wanted.offsets != "none":
        starts, ends = allocate(strings.rows, np.int32), allocate(strings.rows, np.int32)
        blocks = int(texts.bounds[-1] - texts.bounds[0]) // 64 + 1
        _offsets(texts, ranges, wanted.offsets == "char", allocate(2 * blocks, np.int64), starts, ends)
        encoded = encoded._replace(starts=starts, ends=ends)
    if wanted.word_ids:
        opens = np.ones(strings.rows, np.int32)
        if pieces:
            opens[1:] = ranges.starts[1:] != ranges.ends[:-1]
        encoded = encoded._replace(word_ids=number_words(opens, ranges.row_splits))
    return encoded


def number_words(opens_word: Int32s, splits: Int64s) -> Int32s:
    """Word ids from a 1 for each token that opens a word, in place. A text's first token always does."""
    _number_words(opens_word, splits)
    return opens_word


@tight_loop
def _number_words(opens_word: Int32s, splits: Int64s) -> None:
    for row in range(len(splits) - 1):
        word = 0
        for token in range(splits[row], splits[row + 1]):
            word += opens_word[u(token)] if token > splits[row] else 0
            opens_word[u(token)] = word


@inline
def _characters_before(index: Int64s, position: int) -> int:
    block = u(position >> 6) * u(2)
    return position - i64(index[block]) - count_bits(index[block + u(1)] & (1 << (position & 63)) - 1)


@tight_loop
def _offsets(texts: Texts, ranges: Words, in_characters: bool, index: Int64s, starts: Int32s, ends: Int32s) -> None:
    """For each 64 bytes, `index` gets how many continuation bytes come before them, and which of theirs are."""
    data: Bytes = texts.data[texts.bounds[0] : texts.bounds[-1]]
    origin, continuations = texts.bounds[0], 0
    for block in range(len(index) // 2 if in_characters else 0):
        if 64 * block + 64 <= len(data):
            mask = bytes_between(data, 64 * block, 0x80, 0xBF)
        else:
            mask = u(0)
            for at in range(64 * block, len(data)):
                mask |= u(not starts_character(data[at])) << u(at & 63)
        index[2 * block], index[2 * block + 1] = continuations, mask
        continuations += count_bits(mask)
    for row in range(len(texts.bounds) - 1):
        first, last = texts.bounds[row] - origin, texts.bounds[row + 1] - origin
        tokens = range(ranges.row_splits[row], ranges.row_splits[row + 1])
        base = _characters_before(index, first) if in_characters else first
        if in_characters and _characters_before(index, last) - base < last - first:
            for token in tokens:
                starts[u(token)] = _characters_before(index, ranges.starts[u(token)] - origin) - base
                ends[u(token)] = _characters_before(index, ranges.ends[u(token)] - origin) - base
        else:
            for token in tokens:
                starts[u(token)] = ranges.starts[u(token)] - texts.bounds[row]
                ends[u(token)] = ranges.ends[u(token)] - texts.bounds[row]
