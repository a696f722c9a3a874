"""The fast way through flat JSON lists of strings or whole numbers, such as words, tags and ids."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import allocate
from tokenmill.arrays.lists import nest, to_arrow
from tokenmill.formats.reading.arrays import strings
from tokenmill.formats.reading.blocks import PADDING
from tokenmill.formats.reading.json_scan import after_space, unescape
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import loop
from tokenmill.kernels.utf8 import Bytes

_OPEN, _CLOSE, _QUOTE, _COMMA, _MINUS, _ZERO = b'[]",-0'
_MOST_DIGITS = 18


def parse_lists(values: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
    """A column from the `msgspec.Raw` of each list, or None if any value is anything else, or has a null in it."""
    if set(map(type, values)) != {msgspec.Raw}:
        return None
    data = np.frombuffer(b"".join([*values, bytes(PADDING)]), np.uint8)
    of_strings = kind.value_type == pa.string()
    splits, items = np.zeros(len(values) + 1, np.int64), allocate(len(data) // 2 + 1, np.int64)
    text = allocate(len(data) if of_strings else 0, np.uint8)
    if len(data) >= 2**31 or not _parse(data, of_strings, splits, items, text):
        return None
    count = int(splits[-1])
    if of_strings:
        return nest(splits, strings(text[: items[count]], items[: count + 1], pa.string()))
    numbers = items[1 : count + 1].astype(f"i{kind.value_type.byte_width}")
    return nest(splits, to_arrow(numbers)) if np.array_equal(numbers, items[1 : count + 1]) else None


@loop
def _parse(data: Bytes, of_strings: bool, splits: NDArray[np.int64], items: NDArray[np.int64], text: Bytes) -> bool:
    """Item `i` is the number `items[i + 1]`, or the string `text[items[i]:items[i + 1]]`.

    `data` holds valid JSON values, one straight after the other, and then zeros.
    """
    at = count = value = items[0] = 0
    for row in range(len(splits) - 1):
        if data[u(at)] != _OPEN:
            return False
        at = after_space(data, at + 1)
        while data[u(at)] != _CLOSE:
            if of_strings:
                if data[u(at)] != _QUOTE:
                    return False
                at, value = unescape(data, at + 1, text, value)
                if at < 0:
                    return False
                at += 1
            else:
                is_negative = data[u(at)] == _MINUS
                first = at = at + is_negative
                value = 0
                while _ZERO <= data[u(at)] <= _ZERO + 9:
                    at, value = at + 1, 10 * value + i64(data[u(at)]) - _ZERO
                if not 0 < at - first <= _MOST_DIGITS:
                    return False
                value = -value if is_negative else value
            count += 1
            items[u(count)] = value
            at = after_space(data, at)
            if data[u(at)] == _COMMA:
                at = after_space(data, at + 1)
            elif data[u(at)] != _CLOSE:
                return False
        at, splits[row + 1] = at + 1, count
    return True
