"""Decode bytes to code points with their offsets, dividing ill-formed input as CPython's codecs do."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from tokenmill.arrays.batch import Encoded, Int32s, Int64s, OffsetUnit, Texts, Wanted, Words, allocate, read_only
from tokenmill.engine.slices import Slices, number_words
from tokenmill.engine.words import split_whitespace
from tokenmill.kernels.intrinsics import bytes_between, i64, lowest_bit, u
from tokenmill.kernels.jit import inline, loop
from tokenmill.kernels.utf8 import Bytes

ILL_FORMED = -1
DROP, FAIL = -1, -2
"""In place of a replacement character."""


class Decoding(NamedTuple):
    unit: int = 1  # bytes in a code unit: 1 for UTF-8, 2 for UTF-16, 4 for UTF-32
    big_endian: bool = True
    reads_mark: bool = False  # whether a byte-order mark picks the order, and is skipped
    for_ill_formed: int = 0xFFFD
    for_controls: int = 0xFFFD
    first_kept: int = 0  # code points below this are controls to replace


class _Characters(NamedTuple):
    row_splits: Int64s
    points: Int32s
    starts: Int32s
    ends: Int32s


class Decoder:
    """Each code point is a token. `fail(texts, row)` must raise: it gets a row that strict decoding refuses."""

    def __init__(self, decoding: Decoding, fail: Callable[[Texts, int], NoReturn]) -> None:
        self._decoding, self._fail = decoding, fail

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        splits, points, starts, ends = _decode_all(self._decoding, texts, wanted.offsets)
        if len(splits) <= texts.rows:
            self._fail(texts, len(splits) - 1)
        return Encoded(
            splits,
            points,
            _as_utf8(points).to_strings() if wanted.tokens else None,
            None if wanted.offsets == "none" else starts,
            None if wanted.offsets == "none" else ends,
            number_words(np.ones(len(points), np.int32), splits) if wanted.word_ids else None,
        )


class WhiteSpaceSplitter:
    """The runs between White_Space characters, in bytes that need not be valid UTF-8."""

    def __init__(self) -> None:
        self._slices = Slices(_split_at_white_space)

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        try:
            texts.to_arrow().validate(full=True)
        except pa.ArrowInvalid:
            return self._encode_repaired(texts, wanted)
        return self._slices.encode(texts, wanted)

    def _encode_repaired(self, texts: Texts, wanted: Wanted) -> Encoded:
        """Split a copy with U+FFFD for each ill-formed piece, and trace its characters back to the original bytes."""
        characters = _decode_all(Decoding(), texts, "byte")
        repaired = _as_utf8(characters.points)
        repaired = Texts(repaired.data, repaired.bounds[characters.row_splits])
        if wanted.offsets != "byte":
            return self._slices.encode(repaired, wanted)
        found = self._slices.encode(repaired, wanted._replace(offsets="char"))
        first = np.repeat(characters.row_splits[:-1], np.diff(found.row_splits))
        assert found.starts is not None and found.ends is not None
        return found._replace(
            starts=characters.starts[first + found.starts], ends=characters.ends[first + found.ends - 1]
        )


def _split_at_white_space(texts: Texts) -> Words:
    """As `str.split()` does, with U+001C to U+001F hidden from it, since they are not White_Space."""
    if _has_separators(texts.data[texts.bounds[0] : texts.bounds[-1]]):
        data = texts.data[: texts.bounds[-1]]
        texts = Texts(read_only(np.where(data >> 2 == 7, np.uint8(ord("x")), data)), texts.bounds)
    return split_whitespace(texts)


@loop
def _has_separators(data: Bytes) -> bool:
    whole = len(data) - len(data) % 64
    found = u(0)
    for at in range(0, whole, 64):
        found |= bytes_between(data, at, 0x1C, 0x1F)
    for at in range(whole, len(data)):
        found |= u(0x1C <= data[at] <= 0x1F)
    return found != 0


def _decode_all(decoding: Decoding, texts: Texts, unit: OffsetUnit) -> _Characters:
    """Under strict decoding, the rows before the first that fails."""
    most = int(texts.bounds[-1] - texts.bounds[0]) // decoding.unit + texts.rows + 1
    points, with_offsets = allocate(most, np.int32), unit != "none"
    starts, ends = (allocate(most if with_offsets else 1, np.int32) for _ in range(2))
    splits = np.zeros(texts.rows + 1, np.int64)
    rows = _decode(decoding, texts.data, texts.bounds, with_offsets, unit == "byte", splits, points, starts, ends)
    return _Characters(splits[: rows + 1], points[: splits[rows]], starts[: splits[rows]], ends[: splits[rows]])


def _as_utf8(points: Int32s) -> Texts:
    """Each code point as a text of its own."""
    data, bounds = allocate(4 * len(points), np.uint8), allocate(len(points) + 1, np.int64)
    _write_utf8(points, data, bounds)
    return Texts(read_only(data[: bounds[-1]]), bounds)


@loop
def _write_utf8(points: Int32s, data: Bytes, bounds: Int64s) -> None:
    at = bounds[0] = 0
    for index in range(len(points)):
        point = i64(points[index])
        if point < 0x80:
            data[u(at)] = point
            at += 1
        else:
            point = 0xFFFD if 0xD800 <= point < 0xE000 else point
            more = 1 + (point >= 0x800) + (point >= 0x10000)
            data[u(at)] = (0xFF80 >> more | point >> 6 * more) & 0xFF
            for step in range(1, more + 1):
                data[u(at + step)] = 0x80 | point >> 6 * (more - step) & 0x3F
            at += more + 1
        bounds[u(index + 1)] = at


@inline
def _step_utf8(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The code point at `at` and the position after it. An ill-formed piece is as long as it could be a valid start."""
    lead = i64(data[u(at)])
    if lead < 0x80:
        return lead, at + 1
    if lead < 0xC2 or lead > 0xF4 or at + 1 == end:
        return ILL_FORMED, at + 1
    second = i64(data[u(at + 1)]) ^ 0x80
    if lead < 0xE0:
        return ((lead & 0x1F) << 6 | second, at + 2) if second < 0x40 else (ILL_FORMED, at + 1)
    point = (lead & 0x0F) << 6 | second
    # Two bytes are enough to tell an overlong form, a surrogate or a value past U+10FFFF.
    if second >= 0x40 or ((point < 0x20 or point >> 5 == 0x1B) if lead < 0xF0 else u(point - 0x10) > u(0xFF)):
        return ILL_FORMED, at + 1
    third = i64(data[u(at + 2)]) ^ 0x80 if at + 2 < end else 0x40
    if third >= 0x40:
        return ILL_FORMED, at + 2
    if lead < 0xF0:
        return point << 6 | third, at + 3
    fourth = i64(data[u(at + 3)]) ^ 0x80 if at + 3 < end else 0x40
    return (point << 12 | third << 6 | fourth, at + 4) if fourth < 0x40 else (ILL_FORMED, at + 3)


