"""One type for a column across records and files. The result never depends on their order."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from tokenmill.arrays.lists import is_list

BIG_INTEGER = pa.decimal128(38, 0)
JSON_TEXT = pa.json_(pa.large_string())
"""Marks a column whose lists, objects and numbers come as their JSON text. In a batch it is one of large strings."""

_MOST_FIELDS = 1000
_SIMPLE = {str: pa.string(), bool: pa.bool_(), float: pa.float64()}
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BINARIES = (pa.binary(), pa.large_binary(), pa.binary_view())


class TypeConflictError(ValueError):
    """Values that no one column can hold as they are."""


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without what only concerns its layout in memory, which differs from writer to writer."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if is_list(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    return pa.string() if kind in _STRINGS else pa.binary() if kind in _BINARIES else kind


def unify(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """The type that holds the values of both plain types."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if is_list(first) and is_list(second):
        return pa.list_(unify(first.value_type, second.value_type))
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        ours, theirs = ({field.name: field.type for field in kind} for kind in (first, second))
        names = list(ours) if list(ours) == list(theirs) else _field_names(ours.keys() | theirs.keys())
        return pa.struct([(name, unify(ours.get(name, pa.null()), theirs.get(name, pa.null()))) for name in names])
    if _is_number(first) and _is_number(second):
        return _unify_numbers(first, second)
    if pa.types.is_timestamp(first) and pa.types.is_timestamp(second) and first.tz == second.tz:
        return max(first, second, key=lambda kind: ("s", "ms", "us", "ns").index(kind.unit))
    raise TypeConflictError(f"both {first} and {second}")


def type_of(values: Sequence[Any]) -> pa.DataType:
    """The type that holds these parsed JSON values."""
    found = pa.null()
    kinds = set(map(type, values))
    for kind in sorted(kinds - {type(None)}, key=str):
        alike = values if len(kinds) == 1 else [value for value in values if type(value) is kind]
        found = unify(found, _type_of_alike(kind, alike))
    return found


def has_empty_struct(kind: pa.DataType) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    return kind == pa.struct([]) or any(map(has_empty_struct, children))


def _type_of_alike(kind: type, values: Sequence[Any]) -> pa.DataType:
    if kind is int:
        if (largest := max(max(values), -min(values) - 1)) >= 10**BIG_INTEGER.precision:
            raise TypeConflictError(f"an integer of more than {BIG_INTEGER.precision} digits")
        return pa.int64() if largest < 2**63 else BIG_INTEGER
    if kind is list:
        return pa.list_(type_of(list(chain.from_iterable(values))))
    if kind is dict:
        names = _field_names(set(chain.from_iterable(values)))
        return pa.struct([(name, type_of([value.get(name) for value in values])) for name in names])
    return _SIMPLE[kind]


def _field_names(names: set[str]) -> list[str]:
    if len(names) > _MOST_FIELDS:
        raise TypeConflictError(f"objects with more than {_MOST_FIELDS:,} different keys")
    return sorted(names)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == BIG_INTEGER)


def _unify_numbers(*both: pa.DataType) -> pa.DataType:
    for is_alike in (pa.types.is_floating, pa.types.is_signed_integer, pa.types.is_unsigned_integer):
        if all(map(is_alike, both)):
            return max(both, key=lambda kind: kind.bit_width)
    if any(map(pa.types.is_floating, both)):
        return pa.float64()  # reading rejects an integer that this would round
    return BIG_INTEGER if BIG_INTEGER in both or pa.uint64() in both else pa.int64()
