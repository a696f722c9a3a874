"""How a JSON file holds its records, which its name does not say for sure."""

import json
import re
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from tokenmill.errors import InputError
from tokenmill.formats.reading.json_structure import marks
from tokenmill.formats.reading.source import Source

_FIRST_BYTES = 1 << 16
_MOST_BYTES = 1 << 20
_LEAST_PIECE_BYTES = 4 << 20  # a cut costs a look at the megabyte after it
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_KEY = re.compile(rb"\s*(%s)\s*:\s*(\[\s*\{)?" % _STRING)
_GOES_ON = re.compile(rb'\s*[",}]|[ \t]')
_FIRST_KEY = re.compile(rb"\[\s*\{\s*(%s)" % _STRING)


class JsonLayout(NamedTuple):
    """`objects` follow each other and span lines. A `wrapped` array is a field of the one object in the file."""

    kind: Literal["lines", "array", "objects", "wrapped"]
    start: int = 0
    """How many bytes come before a wrapped array."""


def layout_of(source: Source) -> JsonLayout:
    """Whatever may be JSON Lines with a bad first record is taken for that."""
    for size in (_FIRST_BYTES, _MOST_BYTES):
        head = source.head(size)
        line, _, rest = head.lstrip().partition(b"\n")
        line = line.rstrip()
        if line.startswith(b"{") and line.endswith(b"}") and (rest.strip() or (len(head) < size and b"[" not in line)):
            return JsonLayout("lines")
        if len(head) < size:
            break
    if line.startswith(b"["):
        if source.format == "json":
            return JsonLayout("array")
        depths = marks(line)[1] if rest.strip() else ()
        is_a_line = 0 in depths or (rest.lstrip().startswith(b'{"') and not line.endswith((b"[", b",")))
        is_array = not is_a_line and re.match(rb"\s*\[\s*[{\]]", head)
        return JsonLayout("array" if is_array else "lines")
    if not line.startswith(b"{"):
        return JsonLayout("lines")
    if start := _wrapped_array(source, head, is_whole=len(head) < size):
        return JsonLayout("wrapped", start)
    return JsonLayout("objects" if rest.strip() and _GOES_ON.match(rest) else "lines")


def check_after_array(source: Source, rest: bytes) -> None:
    """Raise unless what follows a wrapped array only ends its object, and holds no more records."""
    try:
        fields = json.loads(b'{"":0' + rest)
    except (ValueError, RecursionError):
        raise InputError(f"{source.name}: it is cut short, or not valid JSON, after its array of records") from None
    for key, value in fields.items():
        if _is_record(source, {key: value}) or (isinstance(value, list) and _is_record(source, next(iter(value), 0))):
            raise _several(source, ["the first array", repr(key)])


def array_cuts(source: Source, layout: JsonLayout, chunk_bytes: int) -> list[int]:
    """Places where an element seems to start. Reading the part before each proves that one does."""
    key = _FIRST_KEY.search(source.head(_MOST_BYTES), layout.start)
    if not key:
        return []
    # No string can hold this, since its quotes would be escaped.
    element = re.compile(rb",\s*(\{)\s*%s\s*:" % re.escape(key[1]))
    size, cuts = source.piece.file.size, set()
    step = source.options.chunk_bytes or max(chunk_bytes, _LEAST_PIECE_BYTES)
    with source.stored(0) as file:
        for target in range(max(step, layout.start), size, step):
            file.seek(target)
            if not (first := element.search(window := file.read(_MOST_BYTES))):
                continue
            indices, depths = marks(memoryview(window)[first.start() :])
            # It may be an object within a record, so take the least deep of those that follow.
            level = depths[-1] + 1 + (layout.kind == "wrapped") if target + len(window) == size else depths.min()
            commas = (first.start() + indices[np.flatnonzero(depths == level)]).tolist()
            if found := next(filter(None, (element.match(window, comma) for comma in commas)), None):
                cuts.add(target + found.start(1))
    return [*sorted(cuts), size]


def _wrapped_array(source: Source, head: bytes, *, is_whole: bool) -> int:
    """Where the array of records starts, if the file is one object that has such a field and is no record itself."""
    indices, depths = marks(head)
    closed = np.flatnonzero(depths == 0)
    if len(closed) and head[indices[closed[0]] + 1 :].strip():
        return 0
    arrays, with_records = [], {}
    for mark in np.flatnonzero(depths == 1).tolist():
        if head[indices[mark]] in b"{," and (key := _KEY.match(head, indices[mark] + 1)):
            with suppress(ValueError, RecursionError, IndexError):
                if _is_record(source, {(name := json.loads(key[1])): None}):
                    return 0
                if key[2]:
                    arrays.append(key.start(2))
                    end = indices[mark + 2 + np.flatnonzero(depths[mark + 2 :] == 2)[0]]
                    if _is_record(source, json.loads(head[key.end(2) - 1 : end + 1])):
                        with_records[repr(name)] = key.start(2)
    if len(with_records) > 1:
        raise _several(source, list(with_records))
    # If no array has the column, the error about it had best list the columns of the only array there is.
    is_only = len(arrays) == 1 and is_whole and len(closed) and source.format == "json"
    return next(iter(with_records.values()), arrays[0] if is_only else 0)


def _is_record(source: Source, value: object) -> bool:
    name = source.reading.main_column
    return isinstance(value, dict) and (name in value or name.partition(".")[0] in value)


def _several(source: Source, places: list[str]) -> InputError:
    return InputError(f"{source.name}: it has text in {' and in '.join(places)}; save each as a file of its own")
