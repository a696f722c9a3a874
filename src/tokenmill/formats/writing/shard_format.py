"""What an output format provides to the shard writer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import IO, Protocol

import pyarrow as pa

from tokenmill.formats.writing.options import WriteOptions


class Sink(Protocol):
    def write(self, data: bytes | memoryview | pa.Buffer, /) -> object: ...

    def tell(self) -> int: ...


class ShardEncoder(Protocol):
    """Writes one shard to its open files."""

    def write(self, rows: pa.Table) -> int:
        """Append the rows, and return about how many bytes they add to the finished shard."""

    def finish(self) -> None: ...


class ShardFormat(ABC):
    """A format set up for one schema. Its constructor raises `ConfigError` for what the format cannot hold."""

    suffixes: tuple[str, ...]
    """One for each file of a shard."""

    needs_tokens = False
    """Whether a shard with no tokens must not be written."""

    def __init__(self, options: WriteOptions, schema: pa.Schema, max_id: int | None) -> None:
        self.options = options
        self.schema = schema

    @abstractmethod
    def start(self, sinks: Sequence[Sink]) -> ShardEncoder:
        """Begin a shard, given one open file for each suffix."""

    @staticmethod
    @abstractmethod
    def read(files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The rows of a shard, given its open files and their names."""
