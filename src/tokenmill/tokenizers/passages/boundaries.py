"""The kernel that chooses where passages start and end, from the places of a text's tokens.

A gap is the place between two characters that are not white space, with any white space that lies between them.
A passage ends at the left of a gap, and starts at the right of one. All positions count bytes.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int32s, Int64s
from tokenmill.kernels.interpreted import run_kernel
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, starts_character, step_back
from tokenmill.tokenizers.passages.characters import (
    CLOSER,
    COMMA,
    FLAG,
    JOINER,
    LEADING_VOWEL,
    LOWER,
    MARK,
    NEWLINE,
    PUNCTUATION,
    STOP,
    UPPER,
    WHITE,
    WIDE_COMMA,
    WIDE_STOP,
    classes,
)

# The ranks of gaps, worst first.
_IN_GLYPH, _IN_WORD, _AT_PUNCTUATION, _SPACE, _CLAUSE, _DOUBTFUL_SENTENCE, _SENTENCE, _LINE, _PARAGRAPH = range(9)


class Spans(NamedTuple):
    """Span `i` is `data[starts[i]:ends[i]]`. Its tokens are `token_splits[i]:token_splits[i + 1]`."""

    starts: Int64s
    ends: Int64s
    token_splits: Int64s
    token_starts: Int32s  # from the start of the span


class Limits(NamedTuple):
    room: int  # how many of a span's tokens a passage may cover
    overlap: int  # how many of those it may share with the passage before
    fill: bool
    must_cut: bool  # even a span whose tokens fit


def find_passages(data: Bytes, spans: Spans, fences: Int64s, limits: Limits) -> Int64s:
    """A row for each passage: its span, start and end. `fences` has the start and end of each fenced block in turn."""
    found = np.empty(0, np.int64)
    count = len(spans.starts) + 4 * len(spans.token_starts) // (limits.room - limits.overlap)
    while 3 * count > len(found):
        found = np.empty(3 * count, np.int64)
        count = run_kernel(_cut_spans, len(spans.token_starts), classes(), data, spans, fences, limits, found)
    return found[: 3 * count].reshape(-1, 3)


@tight_loop
def _cut_spans(classes: Bytes, data: Bytes, spans: Spans, fences: Int64s, limits: Limits, found: Int64s) -> int:
    """Fill `found` as far as it goes, and return the number of passages."""
    room, overlap, fill, must_cut = limits
    count = fence = 0
    places = spans.token_starts
    for span in range(len(spans.starts)):
        origin, first, stop = spans.starts[span], spans.token_splits[span], spans.token_splits[span + 1]
        start = fresh = _skip_white(classes, data, origin, spans.ends[span])  # the overlap lies between the two
        end = _skip_white_back(classes, data, spans.ends[span], start)
        too_long = must_cut
        while fence > 0 and fences[fence - 1] > start:
            fence -= 1
        while fresh < end:
            first = _token_at(places, start - origin, first, stop)
            limit = origin + places[first + room] if first + room < stop else end
            if too_long and limit >= end:
                limit = start + 3 * (end - start) // 4
            too_long = False
            if limit <= fresh and start < fresh:
                start = fresh
                continue
            cut, shared = end, overlap
            if limit < end:
                while fence < len(fences) and fences[fence] <= limit:
                    fence += 1
                edge = max(fences[fence - 1], fresh) if fence else fresh
                in_block = fence % 2 == 1
                new = _token_at(places, fresh - origin, first, stop)
                width = max(min(first + room, stop - 1) - new, 0)
                half = origin + places[new + width // 2] if width else fresh
                quarter = origin + places[new + width // 4] if width else fresh
                at_fence = edge > fresh and (edge >= half or _skip_white(classes, data, edge, end) >= limit)
                if edge > fresh and in_block and not at_fence:  # a block that fits a passage goes into the next one
                    past = _token_at(places, edge - origin, first, stop) + room
                    at_fence = past >= stop or origin + places[past] >= fences[fence]
                if at_fence:
                    cut, shared = _skip_white_back(classes, data, edge, fresh), 0
                else:
                    cut = _best_end(classes, data, edge, quarter, limit if fill else half, limit, end)
            if 3 * count < len(found):
                found[3 * count], found[3 * count + 1], found[3 * count + 2] = span, start, cut
            count += 1
            fresh = _skip_white(classes, data, cut, end)
            if shared and fresh < end and first < stop:
                earliest = max(_token_at(places, cut - 1 - origin, first, stop) + 1 - shared, first)
                start = _best_start(classes, data, start, min(origin + places[earliest], cut), cut, fresh)
            else:
                start = fresh
    return count


@inline
def _token_at(places: Int32s, place: int, low: int, high: int) -> int:
    """The first of the tokens that start last at or before `place`, from `low` on."""
    first, step = low, 64
    while low + step < high and places[low + step] <= place:
        low, step = low + step, 2 * step
    high = min(high, low + step)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if places[middle] <= place else (low, middle)
    while low > first and places[low - 1] == places[low]:
        low -= 1
    return low


@inline
def _best_end(classes: Bytes, data: Bytes, start: int, quarter: int, half: int, limit: int, end: int) -> int:
    """The last of the best gaps from `half` to `limit`. It goes further back for a whole sentence or word."""
    while limit > start and not starts_character(data[limit]):
        limit -= 1
    best, cut = -1, _after(classes, data, start, end)[1]
    right = _skip_white(classes, data, limit, end)
    while best < _PARAGRAPH:
        left = _skip_white_back(classes, data, right, start)
        if left <= start or (left < half and best >= _SENTENCE) or (left < quarter and best >= _SPACE):
            break
        kind, previous = _before(classes, data, left, start)
        if left < right or kind >= PUNCTUATION or best < _IN_WORD:
            rank = _rank(classes, data, start, left, right, end)
            if rank > best and (left >= half or rank >= _SENTENCE or best < _SPACE <= rank or best < _IN_WORD):
                best, cut = rank, left
        right = previous
        if best >= _SENTENCE:  # only a line end can do better
            while right > half and not 10 <= data[right - 1] <= 13:
                right -= 1
            if right <= half:
                break
            right = _skip_white(classes, data, right, end)
    return cut


@inline
def _best_start(classes: Bytes, data: Bytes, start: int, earliest: int, cut: int, fresh: int) -> int:
    """Where to repeat `start:cut` from: the first sentence from `earliest` on, or else word, or else `fresh`."""
    while earliest > start and not starts_character(data[earliest]):
        earliest -= 1
    best, chosen = _IN_GLYPH, fresh
    left = max(_skip_white_back(classes, data, earliest, start), _after(classes, data, start, cut)[1])
    while left < cut:
        right = _skip_white(classes, data, left, cut)
        rank = _rank(classes, data, start, left, right, cut)
        if rank >= _SENTENCE:
            return right
        # Scripts of three bytes a character, such as Chinese and Thai, have no spaces to wait for.
        if min(rank, _SPACE) > best and (rank >= _SPACE or cut == fresh or data[right] >= 0xE0):
            best, chosen = min(rank, _SPACE), right
        left = _after(classes, data, right, cut)[1]
    return chosen


@inline
def _rank(classes: Bytes, data: Bytes, start: int, left: int, right: int, end: int) -> int:
    """How good the gap `left:right` is. Needs start < left and right < end."""
    lines, at = 0, left
    while at < right:
        kind, following = _after(classes, data, at, right)
        lines += kind == NEWLINE and not (data[at] == 13 and data[following] == 10)
        at = following
    if lines:
        return _LINE if lines == 1 else _PARAGRAPH
    before, at = _before(classes, data, left, start)
    after, mark = _after(classes, data, right, end)[0], before
    while mark == CLOSER and at > max(start, left - 12):
        mark, at = _before(classes, data, at, start)
    if left == right:
        if MARK <= after <= JOINER or JOINER <= before <= LEADING_VOWEL:
            return _IN_GLYPH
        if before == FLAG and after == FLAG and _in_flag(classes, data, start, left):
            return _IN_GLYPH
        if before < PUNCTUATION or CLOSER <= after <= WIDE_STOP:
            return _IN_WORD
    if mark == WIDE_STOP:
        return _SENTENCE
    if mark == WIDE_COMMA:
        return _CLAUSE
    if left == right:
        return _AT_PUNCTUATION
    if mark == STOP:
        return _DOUBTFUL_SENTENCE if after == LOWER or _is_abbreviation(classes, data, start, at) else _SENTENCE
    return _CLAUSE if mark == COMMA else _SPACE


@inline
def _is_abbreviation(classes: Bytes, data: Bytes, start: int, stop: int) -> bool:
    """Whether the mark at `stop` is a full stop after a word such as `J`, `Dr` or `e.g`."""
    at = stop - 2 if stop - 2 >= start and 97 <= data[stop - 1] <= 122 else stop - 1
    if data[stop] != 46 or at < start or data[at] >= 0x80:
        return False
    return data[at] == 46 or (classes[data[at]] == UPPER and (at == start or data[at - 1] < 48))


@inline
def _in_flag(classes: Bytes, data: Bytes, start: int, at: int) -> bool:
    inside = False
    while at > start and _before(classes, data, at, start)[0] == FLAG:
        at, inside = at - 4, not inside
    return inside


@inline
def _skip_white(classes: Bytes, data: Bytes, at: int, end: int) -> int:
    while at < end:
        kind, following = _after(classes, data, at, end)
        if kind < WHITE:
            break
        at = following
    return at


@inline
def _skip_white_back(classes: Bytes, data: Bytes, at: int, start: int) -> int:
    while at > start:
        kind, previous = _before(classes, data, at, start)
        if kind < WHITE:
            break
        at = previous
    return at


@inline
def _after(classes: Bytes, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The class of the character at `at`, and where it ends."""
    point, at = decode(data, at, end)
    return classes[point], at


@inline
def _before(classes: Bytes, data: Bytes, at: int, start: int) -> tuple[int, int]:
    """The class of the character that ends at `at`, and where it starts."""
    previous = step_back(data, at, start)
    return classes[decode(data, previous, at)[0]], previous
