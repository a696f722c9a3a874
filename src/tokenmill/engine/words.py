"""Words as byte ranges, split at white space or as BERT splits them. See `patterns` for the regular expressions."""

from collections.abc import Sequence

import numpy as np

from tokenmill.arrays.batch import Int32s, Int64s, Texts, Words, allocate, read_only
from tokenmill.engine import characters
from tokenmill.engine.characters import OPENER, WHITE, WORD, CharacterSet, Classes
from tokenmill.engine.table import Positions
from tokenmill.kernels.bits import list_bits
from tokenmill.kernels.intrinsics import bytes_between, i64, lowest_bit, prefetch, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, copy_bytes, decode


def split_whitespace(texts: Texts) -> Words:
    """The words of `str.split()`."""
    most = (texts.bounds[-1] - texts.bounds[0]) // 2 + texts.rows + 64
    words = Words(np.zeros(texts.rows + 1, np.int64), allocate(most, np.int64), allocate(most, np.int64))
    _split_whitespace(characters.python_spaces(), texts.data, texts.bounds, words, np.zeros(64, np.uint8))
    return _trimmed(words)


def split_classes(texts: Texts, classes: Classes) -> Words:
    """Split by the classes `WORD`, `OPENER`, `PUNCTUATION` and `WHITE`."""
    most = texts.bounds[-1] - texts.bounds[0] + 1
    words = Words(np.zeros(texts.rows + 1, np.int64), allocate(most, np.int64), allocate(most, np.int64))
    _split_classes(classes, texts.data, texts.bounds, words)
    return _trimmed(words)


def split_bert(texts: Texts) -> Words:
    """The words of the library's `BertPreTokenizer`, without any normalisation."""
    return split_classes(texts, characters.bert_classes())


def gather(data: Bytes, starts: Positions, ends: Positions) -> Texts:
    """Copy byte ranges into texts of their own."""
    copied, bounds = allocate(int(ends.sum() - starts.sum()) + 16, np.uint8), allocate(len(starts) + 1, np.int64)
    _gather(data, starts, ends, copied, bounds)
    return Texts(read_only(copied[: bounds[-1]]), bounds)


def take(texts: Texts, numbers: Positions) -> Texts:
    """Copy the texts that have these numbers."""
    numbers = numbers.astype(np.int32, copy=False)  # one type, so that the kernels are compiled once
    bounds = allocate(len(numbers) + 1, np.int64)
    _add_up_sizes(texts.bounds, numbers, bounds)
    copied = allocate(bounds[-1] + 16, np.uint8)
    _take(texts, numbers, copied)
    return Texts(read_only(copied[: bounds[-1]]), bounds)


def join(parts: Sequence[Texts]) -> Texts:
    """The texts of each part in turn."""
    data = np.concatenate([part.data[part.bounds[0] : part.bounds[-1]] for part in parts])
    return Texts(read_only(data), np.cumsum(np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])))


def _trimmed(words: Words) -> Words:
    return Words(words.row_splits, words.starts[: words.row_splits[-1]], words.ends[: words.row_splits[-1]])


@tight_loop
def _gather(data: Bytes, starts: Positions, ends: Positions, copied: Bytes, bounds: Int64s) -> None:
    at = bounds[0] = 0
    for word in range(len(starts)):
        prefetch(data, starts[u(min(word + 16, len(starts) - 1))])
        at = copy_bytes(copied, at, data, i64(starts[word]), i64(ends[word]))
        bounds[word + 1] = at


@tight_loop
def _add_up_sizes(bounds: Int64s, numbers: Int32s, totals: Int64s) -> None:
    total = totals[0] = 0
    for index in range(len(numbers)):
        total = totals[index + 1] = total + bounds[u(numbers[index] + 1)] - bounds[u(numbers[index])]


@tight_loop
def _take(texts: Texts, numbers: Int32s, copied: Bytes) -> None:
    at = 0
    for number in numbers:
        at = copy_bytes(copied, at, texts.data, texts.bounds[u(number)], texts.bounds[u(number + 1)])


@inline
def _space_masks(data: Bytes, at: int) -> tuple[int, int]:
    """For 64 bytes: those that are ASCII white space, and those that may start a wider one."""
    spaces = bytes_between(data, at, 0x09, 0x0D) | bytes_between(data, at, 0x1C, 0x20)
    return spaces, bytes_between(data, at, 0xC2, 0xC2) | bytes_between(data, at, 0xE1, 0xE3)


@tight_loop
def _split_whitespace(wide_spaces: CharacterSet, data: Bytes, bounds: Int64s, words: Words, tail: Bytes) -> None:
    opened = closed = 0
    for row in range(len(bounds) - 1):
        end = bounds[row + 1]
        space_before, spilled = u(1), u(0)
        # The text is followed by imagined spaces, which close its last word.
        for at in range(bounds[row], end + 1, 64):
            if at + 64 <= len(data):
                spaces, suspects = _space_masks(data, at)
            else:
                for index in range(end - at):
                    tail[index] = data[at + index]
                spaces, suspects = _space_masks(tail, 0)
            past_end = ~u(0) << u(end - at) if end - at < 64 else u(0)
            spaces, suspects, spilled = spaces | spilled | past_end, suspects & ~past_end, u(0)
            while suspects:
                bit = lowest_bit(suspects)
                suspects &= suspects - u(1)
                point, after = decode(data, at + bit, end)
                if wide_spaces[u(point)]:
                    covered = u((1 << after - at - bit) - 1)
                    spaces |= covered << u(bit)
                    spilled = covered >> u(1) >> u(63 - bit)
            changes = spaces ^ (spaces << u(1) | space_before)
            space_before = spaces >> u(63)
            opened = list_bits(changes & ~spaces, at, words.starts, opened)
            closed = list_bits(changes & spaces, at, words.ends, closed)
        words.row_splits[row + 1] = closed


@tight_loop
def _split_classes(classes: Classes, data: Bytes, bounds: Int64s, words: Words) -> None:
    count = 0
    for row in range(len(bounds) - 1):
        at, end, in_word = bounds[row], bounds[row + 1], False
        while at < end:
            point, after = decode(data, at, end)
            found = i64(classes[u(point)])
            if found != WHITE:
                words.starts[u(count)] = at
                count += (found != WORD) | (not in_word)
                words.ends[u(count - 1)] = after
            at, in_word = after, found <= OPENER
        words.row_splits[row + 1] = count
