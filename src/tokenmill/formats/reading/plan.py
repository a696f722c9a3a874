"""Divide a job's input into chunks. The plan depends on the input and the options alone."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import Chunk, Piece, Reading
from tokenmill.formats.reading.listing import Inputs, list_inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.registry import format_name, format_of
from tokenmill.formats.reading.schema import ChunkMap, kept_fields, text_fields
from tokenmill.formats.reading.source import Source, split_compression
from tokenmill.formats.storage import Storage, StoredFile

# A chunk as `Chunk.sources` gives it, perhaps after a trip through JSON.
ChunkSources = Sequence[Sequence[Any]]

_USUAL_EXPANSION = 3
_BYTES_WORTH_AN_OPEN = 1 << 14
_BYTES_WORTH_COMPILED_CODE = 16 << 20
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
    earlier: Sequence[ChunkSources] = (),
    chunk_map: ChunkMap = map,
) -> Plan:
    """List the inputs and plan them; see `list_inputs` and `plan_files`."""
    files = list_inputs(inputs, Storage(options.storage_option), output=output)
    return plan_files(files, options, texts=texts, columns=columns, binary=binary, earlier=earlier, chunk_map=chunk_map)


def plan_files(
    files: Sequence[StoredFile],
    options: ReadOptions,
    *,
    texts: Sequence[str] = (),
    columns: Sequence[str] = (),
    binary: bool = False,
    earlier: Sequence[ChunkSources] = (),
    chunk_map: ChunkMap = map,
) -> Plan:
    """Plan the chunks of `files`, and the schema of their batches.

    Batches hold `options.text_column` and the further `texts`, which a record must have; then `options.keep` and the
    further `columns`, which may be null. A binary text column must be UTF-8 and becomes strings, unless `binary` is set.

    `earlier` are the `sources` of an earlier plan's chunks, in order. Those chunks keep their numbers and new files
    follow them; a file of theirs that has changed or gone is an error. `chunk_map` may run the search for the kept
    columns' types in parallel, if it keeps the order.
    """
    for file in files:
        format_name(file.name, options)
    text_names = list(dict.fromkeys((options.text_column, *texts)))
    total = sum(_weight(file, options) for file in files)
    reading = Reading(options, text_fields(files, options, text_names, binary), (), total > _BYTES_WORTH_COMPILED_CODE)
    runs = _earlier_runs(earlier, files)
    planned = {piece.file.url for run in runs for piece in run}
    runs += _runs(
        [file for file in files if file.url not in planned], reading, options.chunk_bytes or _chunk_bytes(total)
    )
    chunks = [Chunk(number, run) for number, run in enumerate(runs)]
    kept = [name for name in dict.fromkeys((*options.keep, *columns)) if name not in text_names]
    return Plan(replace(reading, kept=kept_fields(chunks, reading, kept, chunk_map)), chunks)


def _chunk_bytes(total: int) -> int:
    """Enough chunks to share a small job evenly, and larger ones once there are about a thousand."""
    return max(4 << 20, min(total // 16, 32 << 20), min(total // 1024, 512 << 20))


def _weight(file: StoredFile, options: ReadOptions) -> int:
    """A guess at the work in a file, as bytes of plain text."""
    is_packed = split_compression(file.name)[1] != "none" or format_name(file.name, options) == "parquet"
    return file.size * (_USUAL_EXPANSION if is_packed else 1)


def _runs(files: Sequence[StoredFile], reading: Reading, chunk_bytes: int) -> Iterator[tuple[Piece, ...]]:
    def cuts(file: StoredFile) -> list[int]:
        return format_of(file.name, reading.options).cuts(Source(Piece(file, 0, None, file.size), reading), chunk_bytes)

    weights = [_weight(file, reading.options) for file in files]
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
            yield from ((_piece(file, start, end, ends[-1]),) for start, end in zip([0, *ends], ends, strict=False))
        else:
            run.append(Piece(file, 0, None, file.size))
            gathered += max(weight, _BYTES_WORTH_AN_OPEN)
    if run:
        yield tuple(run)


def _piece(file: StoredFile, start: int, end: int | None, extent: int) -> Piece:
    return Piece(
        file, start, end, file.size if end is None else file.size * end // extent - file.size * start // extent
    )


def _earlier_runs(earlier: Sequence[ChunkSources], files: Sequence[StoredFile]) -> list[tuple[Piece, ...]]:
    by_name = {file.name: file for file in files} if earlier else {}
    extents = {name: end for chunk in earlier for name, _, _, _, end in chunk}

    def restored(name: Any, size: Any, version: Any, start: Any, end: Any) -> Piece:
        if name not in by_name:
            raise InputError(f"{name}: an earlier run read this file, but it is no longer among the inputs")
        if (by_name[name].size, by_name[name].version) != (size, version):
            raise InputError(f"{name}: this file has changed since an earlier run read it")
        return _piece(by_name[name], start, end, extents[name])

    return [tuple(restored(*source) for source in chunk) for chunk in earlier]
