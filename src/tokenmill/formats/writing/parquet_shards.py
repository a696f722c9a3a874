"""Parquet shards.

pyarrow encodes each row group in memory, but for its long columns of token lists, which `parquet_pages` encodes. The
column chunks of both are joined here under one footer.

Only encodings that all common readers get right are used: plain values, dictionaries, and deltas of up to 24 bits.
"""

import io
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.arrays.lists import is_list, list_items, numbers, one_array, row_of, splits_of
from tokenmill.errors import ConfigError
from tokenmill.formats.writing import thrift
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shard_format import ShardEncoder, ShardFormat, ShardRows, Sink, copy_range, read_range
from tokenmill.formats.writing.thrift import I64, STRUCT, Field, Struct, list_of

if TYPE_CHECKING:
    from tokenmill.formats.writing.parquet_pages import PageWriter

_MAGIC = b"PAR1"
_NUMBER_TYPES = (pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16())
_TEXT_TYPES = (pa.string(), pa.large_string())
_KERNELS_PAY_FROM = 1 << 19  # items in a column of one shard; a job with fewer need not load or compile the kernels
_DELTA_RANGE = 1 << 23  # values this close together have deltas of 24 bits at most

# Field ids in parquet.thrift.
_FILE_SCHEMA, _FILE_ROWS, _FILE_GROUPS = 2, 3, 4
_GROUP_COLUMNS, _GROUP_PLAIN_SIZE, _GROUP_ROWS, _GROUP_START, _GROUP_SIZE = 1, 2, 3, 5, 6
_CHUNK_METADATA = 3
_CHUNK_PLAIN_SIZE, _CHUNK_SIZE = 6, 7
_CHUNK_STARTS = (9, 11)  # of the data pages, and of the dictionary page


