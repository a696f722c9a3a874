"""Parquet shards.

pyarrow encodes each row group in memory, but for its long columns of token lists, which `parquet_pages` encodes. The
column chunks of both are joined here under one footer.
"""

import io
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.arrays.lists import is_list, list_items, numbers, one_array
from tokenmill.errors import ConfigError
from tokenmill.formats.writing import thrift
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shard_format import ShardEncoder, ShardFormat, Sink
from tokenmill.formats.writing.thrift import I64, STRUCT, Field, Struct, list_of

if TYPE_CHECKING:
    from tokenmill.formats.writing.parquet_pages import PageWriter

_MAGIC = b"PAR1"
_NUMBER_TYPES = (pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16())
_TEXT_TYPES = (pa.string(), pa.large_string())
_KERNELS_PAY_FROM = 1 << 18  # items in a column of one shard; pyarrow writes fewer before Numba has loaded

# Field ids in parquet.thrift.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_PLAIN_SIZE, _GROUP_ROWS, _GROUP_START, _GROUP_SIZE = 1, 2, 3, 5, 6
_CHUNK_METADATA = 3
_CHUNK_PLAIN_SIZE, _CHUNK_SIZE = 6, 7
_CHUNK_STARTS = (9, 11)  # of the data pages, and of the dictionary page


class ParquetFormat(ShardFormat):
    suffixes = (".parquet",)

    def __init__(self, options: WriteOptions, schema: pa.Schema, max_id: int | None) -> None:
        super().__init__(options, schema, max_id)
        for field in schema:
            try:
                _empty_file(pa.schema([field]))
            except pa.ArrowException as error:
                raise ConfigError(f"Parquet cannot hold the column {field.name!r} ({field.type}): {error}") from None
        empty = _empty_file(schema)
        self.empty_footer = _footer(empty)
        self.leaves: list[str] = [leaf.path for leaf in pq.read_metadata(pa.BufferReader(empty)).schema]
        self.token_lists = {
            field.name: leaf
            for field in schema
            if _is_token_list(field) and self.leaves.count(leaf := f"{field.name}.list.element") == 1
        }

    def start(self, sinks: Sequence[Sink]) -> ShardEncoder:
        return _Encoder(self, sinks[0])

    @staticmethod
    def read(files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        file = pq.ParquetFile(files[0], pre_buffer=False)
        for number in range(file.num_row_groups):
            yield from _as_written(file.read_row_group(number, schema.names, use_threads=False), schema)


class _Encoder:
    def __init__(self, format: ParquetFormat, sink: Sink) -> None:
        self._format = format
        self._sink = sink
        self._groups: list[Struct] = []
        self._items_seen = dict.fromkeys(format.token_lists, 0)
        self._pages: PageWriter | None = None
        sink.write(_MAGIC)

    def write(self, rows: pa.Table) -> int:
        start = self._sink.tell()
        encodings, ours = {}, {}
        for name, leaf in self._format.token_lists.items():
            items = pa.chunked_array([list_items(chunk)[1] for chunk in rows[name].chunks])
            encodings[leaf] = _choose_encoding(items)
            self._items_seen[name] += len(items)
            if self._items_seen[name] >= _KERNELS_PAY_FROM and not items.null_count:
                ours[leaf] = name
        theirs = self._encode_with_pyarrow(rows.drop_columns(list(ours.values())), encodings)
        chunks = [
            self._write_pages(rows[ours[leaf]], ours[leaf], encodings[leaf]) if leaf in ours else next(theirs)
            for leaf in self._format.leaves
        ]
        size = self._sink.tell() - start
        plain_size = sum(chunk[_CHUNK_METADATA].value[_CHUNK_PLAIN_SIZE].value for chunk in chunks)
        group = {
            _GROUP_COLUMNS: list_of(STRUCT, chunks),
            _GROUP_PLAIN_SIZE: Field(I64, plain_size),
            _GROUP_ROWS: Field(I64, rows.num_rows),
            _GROUP_START: Field(I64, start),
            _GROUP_SIZE: Field(I64, size),
        }
        self._groups.append(group)
        return size + len(thrift.dumps(group))

    def finish(self) -> None:
        rows = Field(I64, sum(group[_GROUP_ROWS].value for group in self._groups))
        footer = {**self._format.empty_footer, _FILE_ROWS: rows, _FILE_GROUPS: list_of(STRUCT, self._groups)}
        encoded = thrift.dumps(footer)
        self._sink.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)

    def _write_pages(self, column: pa.ChunkedArray, name: str, encoding: str) -> Struct:
        from tokenmill.formats.writing.parquet_pages import PageWriter

        self._pages = self._pages or PageWriter(self._sink, self._format.options.codec)
        return self._pages.write_column(column, name, encoding)

    def _encode_with_pyarrow(self, rows: pa.Table, encodings: dict[str, str]) -> Iterator[Struct]:
        """Each step copies one more column chunk into the shard, and gives its footer entry."""
        counters = {field.name: "DELTA_BINARY_PACKED" for field in rows.schema if pa.types.is_integer(field.type)}
        codec = self._format.options.codec
        buffer = pa.BufferOutputStream()
        pq.write_table(
            _canonical(rows),
            buffer,
            row_group_size=rows.num_rows,
            compression=codec,
            compression_level=None if codec == "none" else 1,
            column_encoding=encodings | counters,
            use_dictionary=[leaf for leaf in self._format.leaves if leaf not in encodings | counters],
            write_statistics=rows.column_names,  # matches the columns that are not nested
            write_page_index=False,
            store_schema=False,
        )
        file = buffer.getvalue()
        [group] = _footer(file)[_FILE_GROUPS].value.value
        for chunk in group[_GROUP_COLUMNS].value.value:
            metadata = chunk[_CHUNK_METADATA].value
            starts = {key: metadata[key].value for key in _CHUNK_STARTS if key in metadata}
            first = min(starts.values())
            metadata.update({key: Field(I64, start - first + self._sink.tell()) for key, start in starts.items()})
            self._sink.write(file.slice(first, metadata[_CHUNK_SIZE].value))
            yield chunk


