"""Divide a job's input into chunks. The plan depends on the input and the options alone."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from tokenmill.formats.reading.chunks import Chunk, Piece, Reading
from tokenmill.formats.reading.listing import Inputs, list_inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.registry import format_name, format_of
from tokenmill.formats.reading.schema import Spread, Surveyed, kept_fields, text_fields
from tokenmill.formats.reading.source import Source, split_compression
from tokenmill.storage.files import Storage, StoredFile, as_input_errors

_USUAL_EXPANSION = 3
_BYTES_WORTH_AN_OPEN = 1 << 14
_BYTES_WORTH_COMPILED_CODE = 8 << 20
_PLANNING_THREADS = 16


class Plan(NamedTuple):
    reading: Reading
    chunks: list[Chunk]

    @property
    def size(self) -> int:
        """The stored bytes of all the input."""
        return sum(chunk.size for chunk in self.chunks)


def plan_chunks(
    inputs: Inputs,
    options: ReadOptions,
    *,
    texts: Sequence[str] = (),
    columns: Sequence[str] = (),
    binary: bool = False,
    output: str | os.PathLike[str] | None = None,
) -> Plan:
    """List the inputs and plan them; see `list_inputs` and `plan_files`."""
    files = list_inputs(inputs, Storage(options.storage_option), output=output)
    return plan_files(files, options, texts=texts, columns=columns, binary=binary)


@as_input_errors()
def plan_files(
    files: Sequence[StoredFile],
    options: ReadOptions,
    *,
    texts: Sequence[str] = (),
    columns: Sequence[str] = (),
    binary: bool = False,
    arrivals: Sequence[int] = (),
    surveyed: Surveyed | None = None,
    spread: Spread | None = None,
) -> Plan:
    """Plan the chunks of `files`, and the schema of their batches.

    Batches hold `options.text_column` and the further `texts`, which a record must have; then `options.keep` and the
    further `columns`, which may be null. Binary text must be UTF-8 and becomes strings, unless `binary` is set.

    `arrivals` are the lengths of consecutive groups of files. Each is cut alone, so a later one moves no earlier chunk.
    `surveyed` and `spread` shorten the search for the kept columns' types, and never change what it finds.
    """
    for file in files:
        format_name(file.name, options)
    text_names = list(dict.fromkeys((options.text_column, *texts)))
    total = sum(_weight(file, options) for file in files)
    reading = Reading(options, text_fields(files, options, text_names, binary), (), total > _BYTES_WORTH_COMPILED_CODE)
    groups = (files[start:end] for start, end in pairwise((0, *accumulate(arrivals), len(files))))
    runs = [run for group in groups for run in _runs(group, reading)]
    chunks = [Chunk(number, run) for number, run in enumerate(runs)]
    kept = [name for name in dict.fromkeys((*options.keep, *columns)) if name not in text_names]
    return Plan(replace(reading, kept=kept_fields(chunks, reading, kept, surveyed or Surveyed(), spread)), chunks)


def _chunk_bytes(total: int) -> int:
    """Enough chunks to share a small job evenly, and larger ones, for larger shards, once there are 256.

    It is a power of two, so that a small change to one file seldom moves the chunks of the others.
    """
    return 1 << max(1 << 20, min(total // 16, 32 << 20), min(total // 256, 512 << 20)).bit_length() - 1


def _weight(file: StoredFile, options: ReadOptions) -> int:
    """A guess at the work in a file, as bytes of plain text."""
    is_packed = split_compression(file.name)[1] != "none" or format_name(file.name, options) == "parquet"
    return file.size * (_USUAL_EXPANSION if is_packed else 1)


def _runs(files: Sequence[StoredFile], reading: Reading) -> Iterator[tuple[Piece, ...]]:
    weights = [_weight(file, reading.options) for file in files]
    chunk_bytes = reading.options.chunk_bytes or _chunk_bytes(
        sum(max(weight, _BYTES_WORTH_AN_OPEN) for weight in weights)
    )

    def cuts(file: StoredFile) -> list[int]:
        return format_of(file.name, reading.options).cuts(Source(Piece.whole(file), reading), chunk_bytes)

    large = [file for file, weight in zip(files, weights, strict=True) if weight > chunk_bytes]
    with ThreadPoolExecutor(_PLANNING_THREADS) as threads:  # finding the cuts may take a request for each file
        ends_by_file = dict(zip(large, threads.map(cuts, large), strict=True))
    run: list[Piece] = []
    gathered = 0
    for file, weight in zip(files, weights, strict=True):
        ends = ends_by_file.get(file, [])
        if run and (len(ends) > 1 or gathered + weight > chunk_bytes):
            yield tuple(run)
            run, gathered = [], 0
        if len(ends) > 1:
            yield from ((_piece(file, start, end, ends[-1]),) for start, end in pairwise((0, *ends)))
        else:
            run.append(Piece.whole(file))
            gathered += max(weight, _BYTES_WORTH_AN_OPEN)
    if run:
        yield tuple(run)


def _piece(file: StoredFile, start: int, end: int, extent: int) -> Piece:
    return Piece(file, start, end, file.size * end // extent - file.size * start // extent)
