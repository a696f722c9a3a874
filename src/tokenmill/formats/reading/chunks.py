"""The units of work, and what reading one gives."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import pyarrow as pa

from tokenmill.errors import InputError
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.storage.files import Storage, StoredFile

SOURCE_FILE = "source_file"
SOURCE_POSITION = "source_position"
TRACE_FIELDS = (pa.field(SOURCE_FILE, pa.string()), pa.field(SOURCE_POSITION, pa.int64()))

BATCH_BYTES = 4 << 20
BATCH_ROWS = 1 << 16


class Piece(NamedTuple):
    """The records of `file` that start from `start` up to `end`, which count bytes, or rows in Parquet and Arrow.

    An `end` of None is the end of the file. `size` is the piece's share of the file's stored bytes.
    """

    file: StoredFile
    start: int
    end: int | None
    size: int

    @classmethod
    def whole(cls, file: StoredFile) -> Self:
        return cls(file, 0, None, file.size)


class Chunk(NamedTuple):
    """A part of one file, or a run of small files."""

    number: int
    pieces: tuple[Piece, ...]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def sources(self) -> list[tuple[str, int, str, int, int | None]]:
        """Each piece's file name, size and version, and its range. This holds no credentials."""
        return [(file.name, file.size, file.version, start, end) for file, start, end, _ in self.pieces]

    @property
    def identity(self) -> str:
        """A digest that changes when the chunk's input does."""
        return hashlib.sha256(json.dumps(self.sources).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Reading:
    """What a worker needs, beside a chunk, to read it. Its size does not depend on the number of files."""

    options: ReadOptions
    texts: tuple[pa.Field, ...]
    """The columns to tokenize. A record that lacks one is rejected."""
    kept: tuple[pa.Field, ...] = ()
    compiled: bool = False
    """Whether the job is large enough to repay loading compiled kernels. The records are the same either way."""

    @property
    def fields(self) -> tuple[pa.Field, ...]:
        return self.texts + self.kept

    @cached_property
    def schema(self) -> pa.Schema:
        """The schema of every batch."""
        return pa.schema(self.fields + TRACE_FIELDS)

    @property
    def storage(self) -> Storage:
        return Storage(self.options.storage_option)


class Reject(NamedTuple):
    """A bad record. `position` is as in the column `source_position`; `line` is None where it is not known."""

    file: str
    position: int
    reason: str
    raw: bytes
    line: int | None = None


@dataclass(frozen=True)
class ReadCounts:
    """`records` includes the `rejected`. `bytes` are stored bytes, and add up to the chunk's size."""

    records: int = 0
    rejected: int = 0
    blank_lines: int = 0
    title_lines: int = 0
    bytes: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    def check_rejected(self, options: ReadOptions, example: Reject | None = None) -> None:
        """Raise if too large a share of the records was rejected."""
        if self.rejected > options.max_rejected * self.records:
            shown = f"; for one, in {example.file}: {example.reason}" if example else ""
            raise InputError(
                f"{self.rejected:,} of {self.records:,} records are bad, "
                f"more than --max-rejected {options.max_rejected:g} allows{shown}"
            )


class ReadBatch(NamedTuple):
    """Good records, which may be none, with the bad ones met among them."""

    records: pa.RecordBatch
    rejects: list[Reject]
    counts: ReadCounts
