"""The split patterns of byte-level BPE models, matched by hand-written kernels."""

from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int64s, Texts, Words, allocate
from tokenmill.engine import characters as c
from tokenmill.engine import split_patterns
from tokenmill.engine.characters import Classes
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, step_back

GPT2, GPT2_AFTER_DIGITS, CL100K, O200K = range(4)


class Pattern(NamedTuple):
    family: int
    max_digits: int = 1
    contractions: bool = True


def class_set(*classes: int) -> int:
    return sum(1 << value for value in classes)


LETTERS = class_set(c.UPPER, c.LOWER, c.CASELESS)
NUMBERS = class_set(c.NUMBER)
SYMBOLS = class_set(c.SYMBOL, c.APOSTROPHE, c.SLASH, c.MARK)
NEWLINES = class_set(c.NEWLINE)
BLANKS = class_set(c.SPACE, c.BLANK)
WHITE = BLANKS | NEWLINES
_LEADERS = SYMBOLS | BLANKS
_UPPERISH = class_set(c.UPPER, c.CASELESS, c.MARK)
_LOWERISH = class_set(c.LOWER, c.CASELESS, c.MARK)
_AFTER_SYMBOLS = class_set(c.NEWLINE, c.SLASH)

_NAMED, _CONTRACTION = split_patterns.PATTERNS, "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"

PATTERNS = {
    _NAMED["gpt2"]: Pattern(GPT2),
    _NAMED["cl100k"]: Pattern(CL100K, max_digits=3),
    _NAMED["qwen"]: Pattern(CL100K),
    _NAMED["o200k"]: Pattern(O200K, max_digits=3),
    _NAMED["o200k"].replace("{1,3}", "").replace(_CONTRACTION, ""): Pattern(O200K, contractions=False),  # Tekken
}
"""The regular expressions that the kernels reproduce."""


def split_pattern(texts: Texts, pattern: Pattern) -> Words:
    """Every match of the pattern. Matches tile the text."""
    row_splits = np.zeros(texts.rows + 1, np.int64)
    edges = allocate(texts.bounds[-1] - texts.bounds[0] + 1, np.int64)
    count = _split(pattern, c.pattern_classes(), texts.data, texts.bounds, row_splits, edges)
    return Words(row_splits, edges[:count], edges[1 : count + 1])


@tight_loop
def _split(
    pattern: Pattern,
    classes: Classes,
    data: Bytes,
    bounds: Int64s,
    row_splits: Int64s,
    edges: Int64s,
) -> int:
    count, edges[0] = 0, bounds[0]
    for row in range(len(bounds) - 1):
        at, end = bounds[row], bounds[row + 1]
        while at < end:
            if pattern.family <= GPT2_AFTER_DIGITS:
                at = _match_gpt2(pattern.family == GPT2_AFTER_DIGITS, classes, data, at, end)
            else:
                at = _match_modern(pattern, classes, data, at, end)
            count += 1
            edges[u(count)] = at
        row_splits[row + 1] = count
    return count


@inline
def _peek(classes: Classes, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The class of the character at `at` as a set, which is empty at the end, and the position after it."""
    if at >= end:
        return 0, end
    point, after = decode(data, at, end)
    return 1 << i64(classes[u(point)]), after


@inline
def _skip(members: int, classes: Classes, data: Bytes, at: int, end: int) -> int:
    while True:
        found, after = _peek(classes, data, at, end)
        if not found & members:
            return at
        at = after


@inline
def _skip_contraction(any_case: bool, data: Bytes, at: int, end: int) -> int:
    if at + 1 >= end or data[u(at)] != ord("'"):
        return at
    fold = 0x20 if any_case else 0
    first, second = i64(data[at + 1]), i64(data[at + 2]) if at + 2 < end else 0
    if any_case and first == 0xC5 and second == 0xBF:  # the long s folds to "s"
        return at + 3
    first, second = first | fold, second | fold
    if first == ord("s") or first == ord("t") or first == ord("m") or first == ord("d"):
        return at + 2
    if (second == ord("e") and (first == ord("r") or first == ord("v"))) or first == second == ord("l"):
        return at + 3
    return at


@inline
def _match_white(keep_before: int, classes: Classes, data: Bytes, at: int, end: int) -> int:
    """A run of white space leaves its last character to what follows, unless that is in `keep_before`."""
    stop = _skip(WHITE, classes, data, at, end)
    last = step_back(data, stop, at)
    return last if last > at and _peek(classes, data, stop, end)[0] & ~keep_before else stop


@inline
def _match_gpt2(digits_apart: bool, classes: Classes, data: Bytes, at: int, end: int) -> int:
    stop = _skip_contraction(False, data, at, end)
    if stop > at:
        return stop
    apart = NUMBERS if digits_apart else 0
    found, after = _peek(classes, data, at, end)
    if found & apart:
        return after
    if data[u(at)] == ord(" "):
        found, after = _peek(classes, data, after, end)
    if not found & ~(WHITE | apart):
        return _match_white(apart, classes, data, at, end)
    return _skip(LETTERS if found & LETTERS else SYMBOLS if found & SYMBOLS else NUMBERS, classes, data, after, end)


@inline
def _skip_cased_word(classes: Classes, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Where capitals followed by small letters end, else `at`; and where the capitals end."""
    word_end = at
    while True:
        found, after = _peek(classes, data, at, end)
        if not found & _UPPERISH:
            return (_skip(_LOWERISH, classes, data, at, end) if found & _LOWERISH else word_end), at
        at = after
        if found & _LOWERISH:
            word_end = at


@inline
def _match_modern(pattern: Pattern, classes: Classes, data: Bytes, at: int, end: int) -> int:
    first, after = _peek(classes, data, at, end)
    second = _peek(classes, data, after, end)[0]
    word = after if first & _LEADERS else at
    if pattern.family == CL100K:
        stop = _skip_contraction(True, data, at, end)
        if stop > at:
            return stop
        stop = _skip(LETTERS, classes, data, word, end)
        if stop > word:
            return stop
    else:
        stop, capitals_end = _skip_cased_word(classes, data, word, end)
        if stop == word and first & _LOWERISH & _LEADERS:  # a mark that leads no word is a word
            word = at
        elif stop == word:
            stop = capitals_end
        if stop > word:
            return _skip_contraction(True, data, stop, end) if pattern.contractions else stop
    if first & NUMBERS:
        for _ in range(pattern.max_digits - 1):
            found, further = _peek(classes, data, after, end)
            if found & NUMBERS:
                after = further
        return after
    if first & SYMBOLS or (data[u(at)] == ord(" ") and second & SYMBOLS):
        stop = _skip(SYMBOLS, classes, data, after, end)
        return _skip(NEWLINES if pattern.family == CL100K else _AFTER_SYMBOLS, classes, data, stop, end)
    for stop in range(_skip(WHITE, classes, data, at, end), at, -1):
        if data[u(stop - 1)] == ord("\n") or data[u(stop - 1)] == ord("\r"):
            return stop
    return _match_white(0, classes, data, at, end)