def _is_token_list(field: pa.Field) -> bool:
    if not (is_list(field.type) and field.nullable and field.type.value_field.nullable):
        return False
    return field.type.value_type in _NUMBER_TYPES + _TEXT_TYPES


def _choose_encoding(items: pa.ChunkedArray) -> str:
    """Deltas suit numbers that mostly rise in small steps, as offsets and masks do; split bytes suit ids."""
    if items.type in _TEXT_TYPES:
        return "DELTA_LENGTH_BYTE_ARRAY"
    sample = one_array(items.slice(0, 1 << 14))
    steps = np.diff(numbers(sample.drop_null() if sample.null_count else sample, np.int32)).view(np.uint32)
    return "DELTA_BINARY_PACKED" if np.count_nonzero(steps < 64) > 0.8 * len(steps) else "BYTE_STREAM_SPLIT"


def _canonical(rows: pa.Table) -> pa.Table:
    """pyarrow's pages depend on where its input is cut, and on the order of a dictionary."""
    for index, field in enumerate(rows.schema):
        if pa.types.is_dictionary(field.type):
            dense = field.type.value_type
            rows = rows.set_column(index, field.with_type(dense), rows[index].cast(dense))
    return rows.combine_chunks()


def _empty_file(schema: pa.Schema) -> pa.Buffer:
    buffer = pa.BufferOutputStream()
    pq.ParquetWriter(buffer, schema).close()
    return buffer.getvalue()


def _footer(file: pa.Buffer) -> Struct:
    size = int.from_bytes(file[-8:-4].to_pybytes(), "little")
    footer: Struct = thrift.load(io.BytesIO(file[-8 - size : -8].to_pybytes()))
    return footer


def _as_written(rows: pa.Table, schema: pa.Schema) -> list[pa.RecordBatch]:
    """Parquet renames the items of lists, and reads a dotted name as the start of a path."""
    batches: list[pa.RecordBatch] = rows.select(schema.names).cast(schema).to_batches()
    return batches
