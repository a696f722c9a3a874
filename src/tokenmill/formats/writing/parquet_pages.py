"""Encodes a column of token lists as a Parquet column chunk, several times faster than pyarrow does.

The numbers that key each Thrift struct are the field ids in the format's `parquet.thrift`.
"""

import sys
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import item_bounds, list_items, list_lengths, numbers, one_array
from tokenmill.formats.writing import parquet_kernels as kernels
from tokenmill.formats.writing.options import Compression
from tokenmill.formats.writing.shard_format import Sink
from tokenmill.formats.writing.thrift import BINARY, I32, I64, STRUCT, Field, Struct, dumps, list_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Bytes = NDArray[np.uint8]

_INT32, _BYTE_ARRAY = 1, 6
_DATA_PAGE = 0
_RLE = 3
_ENCODINGS = {"DELTA_BINARY_PACKED": 5, "DELTA_LENGTH_BYTE_ARRAY": 6, "BYTE_STREAM_SPLIT": 9}
_CODECS = {"none": 0, "gzip": 2, "zstd": 6}
_PAGE_VALUES = 1 << 18

# Looking for repeats is most of zstd's time. A target length makes it look at fewer positions, but also turns entropy
# coding off unless that is asked for. Deltas shrink by entropy coding alone, while ids repeat as phrases do.
_LITERAL_COMPRESSION_MODE = 1002  # ZSTD_c_literalCompressionMode in zstd.h
_ZSTD = zstd.CompressionParameter
_ZSTD_OPTIONS: dict[str, dict[int, int]] = {
    "DELTA_BINARY_PACKED": {_ZSTD.target_length: 32, _LITERAL_COMPRESSION_MODE: 1},
    "BYTE_STREAM_SPLIT": {_ZSTD.target_length: 2, _ZSTD.hash_log: 12, _LITERAL_COMPRESSION_MODE: 1},
    "DELTA_LENGTH_BYTE_ARRAY": {},
}


class PageWriter:
    """Writes column chunks to one file. It keeps its buffer and compressors between pages."""

    def __init__(self, sink: Sink, codec: Compression) -> None:
        self._sink = sink
        self._codec = codec
        self._buffer = np.empty(0, np.uint8)
        self._compressors = {
            encoding: zstd.ZstdCompressor(options={_ZSTD.compression_level: 1, **options})
            for encoding, options in _ZSTD_OPTIONS.items()
        }

    def write_column(self, column: pa.ChunkedArray, name: str, encoding: str) -> Struct:
        """Write optional lists of optional items, none of them null, and return the chunk's footer entry."""
        is_text = encoding == "DELTA_LENGTH_BYTE_ARRAY"
        start, all_levels, plain_total = self._sink.tell(), 0, 0
        for lengths, levels, items in _pages(column):
            parts = self._encode(lengths, items, encoding)
            plain_size = sum(map(len, parts))
            page = self._compress(parts, self._compressors[encoding])
            details = _int32_fields(levels, _ENCODINGS[encoding], _RLE, _RLE)
            header = dumps({**_int32_fields(_DATA_PAGE, plain_size, len(page)), 5: Field(STRUCT, details)})
            self._sink.write(header)
            self._sink.write(page)
            all_levels += levels
            plain_total += len(header) + plain_size
        metadata = {
            1: Field(I32, _BYTE_ARRAY if is_text else _INT32),
            2: list_of(I32, [_RLE, _ENCODINGS[encoding]]),
            3: list_of(BINARY, [name.encode(), b"list", b"element"]),
            4: Field(I32, _CODECS[self._codec]),
            5: Field(I64, all_levels),
            6: Field(I64, plain_total),
            7: Field(I64, self._sink.tell() - start),
            9: Field(I64, start),
        }
        return {2: Field(I64, 0), 3: Field(STRUCT, metadata)}

    def _encode(self, lengths: NDArray[np.int64], items: pa.Array, encoding: str) -> list[Bytes]:
        """A page's bytes, cut where their statistics change."""
        capacity = kernels.levels_capacity(len(lengths)) + kernels.deltas_capacity(len(items))
        if len(self._buffer) < capacity:
            self._buffer = np.empty(capacity + capacity // 4, np.uint8)
        used = kernels.put_levels(lengths, self._buffer)
        levels, out = self._buffer[:used], self._buffer[used:]
        if encoding == "BYTE_STREAM_SPLIT":
            return [levels, *out[: kernels.split_bytes(numbers(items, np.int32), out)].reshape(4, -1)]
        if encoding == "DELTA_BINARY_PACKED":
            return [levels, out[: kernels.pack_deltas(numbers(items, np.int32), out, True)]]
        bounds = item_bounds(items)
        sizes = np.diff(bounds).astype(np.int32)
        sizes.flags.writeable = False  # so that the kernel is compiled once
        text = np.frombuffer(items.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]
        return [levels, out[: kernels.pack_deltas(sizes, out, False)], text]

    def _compress(self, parts: Iterable[Bytes], compressor: zstd.ZstdCompressor) -> bytes:
        if self._codec == "zstd":
            blocks = [compressor.compress(part.data, compressor.FLUSH_BLOCK) for part in parts]
            return b"".join([*blocks, compressor.flush()])
        plain = b"".join(part.data for part in parts)
        return plain if self._codec == "none" else pa.Codec("gzip", 1).compress(plain, asbytes=True)


def _pages(column: pa.ChunkedArray) -> Iterator[tuple[NDArray[np.int64], int, pa.Array]]:
    """For each page of whole rows: their lengths, the number of levels, and the items."""
    lengths = np.concatenate([list_lengths(chunk) for chunk in column.chunks])
    items = pa.chunked_array([list_items(chunk)[1] for chunk in column.chunks])
    level_ends = np.cumsum(np.maximum(lengths, 1))
    row = level = item = 0
    while row < len(lengths):
        stop = max(row + 1, int(np.searchsorted(level_ends, level + _PAGE_VALUES, "right")))
        count, next_level = int(np.maximum(lengths[row:stop], 0).sum()), int(level_ends[stop - 1])
        yield lengths[row:stop], next_level - level, one_array(items.slice(item, count))
        row, level, item = stop, next_level, item + count


def _int32_fields(*values: int) -> Struct:
    return {number: Field(I32, value) for number, value in enumerate(values, 1)}
