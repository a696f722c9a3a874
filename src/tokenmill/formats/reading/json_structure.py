"""Where the brackets and commas of JSON text are, without parsing its values."""

import re

import numpy as np
from numpy.typing import NDArray

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
# Searching for quotes alone is several times faster. It fails, for `_STRING` to try, at a quote after two backslashes.
_USUAL_STRING = rb'"[^"]*+(?:(?<=[^\\]\\)"[^"]*+)*+(?<!\\)"'
# Passes over strings and scalars, up to a bracket or a comma. An open string ends the search.
_NEXT_MARK = re.compile(rb'(?:[^"\[\]{},]++|%s|%s)*+[\[\]{},]' % (_USUAL_STRING, _STRING), re.DOTALL)
_STRETCH_BYTES = 1 << 18
_DEPTH_STEP = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int64)


def marks(data: bytes | memoryview) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The index of each bracket and comma outside strings, and the depth after it."""
    matches = iter(_NEXT_MARK.scanner(data).match, None)  # type: ignore[attr-defined]
    indices = np.fromiter(map(re.Match.end, matches), np.int64) - 1
    return indices, np.cumsum(_DEPTH_STEP[np.frombuffer(data, np.uint8)[indices]])


def is_deeper_than(record: bytes, limit: int) -> bool:
    if len(record) <= limit or record.count(b"[") + record.count(b"{") <= limit:
        return False
    # A stretch at a time, so that a huge record costs little memory and a deep one is refused at once.
    view, start, depth, stretch = memoryview(record), 0, 0, _STRETCH_BYTES
    while True:
        indices, depths = marks(view[start : start + stretch])
        if depth + depths.max(initial=0) > limit:
            return True
        if start + stretch >= len(record):
            return False
        if len(indices):
            start, depth, stretch = start + int(indices[-1]) + 1, depth + int(depths[-1]), _STRETCH_BYTES
        else:
            stretch *= 4  # a long string
