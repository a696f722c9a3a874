"""Megatron's indexed data sets: a `.bin` of ids back to back, and an `.idx` that says where each sequence is."""

import mmap
import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.writing.id_shards import IdsFormat, Index, RowLengths
from tokenmill.formats.writing.shard_format import Sink

_HEADER = struct.Struct("<9sQBQQ")  # magic, version, id type, sequences, documents + 1
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_TYPE_CODES = {"uint16": 8, "int32": 4}


class MegatronFormat(IdsFormat):
    suffixes = (".bin", ".idx")
    index_bytes_per_row = 20
    highest_narrow_id = 65_498  # Megatron's own threshold, so that its tools can merge our files with theirs

    def write_index(self, lengths: RowLengths, sinks: Sequence[Sink]) -> None:
        """Each sequence's length, then each one's first byte, then the number of sequences before each document.

        As in Megatron's own preprocessing, an empty document has no sequence, and so a boundary repeats.
        """
        [index] = sinks
        sequences = lengths.rows - lengths.empty_rows
        index.write(_HEADER.pack(_MAGIC, _VERSION, _TYPE_CODES[self.id_type], sequences, lengths.rows + 1))
        for block in lengths.blocks():
            index.write(block[block > 0].astype(np.int32).data)
        before = 0
        for block in lengths.blocks():
            index.write(((before + np.cumsum(block) - block)[block > 0] * self.id_size).data)
            before += int(block.sum())
        index.write(bytes(8))
        before = 0
        for block in lengths.blocks():
            index.write((before + np.cumsum(block > 0, dtype=np.int64)).data)
            before += int(np.count_nonzero(block))

    @classmethod
    def parse_index(cls, content: bytes | mmap.mmap, id_bytes: int) -> Index:
        return _Index(content)


class _Index:
    def __init__(self, content: bytes | mmap.mmap) -> None:
        magic, version, code, sequences, boundaries = _HEADER.unpack(content[: _HEADER.size].ljust(_HEADER.size))
        id_types = {code: name for name, code in _TYPE_CODES.items()}
        size = _HEADER.size + 12 * sequences + 8 * boundaries
        if (magic, version, len(content)) != (_MAGIC, _VERSION, size) or code not in id_types or not sequences:
            raise ValueError("its index is damaged")
        self.rows, self.id_type = boundaries - 1, np.dtype(id_types[code])
        self._starts = np.frombuffer(content, np.int64, sequences, _HEADER.size + 4 * sequences)
        self._boundaries = np.frombuffer(content, np.int64, boundaries, _HEADER.size + 12 * sequences)
        last_length = np.frombuffer(content, np.int32, sequences, _HEADER.size)[-1]
        self.tokens = int(self._starts[-1] // self.id_type.itemsize + last_length)

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        sequences, last = self._boundaries[start : stop + 1], len(self._starts) - 1
        starts = self._starts[np.minimum(sequences, last)] // self.id_type.itemsize
        return np.where(sequences > last, self.tokens, starts)
