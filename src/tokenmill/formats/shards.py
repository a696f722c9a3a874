"""Writes a stream of batches as numbered shards, in any output format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import IO

import pyarrow as pa
import xxhash

from tokenmill.errors import OutputError
from tokenmill.formats.lists import list_items
from tokenmill.formats.row_groups import RowQueue
from tokenmill.formats.shard_format import ShardEncoder, ShardFormat
from tokenmill.formats.storage import Storage, absolute, join
from tokenmill.formats.write_options import WriteOptions

SHARD_NAME = re.compile(r"part-[0-9-]+-\d{3,}\.(parquet|tfrecord|tfrecord\.gz|bin|idx)")
"""Matches the name of every file of a shard."""

_FORMATS = {
    "parquet": ("parquet_shards", "ParquetFormat"),
    "tfrecord": ("tfrecord_shards", "TFRecordFormat"),
    "megatron": ("megatron_shards", "MegatronFormat"),
}
_GROUP_WEIGHT = 32 << 20
_FULL = 0.9


@dataclass(frozen=True)
class ShardFile:
    name: str
    size: int
    checksum: str


@dataclass(frozen=True)
class Shard:
    """A finished shard. It is one file, or for Megatron a `.bin` and an `.idx`."""

    rows: int
    tokens: int
    files: tuple[ShardFile, ...]


class ShardWriter:
    """Writes rows of one schema. It pickles, and raises `ConfigError` at once for what the format cannot hold.

    `max_id` is the highest id that can occur, added tokens included. A shard's `tokens` is the number of list items
    in `token_columns`, which defaults to `input_ids`, or to `tokens` where there are no ids.
    """

    def __init__(
        self,
        options: WriteOptions,
        schema: pa.Schema,
        *,
        max_id: int | None = None,
        token_columns: Sequence[str] | None = None,
        storage: Storage | None = None,
    ) -> None:
        self.format = format_class(options.format)(options, schema, max_id)
        self.storage = storage or Storage()
        if token_columns is None:
            token_columns = [name for name in ("input_ids", "tokens") if name in schema.names][:1]
        self._token_columns = tuple(token_columns)

    def write(self, folder: str, chunk: int | str, batches: Iterable[pa.RecordBatch]) -> list[Shard]:
        """Write `part-CHUNK-000`, `part-CHUNK-001` and so on. No rows give no shards.

        The bytes depend on the rows alone, not on how they are batched, and a file appears only when it is whole,
        so a repeated or concurrent call for the same chunk is harmless. A `chunk` given as text (digits and dashes)
        goes into the name as it is.
        """
        queue = RowQueue(self._checked(batches))
        budget = _Budget(self.format.options.shard_bytes)
        shards: list[Shard] = []
        while queue.next_weight():
            rows = tokens = 0
            with self._open(folder, chunk, len(shards)) as (encoder, sinks):
                budget.start_shard()
                while (next_weight := queue.next_weight()) and (not rows or budget.has_room(next_weight)):
                    group, weight = queue.take(budget.group_weight())
                    budget.spend(weight, encoder.write(group))
                    rows += group.num_rows
                    tokens += sum(_count_items(group[name]) for name in self._token_columns)
                    del group  # frees it before the next one is gathered
            shards.append(Shard(rows, tokens, tuple(sink.describe() for sink in sinks)))
        return shards

    def write_empty(self, folder: str, chunk: int | str = 0) -> list[Shard]:
        """For a job with no rows at all: one empty shard, which keeps the schema, if the format allows it."""
        if not self.format.allows_empty:
            return []
        with self._open(folder, chunk, 0) as (_, sinks):
            pass
        return [Shard(0, 0, tuple(sink.describe() for sink in sinks))]

    def _checked(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        schema = self.format.schema
        for batch in batches:
            if not batch.schema.equals(schema):
                raise OutputError(
                    f"shards need one schema, but ({_columns(batch.schema)}) follows ({_columns(schema)})"
                )
            yield batch

    @contextmanager
    def _open(self, folder: str, chunk: int | str, number: int) -> Iterator[tuple[ShardEncoder, list["_HashingSink"]]]:
        stem = f"part-{chunk if isinstance(chunk, str) else _sortable(chunk, 5)}-{_sortable(number, 3)}"
        with ExitStack() as stack:
            # Files appear in reverse order of opening, so an index never appears before its data.
            names = [stem + suffix for suffix in reversed(self.format.suffixes)]
            files = {name: stack.enter_context(self.storage.create(join(absolute(folder), name))) for name in names}
            sinks = [_HashingSink(name, files[name]) for name in reversed(names)]
            encoder = self.format.start(sinks)
            yield encoder, sinks
            encoder.finish()


def format_class(name: str) -> type[ShardFormat]:
    module, class_name = _FORMATS[name]
    found: type[ShardFormat] = getattr(import_module(f"tokenmill.formats.{module}"), class_name)
    return found


def checksum(file: IO[bytes]) -> str:
    """The checksum of an open file, as a `ShardFile` states it."""
    digest = xxhash.xxh3_128()
    while block := file.read(1 << 22):
        digest.update(block)
    return _label(digest)


def _label(digest: xxhash.xxh3_128) -> str:
    return f"xxh128:{digest.hexdigest()}"


class _HashingSink:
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

    def describe(self) -> ShardFile:
        return ShardFile(self._name, self._size, _label(self._digest))


class _Budget:
    """Sizes each group of rows to fill the shard, going by the bytes that the group before it took."""

    def __init__(self, shard_bytes: int) -> None:
        self._shard_bytes = shard_bytes
        self._used = 0
        self._bytes_per_weight = 4.0  # a cautious guess, for the first group

    def start_shard(self) -> None:
        self._used = 0

    def has_room(self, weight: int) -> bool:
        return self._used < _FULL * self._shard_bytes and weight <= self._room()

    def group_weight(self) -> int:
        return min(_GROUP_WEIGHT, self._room())

    def spend(self, weight: int, size: int) -> None:
        self._used += size
        self._bytes_per_weight = max(size, 1) / weight

    def _room(self) -> int:
        return int(((1 + _FULL) / 2 * self._shard_bytes - self._used) / self._bytes_per_weight)


def _sortable(number: int, width: int) -> str:
    """Digits that sort as the numbers do, even past the usual width: 998, 999, 999000001000."""
    return f"{number:0{width}d}" if number < 10**width else "9" * width + f"{number:09d}"


def _count_items(column: pa.ChunkedArray) -> int:
    return sum(len(list_items(chunk)[1]) for chunk in column.chunks)


def _columns(schema: pa.Schema) -> str:
    return ", ".join(f"{field.name}: {field.type}" for field in schema)
