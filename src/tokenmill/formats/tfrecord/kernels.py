"""Lays out `tf.train.Example` messages, column by column.

A column is first encoded as the bodies of its rows' value lists, back to back. `put_examples` then wraps one body from
each column in the nested messages: Example > Features > map entry > Feature > BytesList, FloatList or Int64List.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.writing.varints import put_varint, varint_size
from tokenmill.kernels.intrinsics import i64, store8, u
from tokenmill.kernels.jit import inline, kernel, loop

Bytes = NDArray[np.uint8]
Positions = NDArray[np.int64]

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
"""The field numbers of a Feature's alternatives."""

RECORD_HEAD, RECORD_TAIL = 12, 4
"""The bytes around a message: its length and that length's checksum, and then its own checksum."""

_BLOCK = 256


class Columns(NamedTuple):
    names: Bytes
    name_bounds: Positions  # [column], into `names`
    kinds: Positions  # [column] -> BYTES_LIST, FLOAT_LIST or INT64_LIST
    bodies: Bytes
    bounds: Positions  # [column, row], into `bodies`
    nulls: NDArray[np.bool_]  # [column, row]; a null has no feature


@kernel
def put_integers(values: NDArray[np.integer], rows: Positions, out: Bytes, at: int, bounds: Positions) -> int:
    """Write `values` as varints from `out[at]`, and where each row's start in `bounds`. Needs 8 spare bytes."""
    spelled = np.empty(_BLOCK, np.uint32)
    for row in range(len(rows) - 1):
        bounds[row] = at
        for first in range(rows[row], rows[row + 1], _BLOCK):
            count = u(min(_BLOCK, rows[row + 1] - first))
            if _spell_short_varints(values, first, count, spelled):
                for i in range(count):
                    store8(out, at, spelled[i])
                    at += i64(spelled[i]) >> 24
            else:
                for i in range(count):
                    at = put_varint(out, at, i64(values[u(first) + i]))
    bounds[len(rows) - 1] = at
    return at


@inline
def _spell_short_varints(values: NDArray[np.integer], first: int, count: int, spelled: NDArray[np.uint32]) -> bool:
    """Put each varint in three bytes and its length in the fourth, with vector steps. False if one is longer."""
    high_bits = np.int32(0)
    for i in range(count):
        high_bits = np.int32(high_bits | (values[u(first) + i] >> 21 != 0))
        value = np.int32(values[u(first) + i])
        spread = value & 0x7F | (value & 0x3F80) << 1 | (value & 0x1FC000) << 2
        spelled[i] = spread | (0x3008080 if value > 0x3FFF else 0x2000080 if value > 0x7F else 0x1000000)
    return bool(high_bits == 0)


@loop
def put_strings(text: Bytes, strings: Positions, rows: Positions, out: Bytes, at: int, bounds: Positions) -> int:
    """As `put_integers`, for the strings `text[strings[i]:strings[i + 1]]`."""
    for row in range(len(rows) - 1):
        bounds[row] = at
        for i in range(rows[row], rows[row + 1]):
            at = _put_header(out, at, 1, strings[i + 1] - strings[i])
            at = _copy(out, at, text, strings[i], strings[i + 1])
    bounds[len(rows) - 1] = at
    return at


@loop
def put_examples(columns: Columns, out: Bytes, starts: Positions) -> None:
    """Write a message for each row, with room around it for the record's framing. `starts` gets the records' bounds."""
    at = 0
    for row in range(len(starts) - 1):
        starts[row] = at
        features = 0
        for column in range(len(columns.kinds)):
            if not columns.nulls[column, row]:
                features += _field_size(_sizes(columns, column, row)[2])
        at = _put_header(out, at + RECORD_HEAD, 1, features)
        for column in range(len(columns.kinds)):
            if not columns.nulls[column, row]:
                at = _put_entry(columns, column, row, out, at)
        at += RECORD_TAIL
    starts[len(starts) - 1] = at


@inline
def _put_entry(columns: Columns, column: int, row: int, out: Bytes, at: int) -> int:
    values, feature, entry = _sizes(columns, column, row)
    name_start, name_end = columns.name_bounds[column], columns.name_bounds[column + 1]
    start, end = columns.bounds[column, row], columns.bounds[column, row + 1]
    at = _put_header(out, at, 1, entry)
    at = _put_header(out, at, 1, name_end - name_start)
    at = _copy(out, at, columns.names, name_start, name_end)
    at = _put_header(out, at, 2, feature)
    at = _put_header(out, at, columns.kinds[column], values)
    if values > end - start:
        at = _put_header(out, at, 1, end - start)
    return _copy(out, at, columns.bodies, start, end)


@inline
def _sizes(columns: Columns, column: int, row: int) -> tuple[int, int, int]:
    """The sizes of the list of values, the Feature and the map entry."""
    values = columns.bounds[column, row + 1] - columns.bounds[column, row]
    if values and columns.kinds[column] != BYTES_LIST:
        values = _field_size(values)  # numbers are packed into one field
    feature = _field_size(values)
    name = columns.name_bounds[column + 1] - columns.name_bounds[column]
    return values, feature, _field_size(name) + _field_size(feature)


@inline
def _field_size(size: int) -> int:
    return 1 + varint_size(size) + size


@inline
def _put_header(out: Bytes, at: int, field: int, size: int) -> int:
    out[u(at)] = field << 3 | 2
    return put_varint(out, at + 1, size)


@inline
def _copy(out: Bytes, at: int, source: Bytes, start: int, end: int) -> int:
    for i in range(u(end - start)):
        out[u(at) + i] = source[u(start) + i]
    return at + end - start
