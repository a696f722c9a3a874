"""The fast way through a block of JSON lines: a kernel unescapes each text straight into an Arrow buffer.

The kernel copies the rest of each line aside with an empty string for the text, and msgspec checks and parses that
remainder in one call. Anything unusual in a block sends all of it the ordinary way, which alone judges a record bad.
"""

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import allocate, read_only
from tokenmill.formats.reading.arrays import strings
from tokenmill.formats.reading.blocks import PADDING, Block
from tokenmill.formats.reading.chunks import Reading
from tokenmill.formats.reading.contract import Rows
from tokenmill.formats.reading.json_records import parser_for
from tokenmill.formats.reading.utf8_scan import holds_utf8
from tokenmill.formats.reading.values import build_column
from tokenmill.kernels.intrinsics import bytes_between, copy16, i64, lowest_bit, u
from tokenmill.kernels.jit import inline, loop
from tokenmill.kernels.utf8 import Bytes, copy_bytes, write_character

_QUOTE, _BACKSLASH, _COLON, _COMMA, _LINE_FEED, _LETTER_U, _OPEN_BRACE, _CLOSE_BRACE = b'"\\:,\nu{}'
_SHORTEST_LINE = len('{"":""}\n')
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGIT = np.array([int(chr(byte), 16) if byte in b"0123456789abcdefABCDEF" else -1 for byte in range(256)])


