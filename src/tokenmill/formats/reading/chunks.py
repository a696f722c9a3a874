"""The units of work, and what reading one gives."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import pyarrow as pa

from tokenmill.errors import InputError
from tokenmill.formats.reading.column_types import JSON_TEXT
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.storage.files import Storage, StoredFile

SOURCE_FILE = "source_file"
SOURCE_POSITION = "source_position"
TRACE_FIELDS = (pa.field(SOURCE_FILE, pa.string()), pa.field(SOURCE_POSITION, pa.int64()))

BATCH_BYTES = 4 << 20
BATCH_ROWS = 1 << 16

# The forms of a piece.
ARRAY_FORM = "array"  # part of a JSON array
CSV_FORM = "csv"  # its empty texts and repeated headers are bad records
PARALLEL_FORM = "column "  # followed by the column's name
PARTITION_FORM = "partition"  # its folders' names fill kept columns that would be null
TAR_FORM = "tar"
UNPACKED_FORM = "unpacked"  # part of a compressed file; its range counts the unpacked bytes


class Piece(NamedTuple):
    """The records of `file` that start from `start` up to `end`, which count bytes, or rows in Parquet and Arrow.

    An `end` of None is the end of the file. `size` is the piece's share of the file's stored bytes.
    """

    file: StoredFile
    start: int
    end: int | None
    size: int
    form: str = ""
    """How it is read, where that is not plain from its name. A change in the rules needs a new form."""
    partners: tuple["Piece", ...] = ()
    """The same lines of its parallel files, whose bytes `size` includes."""

    @property
    def is_whole(self) -> bool:
        return not self.start and self.end is None

    @property
    def files(self) -> list[StoredFile]:
        return [self.file, *(partner.file for partner in self.partners)]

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
        return [(file.name, file.size, file.version, start, end) for file, start, end, *_ in self._sides]

    @property
    def _sides(self) -> list[Piece]:
        return [side for piece in self.pieces for side in (piece, *piece.partners)]

    @property
    def identity(self) -> str:
        """A digest that changes when the chunk's input does."""
        forms = [piece.form for piece in self._sides if piece.form]
        return hashlib.sha256(json.dumps([*self.sources, *forms]).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Reading:
    """What a worker needs, beside a chunk, to read it. Its size does not depend on the number of files."""

    options: ReadOptions
    texts: tuple[pa.Field, ...]
    """The columns to tokenize. A record that lacks one is rejected."""
    kept: tuple[pa.Field, ...] = ()
    compiled: bool = False
    """Whether the job is large enough to repay loading compiled kernels. The records are the same either way."""
    main_column: str = "text"
    """The column by which a CSV header, or a record in a JSON document, is recognised."""
    features: str = ""
    """The `huggingface` metadata of the columns that have `ClassLabel` names, if there are any."""

    @property
    def fields(self) -> tuple[pa.Field, ...]:
        return self.texts + self.kept

    @property
    def is_scanned(self) -> bool:
        """Whether JSON goes through the kernel, which unescapes the first text."""
        return self.compiled and bool(self.texts) and self.texts[0].type == pa.large_string()

    @cached_property
    def schema(self) -> pa.Schema:
        """The schema of every batch."""
        fields = [field.with_type(pa.large_string()) if field.type == JSON_TEXT else field for field in self.fields]
        return pa.schema([*fields, *TRACE_FIELDS], {"huggingface": self.features} if self.features else None)

    @cached_property
    def storage(self) -> Storage:
        return Storage(self.options.storage_option)


class Reject(NamedTuple):
    """A bad record. `position` is as in the column `source_position`; `line` is None where it is not known."""

    file: str
    position: int
    reason: str
    raw: bytes
    line: int | None = None
    element: Any = None
    """From a Beam transform: the element itself, to try again."""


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
