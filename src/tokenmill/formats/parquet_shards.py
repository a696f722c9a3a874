"""Parquet shards."""

from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.formats.shard_format import ShardEncoder, ShardFormat, Sink


class ParquetFormat(ShardFormat):
    suffixes = (".parquet",)

    def start(self, sinks: Sequence[Sink]) -> ShardEncoder:
        return _Encoder(self, sinks[0])

    def read(self, files: Sequence[IO[bytes]]) -> Iterator[pa.RecordBatch]:
        yield from pq.ParquetFile(files[0]).iter_batches()


class _Encoder:
    def __init__(self, format: ParquetFormat, sink: Sink) -> None:
        self._sink = sink
        self._writer = pq.ParquetWriter(sink, format.schema, compression=format.options.codec)

    def write(self, rows: pa.Table) -> int:
        before = self._sink.tell()
        self._writer.write_table(rows.combine_chunks())
        return self._sink.tell() - before

    def finish(self) -> None:
        self._writer.close()
