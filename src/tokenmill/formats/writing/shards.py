"""Writes a stream of batches as numbered shards, in any output format."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Protocol

import numpy as np
import pyarrow as pa
import xxhash

from tokenmill.arrays.lists import count_items, to_lists
from tokenmill.errors import OutputError, TokenmillError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.row_groups import RowQueue
from tokenmill.formats.writing.shard_format import BLOCK_BYTES, ShardFormat
from tokenmill.storage.files import Storage, absolute, join
from tokenmill.storage.options import redact

SHARD_NAME = re.compile(
    r"part-[0-9-]+-\d{3,}\.(parquet|tfrecord|tfrecord\.gz|bin|bin\.index|idx|ds|ds\.index|ds\.metadata)"
)
"""Matches the name of every file of a shard."""

_FORMATS = {
    "parquet": ("parquet_shards", "ParquetFormat"),
    "tfrecord": ("tfrecord_shards", "TFRecordFormat"),
    "megatron": ("megatron_shards", "MegatronFormat"),
    "bin": ("flat_shards", "FlatFormat"),
    "llmc": ("flat_shards", "LlmcFormat"),
    "nanotron": ("flat_shards", "NanotronFormat"),
}
_GROUP_WEIGHT = 16 << 20
_FULL = 0.9


@dataclass(frozen=True)
class ShardFile:
    name: str
    size: int
    checksum: str


@dataclass(frozen=True)
class Shard:
    """A finished shard. Megatron and flat shards have ids first and then an index, or no files if there are no ids."""

    rows: int
    tokens: int
    files: tuple[ShardFile, ...]


class ShardLike(Protocol):
    """A `Shard`, or a manifest's entry for one."""

    @property
    def rows(self) -> int: ...

    @property
    def files(self) -> tuple[ShardFile, ...]: ...