class ParquetFormat(ShardFormat):
    suffixes = (".parquet",)

    def __init__(self, options: WriteOptions, schema: pa.Schema, max_id: int | None, tokenizer_name: str) -> None:
        super().__init__(options, schema, max_id, tokenizer_name)
        for field in schema:
            try:
                _empty_file(pa.schema([field]))
            except pa.ArrowException as error:
                raise ConfigError(f"Parquet cannot hold the column {field.name!r} ({field.type}): {error}") from None
        empty = _empty_file(schema)
        self.empty_footer = _footer(pa.BufferReader(empty))
        self.leaves: list[str] = [leaf.path for leaf in pq.read_metadata(pa.BufferReader(empty)).schema]
        self.token_lists = {
            field.name: leaf
            for field in schema
            if _is_token_list(field) and self.leaves.count(leaf := f"{field.name}.list.element") == 1
        }

    def start(self, sinks: Sequence[Sink]) -> ShardEncoder:
        return _Encoder(self, sinks[0])

    @classmethod
    def read(cls, files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        reader = _Reader(files[0], schema)
        for number in range(len(reader.bounds) - 1):
            yield from reader.group(number).to_batches()

    @classmethod
    def open_rows(cls, files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> ShardRows:
        return _Reader(files[0], schema)


class _Reader:
    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._file, self._schema = pq.ParquetFile(file, pre_buffer=False), schema
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self.bounds = splits_of(np.array([group.num_rows for group in groups], np.int64))
        self._decoded: dict[int, pa.Table] = {}
        self.held_bytes = 0

    def group(self, number: int) -> pa.Table:
        rows = self._file.read_row_group(number, self._schema.names, use_threads=False)
        # Parquet renames the items of lists, and reads a dotted name as the start of a path.
        return rows.select(self._schema.names).cast(self._schema)

    def row(self, number: int) -> pa.RecordBatch:
        group = row_of(self.bounds, number)
        if group not in self._decoded:
            self._decoded[group] = self.group(group)
            self.held_bytes += self._decoded[group].nbytes
        return self._decoded[group].slice(number - self.bounds[group], 1).to_batches()[0]


class _Encoder:
    def __init__(self, format: ParquetFormat, sink: Sink) -> None:
        self._format = format
        self._sink = sink
        self._groups: list[bytes] = []  # as the footer will hold them
        self._rows = 0
        self._items_seen = dict.fromkeys(format.token_lists, 0)
        self._pages: PageWriter | None = None
        sink.write(_MAGIC)

    def write(self, rows: pa.Table) -> int:
        start = self._sink.tell()
        items = {
            name: pa.chunked_array([list_items(chunk)[1] for chunk in rows[name].chunks])
            for name in self._format.token_lists
        }
        for name in items:
            self._items_seen[name] += len(items[name])
        ours = {
            leaf: name
            for name, leaf in self._format.token_lists.items()
            if self._items_seen[name] >= _KERNELS_PAY_FROM and not items[name].null_count
        }
        others = rows.drop_columns(list(ours.values()))
        theirs = self._encode_with_pyarrow(others, items) if others.num_columns else iter(())
        chunks = [
            self._write_pages(rows, ours[leaf], items) if leaf in ours else next(theirs) for leaf in self._format.leaves
        ]
        self._add_group(chunks, rows.num_rows, start)
        return self._sink.tell() - start + len(self._groups[-1])

    def copy(self, files: Sequence[IO[bytes]], rows: range | None) -> None:
        footer, end = _footer(files[0]), 0
        if footer[_FILE_SCHEMA] != self._format.empty_footer[_FILE_SCHEMA]:
            raise ValueError("it has other columns than the shards that it is joined with")
        for number, group in enumerate(footer[_FILE_GROUPS].value.value):
            first, end = end, end + group[_GROUP_ROWS].value
            kept = range(first, end) if rows is None else range(max(first, rows.start), min(end, rows.stop))
            if len(kept) == end - first:
                start = self._sink.tell()
                chunks = [self._copy_chunk(files[0], chunk) for chunk in group[_GROUP_COLUMNS].value.value]
                self._add_group(chunks, len(kept), start)
            elif kept:
                self.write(_Reader(files[0], self._format.schema).group(number).slice(kept.start - first, len(kept)))

    def finish(self) -> None:
        groups = list_of(STRUCT, self._groups)
        footer = thrift.dumps(self._format.empty_footer | {_FILE_ROWS: Field(I64, self._rows), _FILE_GROUPS: groups})
        self._sink.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)

    def _add_group(self, chunks: list[Struct], rows: int, start: int) -> None:
        plain_size = sum(chunk[_CHUNK_METADATA].value[_CHUNK_PLAIN_SIZE].value for chunk in chunks)
        group = {
            _GROUP_COLUMNS: list_of(STRUCT, chunks),
            _GROUP_PLAIN_SIZE: Field(I64, plain_size),
            _GROUP_ROWS: Field(I64, rows),
            _GROUP_START: Field(I64, start),
            _GROUP_SIZE: Field(I64, self._sink.tell() - start),
        }
        self._groups.append(thrift.dumps(group))
        self._rows += rows

    def _write_pages(self, rows: pa.Table, name: str, items: dict[str, pa.ChunkedArray]) -> Struct:
        from tokenmill.formats.writing.parquet_pages import PageWriter

        self._pages = self._pages or PageWriter(self._sink, self._format.options.codec)
        write = self._pages.write_deltas if _rises_gently(items[name]) else self._pages.write_coded
        return write(rows[name], name) or next(self._encode_with_pyarrow(rows.select([name]), items))

    def _encode_with_pyarrow(self, rows: pa.Table, items: dict[str, pa.ChunkedArray]) -> Iterator[Struct]:
        """Each step copies one more column chunk into the shard, and gives its footer entry."""
        encodings = {field.name: "PLAIN" for field in rows.schema if pa.types.is_integer(field.type)}
        for name in items.keys() & rows.column_names:
            if items[name].type in _NUMBER_TYPES:
                as_deltas = _rises_gently(items[name]) and _spread(items[name]) < _DELTA_RANGE
                encodings[self._format.token_lists[name]] = "DELTA_BINARY_PACKED" if as_deltas else "PLAIN"
        codec = self._format.options.codec
        buffer = pa.BufferOutputStream()
        pq.write_table(
            _canonical(rows),
            buffer,
            row_group_size=rows.num_rows,
            compression=codec,
            compression_level=None if codec == "none" else 1,
            column_encoding=encodings,
            use_dictionary=[leaf for leaf in self._format.leaves if leaf not in encodings],
            write_statistics=rows.column_names,  # matches the columns that are not nested
            write_page_index=False,
            store_schema=False,
        )
        file = pa.BufferReader(buffer.getvalue())
        [group] = _footer(file)[_FILE_GROUPS].value.value
        return (self._copy_chunk(file, chunk) for chunk in group[_GROUP_COLUMNS].value.value)

    def _copy_chunk(self, file: IO[bytes], chunk: Struct) -> Struct:
        metadata = chunk[_CHUNK_METADATA].value
        starts = {key: metadata[key].value for key in _CHUNK_STARTS if key in metadata}
        first = min(starts.values())
        metadata.update({key: Field(I64, start - first + self._sink.tell()) for key, start in starts.items()})
        copy_range(file, first, first + metadata[_CHUNK_SIZE].value, self._sink.write)
        return chunk


def _is_token_list(field: pa.Field) -> bool:
    if not (is_list(field.type) and field.nullable and field.type.value_field.nullable):
        return False
    return field.type.value_type in _NUMBER_TYPES + _TEXT_TYPES


def _rises_gently(items: pa.ChunkedArray) -> bool:
    """Whether these are numbers that mostly rise in small steps, as offsets and masks do, so that deltas suit them."""
    if items.type in _TEXT_TYPES or items.null_count:
        return False
    samples = [one_array(items.slice(len(items) * quarter // 4, 1 << 12)) for quarter in range(4)]
    steps = np.diff(numbers(pa.concat_arrays(samples), np.int32)).view(np.uint32)
    return bool(np.count_nonzero(steps < 64) > 0.8 * len(steps))


def _spread(items: pa.ChunkedArray) -> int:
    values = numbers(one_array(items))
    return int(values.max()) - int(values.min())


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


def _footer(file: IO[bytes]) -> Struct:
    end = file.seek(0, io.SEEK_END) - 8
    size = int.from_bytes(read_range(file, end, end + 4), "little")
    footer: Struct = thrift.load(io.BytesIO(read_range(file, end - size, end)))
    return footer