@inline
def _unit_at(data: Bytes, at: int, unit: int, big_endian: bool) -> int:
    value = 0
    for index in range(unit):
        value = value << 8 | i64(data[u(at + (index if big_endian else unit - 1 - index))])
    return value


@inline
def _step_wide(data: Bytes, at: int, end: int, unit: int, big_endian: bool) -> tuple[int, int]:
    if at + unit > end:
        return ILL_FORMED, end
    point = _unit_at(data, at, unit, big_endian)
    if point < 0xD800 or 0xE000 <= point <= 0x10FFFF:
        return point, at + unit
    if unit == 4 or point >= 0xDC00:
        return ILL_FORMED, at + unit
    if at + 4 > end:
        return ILL_FORMED, end
    low = _unit_at(data, at + 2, 2, big_endian) - 0xDC00
    return (0x10000 + ((point - 0xD800) << 10 | low), at + 4) if 0 <= low < 0x400 else (ILL_FORMED, at + 2)


@inline
def _plain_run(data: Bytes, at: int, end: int, lowest: int) -> int:
    """How many bytes from `at` are ASCII from `lowest` up, and so can be copied in vector steps. May fall short."""
    reach = at
    while reach < end and reach + 64 <= len(data):
        plain = lowest_bit(~bytes_between(data, reach, lowest, 0x7F))
        reach += plain
        if plain < 64:
            break
    return min(reach, end) - at


@loop
def _decode(
    decoding: Decoding,
    data: Bytes,
    bounds: Int64s,
    with_offsets: bool,
    in_bytes: bool,
    splits: Int64s,
    points: Int32s,
    starts: Int32s,
    ends: Int32s,
) -> int:
    """Return how many rows were decoded, which is fewer than all after a strict failure."""
    unit, count = decoding.unit, 0
    for row in range(len(bounds) - 1):
        first, end, big_endian = bounds[row], bounds[row + 1], decoding.big_endian
        at, offset = first, 0
        if decoding.reads_mark and first + unit <= end:
            big_endian = _unit_at(data, first, unit, False) != 0xFEFF
            at += unit * (_unit_at(data, first, unit, big_endian) == 0xFEFF)
        while at < end:
            run = _plain_run(data, at, end, decoding.first_kept) if unit == 1 and data[u(at)] < 0x80 else 0
            if run:
                for index in range(run):
                    points[u(count + index)] = data[u(at + index)]
                for index in range(run * with_offsets):
                    starts[u(count + index)], ends[u(count + index)] = offset + index, offset + index + 1
                at, offset, count = at + run, offset + run, count + run
                continue
            if unit == 1:
                point, at = _step_utf8(data, at, end)
            else:
                point, at = _step_wide(data, at, end, unit, big_endian)
            after = at - first if in_bytes else offset + 1
            if point < decoding.first_kept:
                point = decoding.for_ill_formed if point == ILL_FORMED else decoding.for_controls
                if point == FAIL:
                    return row
            points[u(count)] = point
            if with_offsets:
                starts[u(count)], ends[u(count)] = offset, after
            offset = after
            count += point != DROP
        splits[row + 1] = count
    return len(bounds) - 1
