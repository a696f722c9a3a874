"""What Megatron's format and the flat ones share: a file of ids back to back, and an index of where the rows are."""

import io
import mmap
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import IO, Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import is_list, list_items, numbers, to_arrow, to_lists
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.options import ID_TYPES, WriteOptions
from tokenmill.formats.writing.shard_format import BLOCK_BYTES, ShardFormat, ShardRows, Sink, copy_range, read_range

_READ_IDS = 1 << 22
_READ_ROWS = 1 << 18


class Index(Protocol):
    """A shard's index file, parsed in place. Its constructor raises `ValueError` if the file is damaged."""

    rows: int
    tokens: int
    id_type: np.dtype[Any]

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        """The number of ids before each row from `start` to `stop`, both included."""


class RowLengths:
    """The lengths of a shard's rows. They go to a temporary file when there are many, as in a terabyte's one shard."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(8 * BLOCK_BYTES)  # noqa: SIM115
        self.rows = self.empty_rows = self.tokens = 0

    def add(self, lengths: NDArray[np.int64]) -> None:
        self._file.write(lengths.data)
        self.rows += len(lengths)
        self.empty_rows += len(lengths) - int(np.count_nonzero(lengths))
        self.tokens += int(lengths.sum())

    def blocks(self) -> Iterator[NDArray[np.int64]]:
        self._file.seek(0)
        while block := self._file.read(BLOCK_BYTES):
            yield np.frombuffer(block, np.int64)

    def close(self) -> None:
        self._file.close()


class IdsFormat(ShardFormat):
    """A shard's first file holds the ids, after a header if the format has one. The second is the index."""

    needs_tokens = True  # trainers map the file into memory, which fails for an empty one
    id_type: str
    header_size = 0
    index_bytes_per_row: int
    highest_narrow_id = 2**16 - 1

    def __init__(self, options: WriteOptions, schema: pa.Schema, max_id: int | None, tokenizer_name: str) -> None:
        super().__init__(options, schema, max_id, tokenizer_name)
        flag = f"--format {options.format}"
        kind = schema.field("input_ids").type if "input_ids" in schema.names else pa.null()
        if not (is_list(kind) and pa.types.is_integer(kind.value_type)):
            raise ConfigError(f"{flag} needs a list of ids in each row: use a tokenizer with ids, or --vocab")
        if others := [name for name in schema.names if name != "input_ids"]:
            raise ConfigError(
                f"{flag} holds ids alone, so it would lose {', '.join(others)}; "
                "leave out the options that add them, or write Parquet"
            )
        narrow, wide = ID_TYPES[options.format]
        narrowest = narrow if max_id is not None and max_id <= self.highest_narrow_id else wide
        self.id_type = narrowest if options.id_type == "auto" else options.id_type
        self.id_size = np.dtype(self.id_type).itemsize
        if max_id is not None and max_id > np.iinfo(self.id_type).max:
            raise ConfigError(f"--id-type {self.id_type} cannot hold this tokenizer's highest id, {max_id}")

    def header(self, tokens: int) -> bytes:
        return b""

    @abstractmethod
    def write_index(self, lengths: RowLengths, sinks: Sequence[Sink]) -> None:
        """Write each file of the shard but the first."""

    @classmethod
    @abstractmethod
    def parse_index(cls, content: bytes | mmap.mmap, id_bytes: int) -> Index:
        """`id_bytes` is the size of the file of ids, less its header."""

    def start(self, sinks: Sequence[Sink]) -> "_Encoder":
        return _Encoder(self, sinks)

    @classmethod
    def open_rows(cls, files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> ShardRows:
        return IdsReader(cls, files, schema)

    @classmethod
    def read(cls, files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        reader, row = IdsReader(cls, files, schema), 0
        while row < reader.index.rows:
            bounds = reader.bounds(row, min(row + _READ_ROWS, reader.index.rows))
            count = max(1, int(np.searchsorted(bounds, bounds[0] + _READ_IDS, "right")) - 1)
            yield reader.batch(bounds[: count + 1])
            row += count

    def source(self, files: Sequence[IO[bytes]], rows: range | None) -> tuple[NDArray[np.int64], int, int]:
        """For rows to be copied from another shard: their lengths, and where their bytes start and stop."""
        reader = IdsReader(type(self), files, self.schema)
        if reader.index.id_type != self.id_type:
            raise ValueError(f"its ids are {reader.index.id_type}, not {self.id_type}")
        bounds = reader.bounds(0, reader.index.rows) if rows is None else reader.bounds(rows.start, rows.stop)
        return np.diff(bounds), *reader.byte_range(bounds)


class IdsReader:
    def __init__(self, format: type[IdsFormat], files: Sequence[IO[bytes]], schema: pa.Schema) -> None:
        self._data, self._schema, self._header_size = files[0], schema, format.header_size
        self._data.seek(0, io.SEEK_END)
        id_bytes, content = self._data.tell() - format.header_size, _content(files[1])
        self.index = format.parse_index(content, id_bytes)
        if id_bytes != self.index.tokens * self.index.id_type.itemsize:
            raise ValueError("the file is shorter or longer than its index says")
        self.held_bytes = len(content) if isinstance(content, bytes) else 0

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        bounds = self.index.bounds(start, stop)
        if bounds[0] < 0 or bounds[-1] > self.index.tokens or (bounds[1:] < bounds[:-1]).any():
            raise ValueError("its index is damaged")
        return bounds

    def byte_range(self, bounds: NDArray[np.int64]) -> tuple[int, int]:
        size = self.index.id_type.itemsize
        return self._header_size + int(bounds[0]) * size, self._header_size + int(bounds[-1]) * size

    def batch(self, bounds: NDArray[np.int64]) -> pa.RecordBatch:
        kind = self._schema[0].type
        ids = np.frombuffer(read_range(self._data, *self.byte_range(bounds)), self.index.id_type)
        column = to_lists(bounds - bounds[0], to_arrow(ids.astype(str(kind.value_type))))
        return pa.record_batch([column.cast(kind)], schema=self._schema)

    def row(self, number: int) -> pa.RecordBatch:
        return self.batch(self.bounds(number, number + 1))


class _Encoder:
    def __init__(self, format: IdsFormat, sinks: Sequence[Sink]) -> None:
        self._format, self._data, self._others = format, sinks[0], sinks[1:]
        self._lengths = RowLengths()
        self._data.write(format.header(0))

    def write(self, rows: pa.Table) -> int:
        before, id_type, name = self._data.tell(), self._format.id_type, self._format.options.format
        for chunk in rows["input_ids"].chunks:
            bounds, items = list_items(chunk)
            if chunk.null_count or items.null_count:
                raise OutputError(f"--format {name} cannot hold a null in input_ids")
            ids = numbers(items)
            if len(ids) and not (ids.min() >= 0 and ids.max() <= np.iinfo(id_type).max):
                wrong = ids.min() if ids.min() < 0 else ids.max()
                raise OutputError(f"--format {name} with ids of type {id_type} cannot hold the id {wrong}")
            self._data.write(ids.astype(id_type, copy=False).data)
            self._lengths.add(np.diff(bounds))
        return self._data.tell() - before + self._format.index_bytes_per_row * int(rows.num_rows)

    def copy(self, files: Sequence[IO[bytes]], rows: range | None) -> None:
        lengths, start, stop = self._format.source(files, rows)
        copy_range(files[0], start, stop, self._data.write)
        self._lengths.add(lengths)

    def finish(self) -> None:
        if header := self._format.header(self._lengths.tokens):
            self._data.replace_start(header)
        self._format.write_index(self._lengths, self._others)
        self._lengths.close()


def _content(file: IO[bytes] | mmap.mmap) -> bytes | mmap.mmap:
    if isinstance(file, mmap.mmap):
        return file
    file.seek(0)
    return file.read()
