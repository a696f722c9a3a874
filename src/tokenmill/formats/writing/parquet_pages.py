"""Encodes a column of token lists as a Parquet column chunk, several times faster than pyarrow does.

The numbers that key each Thrift struct are the field ids in the format's `parquet.thrift`.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import item_bounds, list_items, list_lengths, numbers, one_array
from tokenmill.formats.writing import parquet_kernels as kernels
from tokenmill.formats.writing.options import Compression
from tokenmill.formats.writing.shard_format import Sink
from tokenmill.formats.writing.thrift import BINARY, I32, I64, STRUCT, Field, Struct, int32_fields, list_of, varint

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Bytes = NDArray[np.uint8]

_INT32, _BYTE_ARRAY = 1, 6
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_PLAIN, _RLE, _DELTA_BINARY_PACKED, _RLE_DICTIONARY = 0, 3, 5, 8
_CODECS = {"none": 0, "gzip": 2, "zstd": 6}
_PAGE_VALUES = 1 << 18
_CODED_VALUES = 1 << 22

# Looking for repeats is most of zstd's time. A target length makes it look at fewer positions, but also turns entropy
# coding off unless that is asked for. Deltas shrink by entropy coding alone, while ids repeat as phrases do.
_LITERAL_COMPRESSION_MODE = 1002  # ZSTD_c_literalCompressionMode in zstd.h
_ZSTD = zstd.CompressionParameter
_ZSTD_OPTIONS: dict[int, dict[int, int]] = {
    _DELTA_BINARY_PACKED: {_ZSTD.target_length: 256, _ZSTD.hash_log: 8, _LITERAL_COMPRESSION_MODE: 1},
    _RLE_DICTIONARY: {_ZSTD.target_length: 8, _ZSTD.hash_log: 11, _ZSTD.min_match: 7, _LITERAL_COMPRESSION_MODE: 1},
    _PLAIN: {_ZSTD.target_length: 256, _ZSTD.hash_log: 8, _LITERAL_COMPRESSION_MODE: 1},
}


class _Page(NamedTuple):
    header: bytes
    body: bytes
    plain_size: int


class _Dictionary:
    """Numbers below 65,536 are their own codes. Others are numbered in order of first use.

    A row group seldom uses more ids than that, whatever the vocabulary, so zstd has two bytes a token to read.
    """

    def __init__(self, items: pa.ChunkedArray) -> None:
        highest = 0
        for chunk in items.chunks:
            if highest < 2**16:
                highest = max(highest, int(numbers(chunk, np.int32).view(np.uint32).max(initial=0)))
        self._codes: NDArray[np.int32] | None = None
        if highest < 2**16:
            self.values, self.size = np.arange(highest + 1, dtype=np.int32), highest + 1
        else:  # only the parts of these that are used take memory
            self.values, self.size = np.empty(_CODED_VALUES, np.int32), 0
            self._codes = np.zeros(_CODED_VALUES, np.int32)

    def put_codes(self, items: pa.ChunkedArray, out: Bytes) -> int | None:
        """Fill `out`, and return the bytes that each code takes. None if an item is out of range."""
        width = 0
        while width < (needed := 1 if self.size <= 2**8 else 2 if self.size <= 2**16 else 3):  # again, if it outgrew
            width, at = needed, 0
            for chunk in items.chunks:
                values, codes = numbers(chunk, np.int32), out[at:]
                if self._codes is None:
                    codes[: width * len(values)] = values.astype(f"<u{width}").view(np.uint8)
                else:
                    self.size = kernels.put_codes(values, self._codes, self.values, self.size, codes, width)
                    if self.size < 0:
                        return None
                at += width * len(values)
        return width


class PageWriter:
    """Writes column chunks of optional lists of optional items, none of them null, to one file.

    Each method returns the chunk's footer entry, or writes nothing and returns None if its encoding cannot hold the
    values. Buffers and compressors are kept between pages.
    """

    def __init__(self, sink: Sink, codec: Compression) -> None:
        self._sink = sink
        self._codec = codec
        self._buffer = np.empty(0, np.uint8)
        self._compressors = {
            encoding: zstd.ZstdCompressor(options={_ZSTD.compression_level: 1, **options})
            for encoding, options in _ZSTD_OPTIONS.items()
        }

    def write_deltas(self, column: pa.ChunkedArray, name: str) -> Struct | None:
        pages, block = [], np.empty(kernels.BLOCK, np.int32)
        for lengths, items in _pages(column, _items(column)):
            levels, out = self._levels(lengths, kernels.deltas_capacity(len(items)))
            used = kernels.pack_deltas(numbers(one_array(items), np.int32), block, out)
            if used < 0:
                return None
            pages.append(self._data_page(lengths, _DELTA_BINARY_PACKED, levels, out[:used]))
        return self._write_chunk(column, name, _INT32, pages)

    def write_coded(self, column: pa.ChunkedArray, name: str) -> Struct | None:
        """Write each item as its place in a dictionary."""
        items, words = _items(column), None
        if not len(items):
            return None
        if not pa.types.is_integer(items.type):
            encoded = items.dictionary_encode()
            words = encoded.chunks[-1].dictionary
            items = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
        pages, dictionary = [], _Dictionary(items)
        for lengths, page_items in _pages(column, items):
            groups = -(-len(page_items) // 8)
            run_header = varint(groups << 1 | 1) if groups else b""  # one bit-packed run, in groups of 8 values
            levels, out = self._levels(lengths, 24 * groups + 24)
            codes = out[1 + len(run_header) :]
            if (width := dictionary.put_codes(page_items, codes)) is None:
                return None
            codes[len(page_items) * width : 8 * groups * width] = 0
            out[: 1 + len(run_header)] = [8 * width, *run_header]
            used = 1 + len(run_header) + 8 * groups * width
            pages.append(self._data_page(lengths, _RLE_DICTIONARY, levels, out[:used]))
        plain = dictionary.values[: dictionary.size].view(np.uint8) if words is None else _plain_strings(words)
        first = self._page(_DICTIONARY_PAGE, _PLAIN, [plain], int32_fields(dictionary.size, _PLAIN))
        return self._write_chunk(column, name, _INT32 if words is None else _BYTE_ARRAY, pages, first)

    def _levels(self, lengths: NDArray[np.int64], room: int) -> tuple[Bytes, Bytes]:
        """A page's levels, and room for its values."""
        capacity = kernels.levels_capacity(len(lengths)) + room
        if len(self._buffer) < capacity:
            self._buffer = np.empty(capacity + capacity // 4, np.uint8)
        used = kernels.put_levels(lengths, self._buffer)
        return self._buffer[:used], self._buffer[used:]

    def _data_page(self, lengths: NDArray[np.int64], encoding: int, levels: Bytes, values: Bytes) -> _Page:
        details = int32_fields(int(np.maximum(lengths, 1).sum()), encoding, _RLE, _RLE)
        return self._page(_DATA_PAGE, encoding, [levels, values], details)

    def _page(self, kind: int, encoding: int, parts: list[Bytes], details: bytes) -> _Page:
        """`parts` are the page's bytes, cut where their statistics change."""
        if self._codec == "zstd":
            compressor = self._compressors[encoding]
            blocks = [compressor.compress(part.data, compressor.FLUSH_BLOCK) for part in parts]
            body = b"".join([*blocks, compressor.flush()])
        else:
            body = b"".join(part.data for part in parts)
            body = body if self._codec == "none" else pa.Codec("gzip", 1).compress(body, asbytes=True)
        plain_size = sum(map(len, parts))
        step = 4 if kind == _DICTIONARY_PAGE else 2  # from field 3 to that of this kind's details
        header = int32_fields(kind, plain_size, len(body)) + bytes([step << 4 | STRUCT]) + details + b"\0\0"
        return _Page(header, body, plain_size)

    def _write_chunk(
        self, column: pa.ChunkedArray, name: str, kind: int, pages: list[_Page], dictionary: _Page | None = None
    ) -> Struct:
        start, pages = self._sink.tell(), [dictionary, *pages] if dictionary else pages
        for page in pages:
            self._sink.write(page.header)
            self._sink.write(page.body)
        metadata = {
            1: Field(I32, kind),
            2: list_of(I32, [_PLAIN, _RLE, _RLE_DICTIONARY] if dictionary else [_RLE, _DELTA_BINARY_PACKED]),
            3: list_of(BINARY, [name.encode(), b"list", b"element"]),
            4: Field(I32, _CODECS[self._codec]),
            5: Field(I64, sum(int(np.maximum(list_lengths(chunk), 1).sum()) for chunk in column.chunks)),
            6: Field(I64, sum(len(page.header) + page.plain_size for page in pages)),
            7: Field(I64, self._sink.tell() - start),
            9: Field(I64, start + (len(dictionary.header) + len(dictionary.body) if dictionary else 0)),
        }
        return {2: Field(I64, 0), 3: Field(STRUCT, metadata | ({11: Field(I64, start)} if dictionary else {}))}


def _items(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([list_items(chunk)[1] for chunk in column.chunks])


def _pages(column: pa.ChunkedArray, items: pa.ChunkedArray) -> Iterator[tuple[NDArray[np.int64], pa.ChunkedArray]]:
    """For each page of whole rows: their lengths and their items."""
    lengths = np.concatenate([list_lengths(chunk) for chunk in column.chunks])
    level_ends = np.cumsum(np.maximum(lengths, 1))
    row = level = item = 0
    while row < len(lengths):
        stop = max(row + 1, int(np.searchsorted(level_ends, level + _PAGE_VALUES, "right")))
        count = int(np.maximum(lengths[row:stop], 0).sum())
        yield lengths[row:stop], items.slice(item, count)
        row, level, item = stop, int(level_ends[stop - 1]), item + count


def _plain_strings(words: pa.Array) -> Bytes:
    """Each string after its length in four bytes."""
    bounds = item_bounds(words)
    text = np.frombuffer(words.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]
    return np.insert(text, np.repeat(bounds[:-1] - bounds[0], 4), np.diff(bounds).astype("<u4").view(np.uint8))
