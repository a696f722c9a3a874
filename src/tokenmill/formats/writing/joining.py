"""Makes shards of a chosen number or size from finished ones, by copying their encoded bytes."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import IO, BinaryIO, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tokenmill.arrays.lists import is_list, list_items, splits_of
from tokenmill.errors import OutputError
from tokenmill.formats.writing.id_shards import IdsFormat, RowLengths
from tokenmill.formats.writing.shard_format import copy_range
from tokenmill.formats.writing.shards import (
    Shard,
    ShardFile,
    ShardWriter,
    checksum,
    checksum_of,
    counted_column,
    open_shard,
    read_shard_files,
)
from tokenmill.storage.files import absolute, is_local, join
from tokenmill.storage.options import redact

_NEAR_ENOUGH = 0.04  # a cut moves by up to this share of a new shard, to fall between two old ones
_THREADS = 4


@dataclass(frozen=True)
class Piece:
    """The rows `start:stop` of a finished shard in `folder`, and the number of tokens in them."""

    folder: str
    shard: Shard
    start: int
    stop: int
    tokens: int

    @classmethod
    def whole(cls, folder: str, shard: Shard) -> Self:
        return cls(folder, shard, 0, shard.rows, shard.tokens)

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def is_whole(self) -> bool:
        return self.rows == self.shard.rows

    @property
    def size(self) -> int:
        """Its bytes on disk: an estimate, unless it is whole."""
        size = sum(file.size for file in self.shard.files)
        return size if self.is_whole else size * (self.tokens + self.rows) // (self.shard.tokens + self.shard.rows)


def divide(writer: ShardWriter, pieces: Sequence[Piece], runs: float) -> list[list[Piece]]:
    """Deal whole pieces, in order, into `runs` runs of about equal size, cutting shards where needed.

    A fraction gives a smaller last run: 2.3 is two full runs and one of 0.3.
    """
    count = math.ceil(runs)
    pieces = [piece for piece in pieces if piece.rows]
    row_bounds = splits_of(np.array([piece.rows for piece in pieces], np.int64))
    if row_bounds[-1] < count:
        raise OutputError(f"cannot make {count:,} shards of {row_bounds[-1]:,} rows; ask for fewer")
    size_bounds = splits_of(np.array([max(piece.size, 1) for piece in pieces]))
    step = size_bounds[-1] / runs
    measured: dict[int, NDArray[np.int64]] = {}

    def tokens_before(number: int, row: int) -> int:
        if row in (0, pieces[number].rows):
            return pieces[number].tokens if row else 0
        if number not in measured:
            measured[number] = _token_bounds(writer, pieces[number])
        return int(measured[number][row])

    # Each cut, as a piece and the share of it that comes before the cut.
    places = []
    for at in step * np.arange(1, count):
        number = int(np.searchsorted(size_bounds, at, "right")) - 1
        number = min(number, len(pieces) - 1)
        before, after = at - size_bounds[number], size_bounds[number + 1] - at
        share = before / (before + after)
        places.append((number, round(share) if min(before, after) <= _NEAR_ENOUGH * step else share))
    to_cut = sorted({number for number, share in places if 0 < share < 1})
    with ThreadPoolExecutor(_THREADS) as threads:
        measured.update(zip(to_cut, threads.map(lambda n: _token_bounds(writer, pieces[n]), to_cut), strict=True))

    cuts = [0]
    for number, share in places:
        row = int(share) * pieces[number].rows
        if 0 < share < 1:
            weights = measured[number] + np.arange(len(measured[number]))
            row = int(np.rint(np.interp(share * weights[-1], weights, np.arange(len(weights)))))
        # Beside a very long row, cuts move apart so that each run has a row.
        cuts.append(min(max(int(row_bounds[number]) + row, cuts[-1] + 1), int(row_bounds[-1]) - count + len(cuts)))

    def run(first_row: int, end_row: int) -> Iterator[Piece]:
        for number in range(np.searchsorted(row_bounds, first_row, "right") - 1, np.searchsorted(row_bounds, end_row)):
            piece, offset = pieces[number], int(row_bounds[number])
            start, stop = max(first_row - offset, 0), min(end_row - offset, piece.rows)
            tokens = tokens_before(number, stop) - tokens_before(number, start)
            yield Piece(piece.folder, piece.shard, start, stop, tokens)

    return [list(run(first, end)) for first, end in pairwise([*cuts, int(row_bounds[-1])])]


def _token_bounds(writer: ShardWriter, piece: Piece) -> NDArray[np.int64]:
    """The number of tokens before each row of a whole piece, and after the last."""
    format, column = writer.format, counted_column(writer.format.schema)
    if column is None or not piece.tokens:
        return np.zeros(piece.rows + 1, np.int64)
    if isinstance(format, IdsFormat):
        with open_shard(piece.folder, piece.shard, writer.storage) as files:
            return splits_of(format.source(files, None)[0])
    lengths, schema = [], pa.schema([format.schema.field(column)])
    for batch in read_shard_files(format.options.format, piece.folder, piece.shard, schema, writer.storage):
        bounds, items = np.arange(batch.num_rows + 1), batch[0]
        while is_list(items.type):
            inner, items = list_items(items)
            bounds = inner[bounds]
        lengths.append(np.diff(bounds))
    return splits_of(np.concatenate(lengths))


def join_shards(
    writer: ShardWriter, folder: str, chunk: int | str, pieces: Sequence[Piece], filled: str | None = None
) -> Shard:
    """Write the rows of `pieces`, in order, as the one shard `part-CHUNK-000`. It is safe to repeat.

    `filled` is the file that `fill` was given for these pieces. It becomes the shard's file of ids.
    """
    format, names = writer.format, writer.names(chunk, 0)
    rows, tokens = sum(piece.rows for piece in pieces), sum(piece.tokens for piece in pieces)
    if isinstance(format, IdsFormat):
        format.header(tokens)  # refuses too many before any is copied
        if not tokens:
            return Shard(rows, 0, ())
        if filled is not None:
            return Shard(rows, tokens, _finish_filled(writer, format, folder, names, pieces, filled))
    with writer.create(folder, names) as sinks:
        encoder = format.start(sinks)
        for piece in pieces:
            if piece.shard.files:
                with _open_checked(writer, piece) as files:
                    encoder.copy(files, _rows_of(piece))
            else:  # rows without ids
                encoder.write(pa.Table.from_batches(writer.read(piece.folder, piece.shard))[piece.start : piece.stop])
        encoder.finish()
        return Shard(rows, tokens, tuple(sink.describe() for sink in sinks))


def can_fill(writer: ShardWriter, folder: str) -> bool:
    """Whether several workers can `fill` one shard in this folder."""
    return isinstance(writer.format, IdsFormat) and is_local(folder)


def fill(writer: ShardWriter, draft: str, pieces: Sequence[Piece], numbers: range) -> None:
    """Copy the ids of the pieces with these numbers to their places in the local file `draft`.

    Calls may run in any order, at once, and more than once. `join_shards` then checks and finishes the shard.
    """
    format = writer.format
    assert isinstance(format, IdsFormat)
    with _open_draft(writer, draft) as target:
        target.seek(format.header_size + format.id_size * sum(piece.tokens for piece in pieces[: numbers.start]))
        for number in numbers:
            if (piece := pieces[number]).tokens:
                with open_shard(piece.folder, piece.shard, writer.storage) as files:
                    _copy_ids(format, piece, files, target)


def _finish_filled(
    writer: ShardWriter, format: IdsFormat, folder: str, names: list[str], pieces: Sequence[Piece], draft: str
) -> tuple[ShardFile, ...]:
    """The pass that takes the file's checksum also compares each piece with its own, and copies any that differs."""
    header = format.header(sum(piece.tokens for piece in pieces))
    digest = xxhash.xxh3_128(header)
    bounds = list(accumulate((piece.tokens * format.id_size for piece in pieces), initial=len(header)))
    with closing(RowLengths()) as lengths:
        with _open_draft(writer, draft) as target:
            target.truncate(bounds[-1])
            target.write(header)
            for piece, (start, stop) in zip(pieces, pairwise(bounds), strict=True):
                if not piece.tokens:
                    lengths.add(np.zeros(piece.rows, np.int64))
                    continue
                with _open_checked(writer, piece, first_file=1) as files:
                    lengths.add(format.source(files, _rows_of(piece))[0])
                before, own = digest.copy(), xxhash.xxh3_128(format.header(piece.tokens))
                copy_range(target, start, stop, digest.update, own.update)
                if checksum_of(own) != piece.shard.files[0].checksum:
                    target.seek(start)
                    with _open_checked(writer, piece) as files:
                        _copy_ids(format, piece, files, target)
                    digest = before
                    copy_range(target, start, stop, digest.update)
        writer.storage.move(absolute(draft), join(absolute(folder), names[0]))
        with writer.create(folder, names[1:]) as sinks:
            format.write_index(lengths, sinks)
    return (ShardFile(names[0], bounds[-1], checksum_of(digest)), *(sink.describe() for sink in sinks))


def _copy_ids(format: IdsFormat, piece: Piece, files: list[IO[bytes]], target: BinaryIO) -> None:
    _, start, stop = format.source(files, _rows_of(piece))
    copy_range(files[0], start, stop, target.write)


def _rows_of(piece: Piece) -> range | None:
    return None if piece.is_whole else range(piece.start, piece.stop)


@contextmanager
def _open_draft(writer: ShardWriter, draft: str) -> Iterator[BinaryIO]:
    path = absolute(draft)
    with writer.storage.reporting("write", path, OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def _open_checked(writer: ShardWriter, piece: Piece, first_file: int = 0) -> Iterator[list[IO[bytes]]]:
    """A copy gets a new checksum, which would hide damage. So each shard is checked, along with its first piece."""
    with open_shard(piece.folder, piece.shard, writer.storage) as files:
        for file, expected in list(zip(files, piece.shard.files, strict=True))[first_file:]:
            if piece.start == 0 and checksum(file) != expected.checksum:
                raise OutputError(f"{redact(join(piece.folder, expected.name))} has changed since it was written")
            file.seek(0)
        yield files