class ShardWriter:
    """Writes rows of one schema. It pickles, and raises `ConfigError` at once for what the format cannot hold.

    `max_id` is the highest id that can occur, added tokens included. Nanotron's files record `tokenizer_name`.
    """

    def __init__(
        self,
        options: WriteOptions,
        schema: pa.Schema,
        *,
        max_id: int | None = None,
        storage: Storage | None = None,
        tokenizer_name: str = "",
    ) -> None:
        self.format = format_class(options.format)(options, schema, max_id, tokenizer_name)
        self.storage = storage or Storage()
        self._counted = counted_column(schema)

    def write(self, folder: str, chunk: int | str, batches: Iterable[pa.RecordBatch]) -> list[Shard]:
        """Write `part-CHUNK-000`, `part-CHUNK-001` and so on. No rows give no shards.

        The bytes depend on the rows alone, not on how they are batched, and a file appears only when it is whole,
        so a repeated or concurrent call for the same chunk is harmless. A `chunk` given as text (digits and dashes)
        goes into the name as it is.
        """
        feed = _Feed(self._checked(batches), self.format.options.shard_bytes)
        shards: list[Shard] = []
        while feed.has_rows():
            shards.append(self._write_shard(folder, chunk, len(shards), feed))
        return shards

    def write_empty(self, folder: str, chunk: int | str = 0) -> list[Shard]:
        """For a job with no rows at all: one empty shard, which keeps the schema, if the format allows it."""
        return [] if self.format.needs_tokens else [self._write_shard(folder, chunk, 0, _Feed((), 1))]

    def read(self, folder: str, shard: Shard) -> Iterator[pa.RecordBatch]:
        """The rows of a shard that such a writer wrote."""
        return read_shard_files(self.format.options.format, folder, shard, self.format.schema, self.storage)

    def names(self, chunk: int | str, number: int) -> list[str]:
        return [shard_stem(chunk, number) + suffix for suffix in self.format.suffixes]

    @contextmanager
    def create(self, folder: str, names: Sequence[str]) -> Iterator[list["HashingSink"]]:
        """Open a shard's files, which appear in this order when the block ends: an index never before its data."""
        with ExitStack() as stack:
            files = [stack.enter_context(self.storage.create(join(absolute(folder), name))) for name in names[::-1]]
            yield [HashingSink(name, file) for name, file in zip(names, files[::-1], strict=True)]

    def _write_shard(self, folder: str, chunk: int | str, number: int, feed: "_Feed") -> Shard:
        rows = tokens = 0
        with suppress(_Discard), self.create(folder, self.names(chunk, number)) as sinks:
            encoder = self.format.start(sinks)
            for group in feed.fill_shard(encoder.write):
                rows += group.num_rows
                tokens += sum(map(count_items, group[self._counted].chunks)) if self._counted else 0
                del group  # frees it before the next one is gathered
            if self.format.needs_tokens and not tokens:
                raise _Discard
            encoder.finish()
            return Shard(rows, tokens, tuple(sink.describe() for sink in sinks))
        return Shard(rows, 0, ())

    def _checked(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        schema = self.format.schema
        for batch in batches:
            if not batch.schema.equals(schema):
                raise two_schemas_error(schema, batch.schema)
            yield batch


def read_shard_files(
    format: str, folder: str, shard: ShardLike, schema: pa.Schema, storage: Storage
) -> Iterator[pa.RecordBatch]:
    """The rows of a shard of any format, with the columns in `schema`. Checksums are not compared."""
    if not shard.files:
        empty = to_lists(np.zeros(shard.rows + 1, np.int64), pa.nulls(0, pa.int32()))
        yield pa.record_batch([empty.cast(schema[0].type)], schema=schema)
        return
    with open_shard(folder, shard, storage) as files:
        yield from format_class(format).read(files, [file.name for file in shard.files], schema)


@contextmanager
def open_shard(folder: str, shard: ShardLike, storage: Storage) -> Iterator[list[IO[bytes]]]:
    """A shard's open files. A failure to decode them becomes an `OutputError` that names the shard."""
    with ExitStack() as stack, decoding(folder, shard):
        yield [stack.enter_context(storage.open(join(absolute(folder), file.name))) for file in shard.files]


@contextmanager
def decoding(folder: str, shard: ShardLike) -> Iterator[None]:
    try:
        yield
    except TokenmillError:
        raise
    except Exception as error:  # each decoder has exception types of its own
        if not shard.files or getattr(error, "errno", None):  # such as a full disk under a copy
            raise
        raise OutputError(f"cannot read {redact(join(folder, shard.files[0].name))}: {error}") from None


def two_schemas_error(*schemas: pa.Schema) -> OutputError:
    first, second = (", ".join(f"{field.name}: {field.type}" for field in schema) for schema in schemas)
    return OutputError(f"shards need one schema, but some rows have ({first}) and some ({second})")


def counted_column(schema: pa.Schema) -> str | None:
    """The column whose items are a shard's tokens."""
    return next((name for name in ("input_ids", "tokens", "chosen_ids") if name in schema.names), None)


def shard_stem(chunk: int | str, number: int) -> str:
    """The name of a shard's files, less the suffix."""
    return f"part-{chunk if isinstance(chunk, str) else _sortable(chunk, 5)}-{_sortable(number, 3)}"


def format_class(name: str) -> type[ShardFormat]:
    module, class_name = _FORMATS[name]
    found: type[ShardFormat] = getattr(import_module(f"tokenmill.formats.writing.{module}"), class_name)
    return found


def checksum(file: IO[bytes]) -> str:
    """The checksum of an open file, as a `ShardFile` states it."""
    return checksum_of(_digest(file))


def _digest(file: IO[bytes]) -> xxhash.xxh3_128:
    digest = xxhash.xxh3_128()
    while block := file.read(BLOCK_BYTES):
        digest.update(block)
    return digest


def checksum_of(digest: xxhash.xxh3_128) -> str:
    return f"xxh128:{digest.hexdigest()}"


class HashingSink:
    """Writes to a file, and keeps its size and checksum."""

    closed = False

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name = name
        self._file = file
        self._digest = xxhash.xxh3_128()
        self._size = 0

    def write(self, data: bytes | memoryview | pa.Buffer, /) -> None:
        view = memoryview(data)
        self._digest.update(view)
        self._size += view.nbytes
        self._file.write(view)

    def tell(self) -> int:
        return self._size

    def replace_start(self, header: bytes) -> None:
        """Overwrite the first bytes of the finished file. The checksum then takes a pass over all of it."""
        self._file.seek(0)
        self._file.write(header)
        self._file.flush()
        with open(self._file.name, "rb") as written:
            self._digest = _digest(written)

    def describe(self) -> ShardFile:
        return ShardFile(self._name, self._size, checksum_of(self._digest))


class _Discard(Exception):
    """Ends the block that creates a shard's files, so that they never appear."""


class _Feed:
    """Deals rows to shards in groups, each sized to fill its shard, going by the bytes that recent ones took."""

    def __init__(self, batches: Iterable[pa.RecordBatch], shard_bytes: int) -> None:
        self._queue = RowQueue(batches)
        self._shard_bytes = shard_bytes
        self._recent_bytes, self._recent_weight = 4.0, 1.0  # a cautious guess, for the first group

    def has_rows(self) -> bool:
        return self._queue.next_weight() > 0

    def fill_shard(self, write: Callable[[pa.Table], int]) -> Iterator[pa.Table]:
        """Pass one shard's groups to `write`, which returns the bytes that a group took, and yield each."""
        used = 0
        while used < _FULL * self._shard_bytes and self.has_rows():
            room = int(((1 + _FULL) / 2 * self._shard_bytes - used) * self._recent_weight / self._recent_bytes)
            if used and self._queue.next_weight() > room:
                break
            group, weight = self._queue.take(min(room, _GROUP_WEIGHT))
            size = max(write(group), 1)
            used += size
            self._recent_bytes, self._recent_weight = self._recent_bytes / 2 + size, self._recent_weight / 2 + weight
            yield group
            del group


def _sortable(number: int, width: int) -> str:
    """Digits that sort as the numbers do, even past the usual width: 998, 999, 999000001000."""
    return f"{number:0{width}d}" if number < 10**width else "9" * width + f"{number:09d}"
