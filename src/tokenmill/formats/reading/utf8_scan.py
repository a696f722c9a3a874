"""A check for UTF-8 that is several times quicker than Arrow's on text that is not ASCII."""

import numpy as np

from tokenmill.arrays.batch import Texts
from tokenmill.formats.reading.arrays import is_utf8
from tokenmill.kernels.intrinsics import bytes_between, lowest_bit, u
from tokenmill.kernels.jit import loop
from tokenmill.kernels.utf8 import Bytes

_TAIL_BYTES = 128


def are_utf8(texts: Texts) -> bool:
    """Whether the bounds are in order and every text is valid."""
    bounds = texts.bounds
    if bounds[0] < 0 or bounds[-1] > len(texts.data) or (bounds[1:] < bounds[:-1]).any():
        return False
    data = texts.data[bounds[0] : bounds[-1]]
    if (texts.data[bounds[bounds < bounds[-1]]] & 0xC0 == 0x80).any():
        return False
    # The kernel reads past its end, so Arrow checks the tail, from the start of a character that the kernel saw.
    end = max(len(data) - _TAIL_BYTES, 0)
    starts = np.flatnonzero(data[max(end - 4, 0) : end] & 0xC0 != 0x80)
    return holds_utf8(data, end) and is_utf8(data[max(end - 4, 0) + starts[-1] if len(starts) else 0 :])


@loop
def holds_utf8(data: Bytes, end: int) -> bool:
    """Checks 64 bytes at a time, with a bit for each. Reads 65 bytes past `end`, and may pass a character cut there."""
    owed = u(0)  # the continuation bytes that the characters before this stretch still need
    for at in range(0, end, 64):
        high = bytes_between(data, at, 0x80, 0xFF)
        if not high | owed:
            continue
        tails = bytes_between(data, at, 0x80, 0xBF)
        of_two, of_three = bytes_between(data, at, 0xC2, 0xF4), bytes_between(data, at, 0xE0, 0xF4)  # or more
        of_four = bytes_between(data, at, 0xF0, 0xF4)
        wrong = tails ^ (owed | of_two << u(1) | of_three << u(2) | of_four << u(3)) | high ^ (tails | of_two)
        # Overlong forms, surrogates, and what lies past U+10FFFF.
        wrong |= bytes_between(data, at, 0xE0, 0xE0) & bytes_between(data, at + 1, 0x80, 0x9F)
        wrong |= bytes_between(data, at, 0xF0, 0xF0) & bytes_between(data, at + 1, 0x80, 0x8F)
        wrong |= bytes_between(data, at, 0xED, 0xED) & bytes_between(data, at + 1, 0xA0, 0xBF)
        wrong |= bytes_between(data, at, 0xF4, 0xF4) & bytes_between(data, at + 1, 0x90, 0xBF)
        if wrong and at + lowest_bit(wrong) < end:
            return False
        owed = of_two >> u(63) | of_three >> u(62) | of_four >> u(61)
    return True
