"""Flat files of little-endian ids, for nanoGPT, OLMo-core, llm.c and Nanotron.

Each has an index beside it, in Nanotron's layout: the number of ids up to the end of each row, as uint64.
"""

import mmap
import re
import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import OutputError
from tokenmill.formats.writing.id_shards import IdsFormat, Index, RowLengths
from tokenmill.formats.writing.shard_format import Sink

_LLMC_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


class FlatFormat(IdsFormat):
    suffixes: tuple[str, ...] = (".bin", ".bin.index")
    index_bytes_per_row = 8

    def write_index(self, lengths: RowLengths, sinks: Sequence[Sink]) -> None:
        before = 0
        for block in lengths.blocks():
            sinks[0].write((before + np.cumsum(block)).data)
            before += int(block.sum())

    @classmethod
    def parse_index(cls, content: bytes | mmap.mmap, id_bytes: int) -> Index:
        return _Index(content, id_bytes)


class LlmcFormat(FlatFormat):
    header_size = 1024
    most_tokens: int = 2**31 - 1

    def header(self, tokens: int) -> bytes:
        if tokens > self.most_tokens:
            raise OutputError(f"a file for llm.c holds under 2**31 tokens, not {tokens:,}; ask for more shards")
        return struct.pack("<3i", *_LLMC_MAGIC_AND_VERSION[self.id_type], tokens).ljust(self.header_size, b"\0")


class NanotronFormat(FlatFormat):
    suffixes = (".ds", ".ds.index", ".ds.metadata")

    def write_index(self, lengths: RowLengths, sinks: Sequence[Sink]) -> None:
        super().write_index(lengths, sinks)
        # Nanotron splits the first line at "|" and gives the name to AutoTokenizer, which takes a folder, not a file.
        name = re.sub(r"[|\r\n]", "_", self.tokenizer_name.removesuffix("/tokenizer.json")) or "unknown"
        lines = f"{name}|{self.id_size}\n{lengths.tokens}\n{lengths.tokens:,} tokens"
        sinks[1].write(lines.encode(errors="surrogateescape"))


class _Index:
    def __init__(self, content: bytes | mmap.mmap, id_bytes: int) -> None:
        self.rows, spare_bytes = divmod(len(content), 8)
        if spare_bytes or not self.rows:
            raise ValueError("its index is damaged")
        self._ends = np.frombuffer(content, np.int64)
        self.tokens = int(self._ends[-1])
        self.id_type = np.dtype("uint16" if id_bytes == 2 * self.tokens else "uint32")

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        return self._ends[start - 1 : stop] if start else np.concatenate(([0], self._ends[:stop]))
