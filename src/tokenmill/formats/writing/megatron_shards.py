"""Megatron's indexed data sets: a `.bin` of ids back to back, and an `.idx` that says where each sequence is."""

import struct
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import is_list, list_items, numbers, to_arrow, to_lists
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shard_format import ShardEncoder, ShardFormat, Sink

_HEADER = struct.Struct("<9sQBQQ")  # magic, version, id type, sequences, documents + 1
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_TYPE_CODES = {"uint16": 8, "int32": 4}
_INDEX_BYTES_PER_ROW = 20
_NARROW_VOCABULARY = 65_500  # Megatron's own threshold, so that its tools can merge our files with theirs
_READ_IDS = 1 << 22


class MegatronFormat(ShardFormat):
    suffixes = (".bin", ".idx")
    needs_tokens = True  # Megatron cannot open an empty `.bin`

    def __init__(self, options: WriteOptions, schema: pa.Schema, max_id: int | None) -> None:
        super().__init__(options, schema, max_id)
        kind = schema.field("input_ids").type if "input_ids" in schema.names else pa.null()
        if not (is_list(kind) and pa.types.is_integer(kind.value_type)):
            raise ConfigError("--format megatron needs a list of ids in each row: use a tokenizer with ids, or --vocab")
        if others := [name for name in schema.names if name != "input_ids"]:
            raise ConfigError(
                f"--format megatron holds ids alone, so it would lose {', '.join(others)}; "
                "leave out the options that add them (in Beam, give Tokenize keep=[] and offsets='none'), "
                "or write Parquet"
            )
        narrowest = "uint16" if max_id is not None and max_id + 1 < _NARROW_VOCABULARY else "int32"
        self.id_type = np.dtype(narrowest if options.id_type == "auto" else options.id_type)
        if max_id is not None and max_id > np.iinfo(self.id_type).max:
            raise ConfigError(f"--id-type {self.id_type} cannot hold this tokenizer's highest id, {max_id}")

    def start(self, sinks: Sequence[Sink]) -> ShardEncoder:
        return _Encoder(self.id_type, *sinks)

    @staticmethod
    def read(files: Sequence[IO[bytes]], names: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        data, index = files
        id_type, bounds = _read_index(index.read())
        row = 0
        while row < len(bounds) - 1:
            stop = max(row + 1, int(np.searchsorted(bounds, bounds[row] + _READ_IDS, "right")) - 1)
            size = int(bounds[stop] - bounds[row]) * id_type.itemsize
            if len(stored := data.read(size)) != size:
                raise ValueError("the .bin file is shorter than its index says")
            ids = to_arrow(np.frombuffer(stored, id_type).astype(np.int32))
            column = to_lists(bounds[row : stop + 1] - bounds[row], ids).cast(schema[0].type)
            yield pa.record_batch([column], schema=schema)
            row = stop


class _Encoder:
    def __init__(self, id_type: np.dtype[np.integer], data: Sink, index: Sink) -> None:
        self._id_type, self._data, self._index = id_type, data, index
        self._lengths: list[NDArray[np.int32]] = []

    def write(self, rows: pa.Table) -> int:
        before, highest = self._data.tell(), np.iinfo(self._id_type).max
        for chunk in rows["input_ids"].chunks:
            bounds, items = list_items(chunk)
            if chunk.null_count or items.null_count:
                raise OutputError("--format megatron cannot hold a null in input_ids")
            ids = numbers(items)
            if len(ids) and not (ids.min() >= 0 and ids.max() <= highest):
                wrong = ids.min() if ids.min() < 0 else ids.max()
                raise OutputError(f"Megatron ids of type {self._id_type} cannot hold the id {wrong}")
            self._data.write(ids.astype(self._id_type, copy=False).data)
            self._lengths.append(np.diff(bounds).astype(np.int32))
        return self._data.tell() - before + _INDEX_BYTES_PER_ROW * int(rows.num_rows)

    def finish(self) -> None:
        row_lengths = np.concatenate(self._lengths)
        # As in Megatron's own preprocessing, an empty document has no sequence, and so a boundary repeats.
        lengths = row_lengths[row_lengths > 0]
        starts = (np.cumsum(lengths, dtype=np.int64) - lengths) * self._id_type.itemsize
        boundaries = np.concatenate(([0], np.cumsum(row_lengths > 0, dtype=np.int64)))
        code = _TYPE_CODES[self._id_type.name]
        self._index.write(_HEADER.pack(_MAGIC, _VERSION, code, len(lengths), len(boundaries)))
        for array in (lengths, starts, boundaries):
            self._index.write(array.data)


def _read_index(index: bytes) -> tuple[np.dtype[np.integer], NDArray[np.int64]]:
    """The type of the ids, and the id at which each document starts, followed by the total."""
    magic, version, code, sequences, boundary_count = _HEADER.unpack(index[: _HEADER.size].ljust(_HEADER.size))
    id_types = {code: name for name, code in _TYPE_CODES.items()}
    size = _HEADER.size + 12 * sequences + 8 * boundary_count
    if (magic, version, len(index)) != (_MAGIC, _VERSION, size) or code not in id_types:
        raise ValueError("the .idx file is damaged")
    lengths = np.frombuffer(index, np.int32, sequences, _HEADER.size)
    boundaries = np.frombuffer(index, np.int64, boundary_count, _HEADER.size + 12 * sequences)
    if (lengths < 0).any() or (np.diff(boundaries, prepend=0, append=sequences) < 0).any():
        raise ValueError("the .idx file is damaged")
    return np.dtype(id_types[code]), np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))[boundaries]
