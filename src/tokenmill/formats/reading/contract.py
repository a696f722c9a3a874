"""What an input format provides. `registry` lists the formats."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.formats.reading import column_types
from tokenmill.formats.reading.chunks import Piece
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.source import Source
from tokenmill.options import suggestion

RAW_BYTES_OF_OVERSIZED = 1 << 16
_BYTES_CHECKED_FOR_A_MIX = 4 << 20


class BadRecord(NamedTuple):
    position: int
    reason: str
    raw: bytes


class Rows(NamedTuple):
    """A few megabytes of records from one file.

    There is a column for each of `source.reading.fields`, of that field's type, with valid UTF-8 and with no null
    among the texts; `columns.conform` makes such rows from any others. `positions` say where the records start.
    """

    columns: Sequence[pa.Array]
    positions: NDArray[np.int64]
    bad: Sequence[BadRecord] = ()
    blank_lines: int = 0
    title_lines: int = 0


class FoundColumns(NamedTuple):
    """The types of those wanted columns that a file has, and the names of all its columns."""

    types: Mapping[str, pa.DataType]
    names: Sequence[str]
    features: Mapping[str, Any] = {}
    """What `datasets` recorded about those of them that have `ClassLabel` names."""


def _whole(source: Source, chunk_bytes: int) -> list[Any]:
    return []


def byte_cuts(source: Source, chunk_bytes: int) -> list[int]:
    """Even byte ranges, for a format whose records can be found from any byte."""
    size = source.piece.file.size
    count = -(-size // chunk_bytes) if source.is_plain else 1
    return [size * number // count for number in range(1, count + 1)]


class Format(NamedTuple):
    read: Callable[[Source], Iterator[Rows]]
    find_columns: Callable[[Source, Sequence[str], bool], FoundColumns]
    """Look for the named columns: in every record if the flag is set, else in the first few."""
    cuts: Callable[[Source, int], list[int]] = _whole
    """Where each piece of a large file ends, for pieces of about so many bytes; none if it cannot be cut."""
    finer: Callable[[Source, int], list[Piece]] = _whole
    """Pieces to use in place of those, if any, unless an output was begun with those."""
    has_lines: bool = False
    """Whether positions count bytes of text. If not, they count records from 0."""
    unify: Callable[[pa.DataType, pa.DataType], pa.DataType] = column_types.unify
    """The type that holds a column of two such files."""


def are_settled(types: Mapping[str, pa.DataType], names: Sequence[str], bytes_seen: int) -> bool:
    """Whether the search for types in JSON may stop. No value can widen a string, and reading refuses others."""
    return bytes_seen >= _BYTES_CHECKED_FOR_A_MIX and all(types.get(name) == pa.string() for name in names)


def no_rows(fields: Sequence[pa.Field]) -> Rows:
    return Rows([pa.nulls(0, field.type) for field in fields], np.zeros(0, np.int64))


def too_large(options: ReadOptions) -> str:
    return f"the record is larger than {options.max_record_size}; if that is as it should be, raise --max-record-size"


def oversized(options: ReadOptions, position: int, raw: bytes | bytearray | memoryview) -> BadRecord:
    return BadRecord(position, too_large(options), bytes(raw[:RAW_BYTES_OF_OVERSIZED]))


def no_column(place: str, name: str, names: Sequence[str]) -> str:
    near = suggestion(name, list(names))
    shown = ", ".join(repr(other[:40]) for other in names[:20]) + (", ..." if len(names) > 20 else "")
    return f"{place}: there is no column {name!r}; the columns are {shown}{near or '.'}"


def conflict_message(place: str, name: str, problem: object, declared: str = "json") -> str:
    return f"{place}: column {name!r} holds {problem}; to keep its values as text, pass --keep-type {name}={declared}"
