"""What an output format provides: writing a shard, copying rows into one, and reading one back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Protocol

import pyarrow as pa

from tokenmill.formats.writing.options import WriteOptions

BLOCK_BYTES = 1 << 20


class Sink(Protocol):
    def write(self, data: bytes | memoryview | pa.Buffer, /) -> object: ...

    def tell(self) -> int: ...

    def replace_start(self, header: bytes) -> None: ...


class ShardEncoder(Protocol):
    """Writes one shard to its open files, either from rows or from other shards."""

    def write(self, rows: pa.Table) -> int:
        """Append the rows, and return about how many bytes they add to the finished shard."""

    def copy(self, files: Sequence[IO[bytes]], rows: range | None) -> None:
        """Append these rows of a finished shard, or all of them, without decoding them where that can be avoided."""

    def finish(self) -> None: ...


class ShardRows(Protocol):
    """Random access to one shard. `held_bytes` is the memory that it has taken so far."""

    held_bytes: int

    def row(self, number: int) -> pa.RecordBatch: ...


class ShardFormat(ABC):
    """A format set up for one schema. Its constructor raises `ConfigError` for what the format cannot hold."""

    suffixes: tuple[str, ...]
    """One for each file of a shard."""

    needs_tokens = False
    """Whether a shard with no tokens must not be written."""

    id_type: str | None = None
    """NumPy's name for the type of the stored ids, in a format that holds nothing else."""

    most_tokens: int | None = None
    """The most that one shard can hold."""

    def __init__(self, options: WriteOptions, schema: pa.Schema, max_id: int | None, tokenizer_name: str) -> None:
        self.options = options
        self.schema = schema
        self.tokenizer_name = tokenizer_name

    @abstractmethod
    def start(self, sinks: Sequence[Sink]) -> ShardEncoder:
        """Begin a shard, given one open file for each suffix."""

    @classmethod
    @abstractmethod
    def read(cls, files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The rows of a shard, given its open files and their names."""

    @classmethod
    @abstractmethod
    def open_rows(cls, files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> ShardRows:
        """As `read`, for rows in any order. The files stay open."""


def read_range(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    if len(data := file.read(stop - start)) != stop - start:
        raise ValueError("the file is shorter than its index says")
    return data


def copy_range(file: IO[bytes], start: int, stop: int, *targets: Callable[[bytes], object]) -> None:
    for at in range(start, stop, BLOCK_BYTES):
        block = read_range(file, at, min(at + BLOCK_BYTES, stop))
        for write in targets:
            write(block)
