"""Thrift's compact protocol, as far as Parquet's footers and page headers use it.

It reads only footers that pyarrow or we have written, never a user's file.
"""

import io
from typing import Any, NamedTuple

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST = range(1, 10)
STRUCT = 12
_RAW_WIDTHS = {TRUE: 0, FALSE: 0, BYTE: 1, DOUBLE: 8}


class Field(NamedTuple):
    """A typed value. A list's value is itself a `Field`: the type of its items, and the items."""

    kind: int
    value: Any


Struct = dict[int, Field]


def list_of(kind: int, items: list[Any]) -> Field:
    return Field(LIST, Field(kind, items))


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def int32_fields(*values: int) -> bytes:
    """The start of a struct whose fields are numbered from 1, none negative. It is quicker than `dumps`."""
    return b"".join([b"\x15" + varint(2 * value) for value in values])


def dumps(value: Any, kind: int = STRUCT) -> bytes:
    """A struct may be given as the bytes that this made of it before."""
    if kind in _RAW_WIDTHS or (kind == STRUCT and isinstance(value, bytes)):
        return bytes(value)
    if kind == BINARY:
        return varint(len(value)) + bytes(value)
    if kind == LIST:
        count = len(value.value)
        header = bytes([min(count, 15) << 4 | value.kind]) + (varint(count) if count >= 15 else b"")
        return header + b"".join(dumps(item, value.kind) for item in value.value)
    if kind == STRUCT:
        parts, previous = [], 0
        for number, field in sorted(value.items()):
            step, previous = number - previous, number
            header = bytes([step << 4 | field.kind]) if step < 16 else bytes([field.kind]) + dumps(number, I16)
            parts += [header, dumps(field.value, field.kind)]
        return b"".join(parts) + b"\0"
    return varint(value << 1 ^ value >> 63)


def load(stream: io.BytesIO, kind: int = STRUCT) -> Any:
    if kind in _RAW_WIDTHS:
        return stream.read(_RAW_WIDTHS[kind])
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == LIST:
        count, item_kind = divmod(stream.read(1)[0], 16)
        return Field(item_kind, [load(stream, item_kind) for _ in range(count if count < 15 else _read_varint(stream))])
    if kind == STRUCT:
        struct, number = {}, 0
        while header := stream.read(1)[0]:
            step, field_kind = divmod(header, 16)
            number = number + step if step else load(stream, I16)
            struct[number] = Field(field_kind, load(stream, field_kind))
        return struct
    zigzag = _read_varint(stream)
    return zigzag >> 1 ^ -(zigzag & 1)


def _read_varint(stream: io.BytesIO) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) > 127:
        number |= (byte & 127) << shift
        shift += 7
    return number | byte << shift
