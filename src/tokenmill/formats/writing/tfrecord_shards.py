"""TFRecord shards of `tf.train.Example`, plain or gzip: a record for each row and a feature for each column."""

import gzip
import io
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from tokenmill.errors import ConfigError
from tokenmill.formats.tfrecord.columns import build_column, stored_type
from tokenmill.formats.tfrecord.records import read_records
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.row_groups import RowQueue
from tokenmill.formats.writing.shard_format import ShardEncoder, ShardFormat, ShardRows, Sink, copy_range, read_range

_STEP_WEIGHT = 4 << 20  # small enough for a step's buffers to stay in the processor's cache
_READ_BYTES = 4 << 20
_FRAMING_BYTES = 16  # around each record: its length and two checksums
_GZIP_FRAMING = 16 + isal_zlib.MAX_WBITS


class TFRecordFormat(ShardFormat):
    def __init__(self, options: WriteOptions, schema: pa.Schema, max_id: int | None, tokenizer_name: str) -> None:
        super().__init__(options, schema, max_id, tokenizer_name)
        self.suffixes = (".tfrecord.gz" if options.codec == "gzip" else ".tfrecord",)
        for field in schema:
            if stored_type(field.type) is None:
                raise ConfigError(
                    f"--format tfrecord holds numbers, text, bytes and flat lists of them, but the column "
                    f"{field.name!r} is {field.type}; leave it out, or use --format parquet"
                )

    def start(self, sinks: Sequence[Sink]) -> ShardEncoder:
        return _Encoder(sinks[0], self.options.codec == "gzip")

    @classmethod
    def read(cls, files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        from tokenmill.formats.tfrecord.examples import feature_values, parse_features

        stream: Any = gzip.GzipFile(fileobj=files[0]) if names[0].endswith(".gz") else files[0]
        for messages in _in_batches(stream):
            examples = [parse_features(message) for message in messages]
            values = ([feature_values(example, name) for example in examples] for name in schema.names)
            columns = list(map(build_column, values, schema.types))
            yield pa.record_batch(columns, schema=schema)

    @classmethod
    def open_rows(cls, files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> ShardRows:
        return _Rows(files[0], names[0].endswith(".gz"), schema)


class _Rows:
    """Finds every record's start once. A gzip file has to be held whole."""

    def __init__(self, file: IO[bytes], is_gzip: bool, schema: pa.Schema) -> None:
        plain = gzip.decompress(file.read()) if is_gzip else b""
        self._file, self._schema = io.BytesIO(plain) if is_gzip else file, schema
        self._bounds = np.array(_record_bounds(self._file))
        self.held_bytes = len(plain) + self._bounds.nbytes

    def row(self, number: int) -> pa.RecordBatch:
        record = read_range(self._file, *self._bounds[number : number + 2].tolist())
        return next(TFRecordFormat.read([io.BytesIO(record)], [""], self._schema))


class _Encoder:
    def __init__(self, sink: Sink, is_gzip: bool) -> None:
        self._sink = sink
        self._gzip = _gzip_stream() if is_gzip else None
        self._has_copies = False

    def write(self, rows: pa.Table) -> int:
        from tokenmill.formats.tfrecord.encode import encode_records

        before, queue = self._sink.tell(), RowQueue(rows.to_batches())
        while queue.next_weight():
            records = encode_records(queue.take(_STEP_WEIGHT)[0]).data
            self._sink.write(self._gzip.compress(records) if self._gzip else records)
        if self._gzip:
            self._sink.write(self._gzip.flush(isal_zlib.Z_SYNC_FLUSH))  # so that the size is known
        return self._sink.tell() - before

    def copy(self, files: Sequence[IO[bytes]], rows: range | None) -> None:
        """Gzip streams may follow each other in one file, and TensorFlow reads through them."""
        file = files[0]
        self._has_copies = True
        if rows is None:
            file.seek(0, io.SEEK_END)
            copy_range(file, 0, file.tell(), self._sink.write)
        elif self._gzip:
            plain: Any = gzip.GzipFile(fileobj=file)
            bounds, stream = _record_bounds(plain), _gzip_stream()
            copy_range(
                plain, bounds[rows.start], bounds[rows.stop], lambda data: self._sink.write(stream.compress(data))
            )
            self._sink.write(stream.flush())
        else:
            bounds = _record_bounds(file)
            copy_range(file, bounds[rows.start], bounds[rows.stop], self._sink.write)

    def finish(self) -> None:
        if self._gzip and not self._has_copies:
            self._sink.write(self._gzip.flush())


def _gzip_stream() -> Any:
    return isal_zlib.compressobj(1, wbits=_GZIP_FRAMING)


def _record_bounds(file: IO[bytes]) -> list[int]:
    bounds = [0]
    file.seek(0)
    while length := file.read(8):
        bounds.append(bounds[-1] + int.from_bytes(length, "little") + _FRAMING_BYTES)
        file.seek(bounds[-1])
    return bounds


def _in_batches(stream: IO[bytes]) -> Iterator[list[bytes]]:
    messages, size = [], 0
    for record in read_records(stream, 2**31):
        if record.fault:
            raise ValueError(f"a record is {record.fault}")
        messages.append(record.data)
        size += len(record.data) + 256
        if size >= _READ_BYTES:
            yield messages
            messages, size = [], 0
    if messages:
        yield messages
