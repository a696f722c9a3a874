"""Arrow IPC input: the file format, also called Feather, and the stream format that `datasets` saves."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa

from tokenmill.errors import InputError
from tokenmill.formats.reading.columns import check_has_texts, columns_of_schema, conform
from tokenmill.formats.reading.contract import Format, FoundColumns, Rows
from tokenmill.formats.reading.source import Source

_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def has_end_marker(stream: BinaryIO) -> bool:
    """Arrow takes a stream that is cut between two batches for a whole one."""
    stream.seek(max(stream.seek(0, os.SEEK_END) - len(_END_OF_STREAM), 0))
    return stream.read() == _END_OF_STREAM


@contextmanager
def _opened(source: Source) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with source.seekable(_MAGIC) as file:
        is_stream = file.read(len(_MAGIC)) != _MAGIC
        if is_stream and not has_end_marker(file):
            raise InputError(f"{source.name}: cut short or not Arrow (it has no end-of-stream marker)")
        file.seek(0)
        try:
            # Passing over the batches of a mapped file costs nothing.
            content = pa.memory_map(source.piece.file.url) if source.is_on_disk else file
            reader = pa.ipc.open_stream(content) if is_stream else pa.ipc.open_file(content)
            yield reader.schema, iter(reader) if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(f"{source.name}: cut short, corrupt or not Arrow ({error})") from None


def _read(source: Source) -> Iterator[Rows]:
    start, end, row = source.piece.start, source.piece.end, 0
    with _opened(source) as (schema, batches):
        check_has_texts(source, schema)
        for batch in batches:
            if row + len(batch) > start:
                batch.validate()
                yield from conform(source, batch[max(start - row, 0) : end and end - row], max(row, start))
            row += len(batch)
            if end is not None and row >= end:
                return


def _find_columns(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    with _opened(source) as (schema, _):
        return columns_of_schema(schema, names)


def _cuts(source: Source, chunk_bytes: int) -> list[int]:
    if not source.is_on_disk:
        return []
    rows = 0
    with _opened(source) as (_, batches):
        for batch in batches:
            # Only buffers that had to be decompressed are writable; each piece would unpack all before it.
            if any(buffer and buffer.is_mutable for column in batch.columns for buffer in column.buffers()):
                return []
            rows += len(batch)
    count = min(-(-source.piece.file.size // chunk_bytes), rows)
    return [rows * number // count for number in range(1, count + 1)]


ARROW = Format(_read, _find_columns, _cuts)
