"""Lays out `tf.train.Example` messages, column by column.

A column is first encoded as the bodies of its rows' value lists, back to back. `put_examples` then wraps one body from
each column in the nested messages: Example > Features > map entry > Feature > BytesList, FloatList or Int64List.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engine.intrinsics import i64, store8, u
from tokenmill.engine.jit import inline, loop
from tokenmill.formats.varints import put_varint, varint_size

Bytes = NDArray[np.uint8]
Positions = NDArray[np.int64]

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
"""The field numbers of a Feature's alternatives."""

RECORD_HEAD, RECORD_TAIL = 12, 4
"""The bytes around a message: its length and that length's checksum, and then its own checksum."""


class Columns(NamedTuple):
    names: Bytes
    name_bounds: Positions  # [column], into `names`
    kinds: Positions  # [column] -> BYTES_LIST, FLOAT_LIST or INT64_LIST
    bodies: Bytes
    bounds: Positions  # [column, row], into `bodies`
    nulls: NDArray[np.bool_]  # [column, row]; a null has no feature


@loop
def put_integers(values: NDArray[np.integer], rows: Positions, out: Bytes, at: int, bounds: Positions) -> int:
    """Write `values` as varints from `out[at]`, and where each row's start in `bounds`. Needs 8 spare bytes."""
    for row in range(len(rows) - 1):
        bounds[row] = at
        for i in range(u(rows[row]), u(rows[row + 1])):
            value = i64(values[i])
            if value >> 21:
                at = put_varint(out, at, value)
            else:  # the usual case, with no branch on the length
                second, third = i64(value > 0x7F), i64(value > 0x3FFF)
                spread = value & 0x7F | (value & 0x3F80) << 1 | (value & 0x1FC000) << 2
                store8(out, at, spread | second << 7 | third << 15)
                at += 1 + second + third
    bounds[len(rows) - 1] = at
    return at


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