def scan_block(reading: Reading, block: Block) -> Rows | None:
    """The block's rows, or None if it has to be read line by line."""
    text_field, *other_fields = reading.fields
    buffer, end = np.frombuffer(memoryview(block.data.obj), np.uint8), len(block.data)
    if buffer[end - 1] != _LINE_FEED:  # the file's last line, so nothing in the buffer follows it
        buffer[end], end = _LINE_FEED, end + 1
    data, options = read_only(buffer), reading.options
    if not holds_utf8(data, end):
        return None
    *parents, key = text_field.name.split(".")
    text, rest = allocate(end + PADDING, np.uint8), allocate(end + PADDING, np.uint8)
    bounds, starts = (allocate(end // _SHORTEST_LINE + 2, np.int64) for _ in range(2))
    limits = (len(parents) + 1, options.max_json_depth, options.record_limit)
    rows, blank_lines, rest_size = _scan(
        data, end, np.frombuffer(key.encode(), np.uint8), limits, text, bounds, starts, rest
    )
    if rows < 0 or (blank_lines and options.keep_blank_lines):
        return None
    parser = parser_for(tuple(field.name for field in reading.fields), reading)
    try:
        records = parser.decoder.decode_lines(rest[:rest_size])
        others = [
            build_column(reading, field, parser.column(records, index)) for index, field in enumerate(other_fields, 1)
        ]
    except ValueError:
        return None
    # The kernel knows a nested key by its depth, so see that it took the one under the right parents.
    if parents and (parser.column(records, 0).count("") < rows or any(text_field.name in record for record in records)):
        return None
    texts = strings(text[: bounds[rows]], bounds[: rows + 1].copy(), text_field.type)
    return Rows([texts, *others], starts[:rows] + block.position, blank_lines=blank_lines)


def scan_elements(reading: Reading, block: Block) -> tuple[Rows, int] | None:
    """For a block that starts at an element of an array: the rows before a later element, and where that starts."""
    buffer, end = np.frombuffer(memoryview(block.data.obj), np.uint8), len(block.data)
    buffer[end] = _LINE_FEED
    lines = allocate(end + PADDING, np.uint8)
    lines[:end] = buffer[:end]
    used = _onto_lines(read_only(buffer), end, lines)
    rows = scan_block(reading, Block(lines.data[:used], block.position)) if used else None
    return rows and (rows, used)


@loop
def _onto_lines(data: Bytes, end: int, lines: Bytes) -> int:
    """Make JSON lines of a copy of the elements, moving none of them. Gives the bytes of the whole lines.

    Needs a line feed at `end`, and padding after it. It stops at anything but objects with one comma between them.
    """
    at = used = depth = commas = 0
    while 0 <= at < end and data[0] == _OPEN_BRACE:
        byte = i64(data[u(at)])
        if depth == 0 and byte == _OPEN_BRACE and commas == (at > 0):
            if at:
                lines[u(at - 1)], used, commas = _LINE_FEED, at, 0
        elif byte == _LINE_FEED or (depth == 0 and byte == _COMMA):
            lines[u(at)] = 0x20
            commas += byte == _COMMA
        elif depth == 0:
            break
        at = _after_string(data, at + 1)[0] if byte == _QUOTE else after_space(data, at + 1)
        depth += (byte | 0x20 == _OPEN_BRACE) - (byte | 0x20 == _CLOSE_BRACE)
    return used


@loop
def _scan(
    data: Bytes,
    end: int,
    key: Bytes,
    limits: tuple[int, int, int],
    text: Bytes,
    bounds: NDArray[np.int64],
    starts: NDArray[np.int64],
    rest: Bytes,
) -> tuple[int, int, int]:
    """The number of rows (-1 to give up), of blank lines, and of bytes in `rest`.

    Needs a line feed at `end - 1`, which stops every search, and padding after it and after the outputs.
    """
    key_depth, deepest, longest = limits
    at = rows = blank_lines = written = rest_size = bounds[0] = 0
    while at < end:
        start = uncopied = at
        at = after_space(data, at)
        is_blank, depth, found = data[u(at)] == _LINE_FEED, 0, False
        if not is_blank and data[u(at)] != _OPEN_BRACE:
            return -1, 0, 0
        while not is_blank:
            byte = i64(data[u(at)])
            at += 1
            if byte == _QUOTE:
                first = at
                at, is_escaped = _after_string(data, at)
                if at < 0:
                    return -1, 0, 0
                length = at - 1 - first
                at = after_space(data, at)
                if depth != key_depth or data[u(at)] != _COLON:
                    continue
                if is_escaped:
                    return -1, 0, 0
                if _spells(data, first, length, key):
                    at = after_space(data, at + 1)
                    if found or data[u(at)] != _QUOTE:
                        return -1, 0, 0
                    rest_size = copy_bytes(rest, rest_size, data, uncopied, at + 1)
                    uncopied, written = unescape(data, at + 1, text, written)
                    if uncopied < 0:
                        return -1, 0, 0
                    at, found = uncopied + 1, True
            elif byte | 0x20 == _OPEN_BRACE:  # a bracket differs from its brace in this bit alone
                depth += 1
                if depth > deepest:
                    return -1, 0, 0
            elif byte | 0x20 == _CLOSE_BRACE:
                depth -= 1
                if depth == 0:
                    break
            elif byte == _LINE_FEED:
                return -1, 0, 0
        at = after_space(data, at)
        if data[u(at)] != _LINE_FEED or at - start > longest or not (found or is_blank):
            return -1, 0, 0
        at += 1
        if is_blank:
            blank_lines += 1
        else:
            rest_size = copy_bytes(rest, rest_size, data, uncopied, at)
            starts[u(rows)], bounds[u(rows + 1)] = start, written
            rows += 1
    return rows, blank_lines, rest_size


@inline
def after_space(data: Bytes, at: int) -> int:
    while data[u(at)] == 0x20 or data[u(at)] == 0x09 or data[u(at)] == 0x0D:
        at += 1
    return at


@inline
def _spells(data: Bytes, at: int, length: int, key: Bytes) -> bool:
    same = 0
    while length == len(key) and same < length and data[u(at + same)] == key[u(same)]:
        same += 1
    return same == length and length == len(key)


@inline
def _plain_bytes(data: Bytes, at: int) -> int:
    """How many of the next 64 bytes come before a quote, a backslash or a control character."""
    quotes, backslashes = bytes_between(data, at, _QUOTE, _QUOTE), bytes_between(data, at, _BACKSLASH, _BACKSLASH)
    count: int = lowest_bit(quotes | backslashes | bytes_between(data, at, 0, 0x1F))
    return count


@inline
def _after_string(data: Bytes, at: int) -> tuple[int, bool]:
    """The position after the closing quote, or -1, and whether the string has an escape."""
    is_escaped = False
    while True:
        count = _plain_bytes(data, at)
        at += count
        if count < 64:
            if data[u(at)] == _QUOTE:
                return at + 1, is_escaped
            if data[u(at)] != _BACKSLASH or data[u(at + 1)] == _LINE_FEED:
                return -1, is_escaped
            at, is_escaped = at + 2, True


@inline
def unescape(data: Bytes, at: int, text: Bytes, written: int) -> tuple[int, int]:
    """Append the string at `at` to `text`. Gives the position of its closing quote, or -1, and the new size."""
    while True:
        for step in range(0, 64, 16):
            copy16(text, written + step, data, at + step)
        count = _plain_bytes(data, at)
        at, written = at + count, written + count
        if count == 64:
            continue
        if data[u(at)] != _BACKSLASH:
            return at if data[u(at)] == _QUOTE else -1, written
        simple = _UNESCAPED[data[u(at + 1)]]
        if simple:
            text[u(written)] = simple
            at, written = at + 2, written + 1
            continue
        # Text that Python escaped is one \u after another, which needs no search.
        while True:
            code, at = _code_unit(data, at), at + 6
            if code >> 10 == 0xD800 >> 10:
                low, at = _code_unit(data, at), at + 6
                code = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF) if low >> 10 == 0xDC00 >> 10 else -1
            if code < 0 or code >> 11 == 0xD800 >> 11:
                return -1, written
            written = write_character(text, written, code)
            if data[u(at)] != _BACKSLASH or data[u(at + 1)] != _LETTER_U:
                break


@inline
def _code_unit(data: Bytes, at: int) -> int:
    """The value of the \\uXXXX at `at`, or a negative number."""
    code = 0 if data[u(at)] == _BACKSLASH and data[u(at + 1)] == _LETTER_U else -1
    for digit in range(2, 6):
        code = code << 4 | _HEX_DIGIT[data[u(at + digit)]]
    return code
