"""TFRecord shards of `tf.train.Example`, plain or gzip: a record for each row and a feature for each column."""

import gzip
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
from isal import isal_zlib

from tokenmill.errors import ConfigError
from tokenmill.formats.tfrecord.columns import build_column, stored_type
from tokenmill.formats.tfrecord.records import read_records
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.row_groups import RowQueue
from tokenmill.formats.writing.shard_format import ShardEncoder, ShardFormat, Sink

_STEP_WEIGHT = 4 << 20  # small enough for a step's buffers to stay in the processor's cache
_READ_BYTES = 4 << 20
_GZIP_FRAMING = 16 + isal_zlib.MAX_WBITS


class TFRecordFormat(ShardFormat):
    def __init__(self, options: WriteOptions, schema: pa.Schema, max_id: int | None) -> None:
        super().__init__(options, schema, max_id)
        self.suffixes = (".tfrecord.gz" if options.codec == "gzip" else ".tfrecord",)
        for field in schema:
            if stored_type(field.type) is None:
                raise ConfigError(
                    f"--format tfrecord holds numbers, text, bytes and flat lists of them, but the column "
                    f"{field.name!r} is {field.type}; leave it out, or use --format parquet"
                )

    def start(self, sinks: Sequence[Sink]) -> ShardEncoder:
        return _Encoder(sinks[0], self.options.codec == "gzip")

    @staticmethod
    def read(files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        from tokenmill.formats.tfrecord.examples import feature_values, parse_features

        stream: Any = gzip.GzipFile(fileobj=files[0]) if names[0].endswith(".gz") else files[0]
        for messages in _in_batches(stream):
            examples = [parse_features(message) for message in messages]
            values = ([feature_values(example, name) for example in examples] for name in schema.names)
            columns = list(map(build_column, values, schema.types))
            yield pa.record_batch(columns, schema=schema)


class _Encoder:
    def __init__(self, sink: Sink, is_gzip: bool) -> None:
        self._sink = sink
        self._gzip = isal_zlib.compressobj(1, wbits=_GZIP_FRAMING) if is_gzip else None

    def write(self, rows: pa.Table) -> int:
        from tokenmill.formats.tfrecord.encode import encode_records

        before, queue = self._sink.tell(), RowQueue(rows.to_batches())
        while queue.next_weight():
            records = encode_records(queue.take(_STEP_WEIGHT)[0]).data
            self._sink.write(self._gzip.compress(records) if self._gzip else records)
        if self._gzip:
            self._sink.write(self._gzip.flush(isal_zlib.Z_SYNC_FLUSH))  # so that the size is known
        return self._sink.tell() - before

    def finish(self) -> None:
        if self._gzip:
            self._sink.write(self._gzip.flush())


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
