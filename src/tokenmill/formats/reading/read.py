"""Read a chunk as Arrow batches."""

import json
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import to_arrow
from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import strings
from tokenmill.formats.reading.chunks import (
    BATCH_BYTES,
    BATCH_ROWS,
    Chunk,
    Piece,
    ReadBatch,
    ReadCounts,
    Reading,
    Reject,
)
from tokenmill.formats.reading.column_types import JSON_TEXT
from tokenmill.formats.reading.contract import BadRecord, Format, Rows, no_rows
from tokenmill.formats.reading.folders import partitions
from tokenmill.formats.reading.places import LineFinder, place_of
from tokenmill.formats.reading.prefetch import open_sources
from tokenmill.formats.reading.registry import format_named, format_of
from tokenmill.formats.reading.source import Source
from tokenmill.storage.files import StorageError, as_input_errors, is_local

_REJECTS_BEFORE_JUDGING = 1000
_BYTES_NOT_WORTH_JOINING = 1 << 19  # joining is a copy
_MOST_BATCHES_JOINED = 1024
_BYTES_CHECKED_FOR_DAMAGE = 64 << 20
# To count the lines before its piece, each worker would download most of a huge file.
_FARTHEST_REMOTE_PIECE_WITH_LINES = 256 << 20


def read_chunk(chunk: Chunk, reading: Reading) -> Iterator[ReadBatch]:
    """The chunk's records in order, in batches of a few megabytes with the schema `reading.schema`.

    Args:
        chunk: One of a plan's chunks.
        reading: The same plan's `reading`.

    A bad record raises `InputError`, or with `on_error="skip"` becomes a reject. A damaged, changed or missing file
    always raises, perhaps only at its end, so nothing made from the batches may be committed before they run out.
    """
    waiting: list[ReadBatch] = []
    total, size, rows = ReadCounts(), 0, 0
    for batch in _read_pieces(chunk, reading):
        total += batch.counts
        if batch.rejects and total.rejected >= _REJECTS_BEFORE_JUDGING:
            total.check_rejected(reading.options, batch.rejects[0])
        waiting.append(batch)
        size += (own := batch.records.get_total_buffer_size()) + sum(len(reject.raw) for reject in batch.rejects)
        rows += batch.counts.records
        is_full = own >= _BYTES_NOT_WORTH_JOINING or 2 * size >= BATCH_BYTES or 2 * rows >= BATCH_ROWS
        if is_full or len(waiting) >= _MOST_BATCHES_JOINED:
            yield _joined(waiting)
            size = rows = 0
    if waiting:
        yield _joined(waiting)


class RejectLines:
    """Finds the lines of records known only by their `source_file` and `source_position`, quickly if those rise."""

    def __init__(self) -> None:
        self._last = "", 0
        self._finder: LineFinder | None = None

    def with_line(self, reject: Reject, reading: Reading) -> Reject:
        (last_file, last_position), self._last = self._last, (reject.file, reject.position)
        try:
            if reject.file != last_file or reject.position < last_position:
                self.close()
                if format_of(reject.file, reading.options).has_lines and (file := reading.storage.info(reject.file)):
                    source = Source(Piece.whole(file), reading)
                    is_near = not source.is_plain or _is_near(file.url, reject.position)
                    self._finder = LineFinder(source) if is_near or reading.options.on_error == "fail" else None
            return reject._replace(line=self._finder.line(reject.position)) if self._finder else reject
        except (StorageError, InputError):  # the name of a signed URL does not open it
            self.close()
            return reject

    def close(self) -> None:
        finder, self._finder = self._finder, None
        if finder:
            finder.close()


def bad_record_error(reject: Reject, reading: Reading) -> InputError:
    """The error that stops a job at a record."""
    if not format_of(reject.file, reading.options).has_lines:
        place = f"{reject.file}, record {reject.position + 1}"
    else:
        place = place_of(reject.file, reject.position, reject.line)
    return InputError(f"{place}: {reject.reason}\nTo set bad records aside and go on, pass --on-error skip.")


def _is_near(url: str, position: int) -> bool:
    return is_local(url) or position <= _FARTHEST_REMOTE_PIECE_WITH_LINES


def _joined(waiting: list[ReadBatch]) -> ReadBatch:
    """Empty the list into one batch."""
    filled = [batch.records for batch in waiting if len(batch.records)] or [waiting[0].records]
    rejects = [reject for batch in waiting for reject in batch.rejects]
    counts = sum((batch.counts for batch in waiting), ReadCounts())
    waiting.clear()
    return ReadBatch(filled[0] if len(filled) == 1 else pa.concat_batches(filled), rejects, counts)


def _read_pieces(chunk: Chunk, reading: Reading) -> Iterator[ReadBatch]:
    with as_input_errors():
        for source in open_sources(chunk.pieces, reading):
            if source.content is None and is_local(source.piece.file.url):
                source.check_unchanged()
            try:
                yield from _read_piece(source)
            except (InputError, StorageError):
                source.check_unchanged()  # a better explanation, if it is the cause
                raise
            except MemoryError:
                raise InputError(f"{source.name}: there is not enough memory to read it") from None
            if source.content is None:
                source.check_unchanged()


def _read_piece(source: Source) -> Iterator[ReadBatch]:
    piece, used, records = source.piece, 0, 0
    for file in source.files():
        input_format = format_named(file.format)
        for rows, rejects in _read_file(file, input_format):
            records += len(rows.positions) + len(rejects)
            if input_format.has_lines or piece.end is None:
                reached = source.progress * piece.size // max(piece.size - sum(p.size for p in piece.partners), 1)
            else:
                reached = piece.size * records // (piece.end - piece.start)
            step = max(min(reached, piece.size) - used, 0)
            used += step
            yield _batch(file, rows, rejects, step)
    if used < piece.size or not piece.size:
        yield _batch(source, no_rows(source.reading.fields), [], piece.size - used)


def _read_file(source: Source, input_format: Format) -> Iterator[tuple[Rows, list[Reject]]]:
    has_lines = input_format.has_lines and _is_near(source.piece.file.url, source.piece.start)
    with closing(LineFinder(source)) as lines:
        for rows in input_format.read(source):
            bad = sorted(rows.bad)
            if bad and source.options.on_error == "fail":
                raise _failure(source, input_format, bad[0])
            yield rows, [Reject(source.name, *one, lines.line(one.position) if has_lines else None) for one in bad]


def _batch(source: Source, rows: Rows, rejects: list[Reject], stored_bytes: int) -> ReadBatch:
    count, reading = len(rows.positions), source.reading
    columns = [column.storage if column.type == JSON_TEXT else column for column in rows.columns]
    columns += [_repeated(source.name, count), to_arrow(rows.positions)]
    in_path = partitions(source.name) if reading.kept else {}
    for index, field in enumerate(reading.kept, len(reading.texts)):
        if (value := in_path.get(field.name)) is not None and columns[index].null_count:
            columns[index] = _filled(source, columns[index], field.name, value)
    counts = ReadCounts(count + len(rejects), len(rejects), rows.blank_lines, rows.title_lines, stored_bytes)
    return ReadBatch(pa.RecordBatch.from_arrays(columns, schema=reading.schema), rejects, counts)


def _repeated(text: str, count: int) -> pa.Array:
    encoded = text.encode()
    return strings(encoded * count, np.arange(count + 1) * len(encoded), pa.string())


def _filled(source: Source, column: pa.Array, name: str, value: str) -> pa.Array:
    """The column with the value that the file's folder gives it in place of nulls."""
    is_json = source.options.declared_types.get(name) == "json"
    try:
        values = _repeated(json.dumps(value, ensure_ascii=False) if is_json else value, len(column)).cast(column.type)
    except pa.ArrowException:
        raise InputError(f"{source.name}: its folder {name}={value} does not fit a column of {column.type}") from None
    return values if column.null_count == len(column) else column.fill_null(values)


def _failure(source: Source, input_format: Format, bad: BadRecord) -> InputError:
    line = None
    if input_format.has_lines:
        with closing(LineFinder(source)) as lines:
            line = lines.line(bad.position)
            if source.compression != "none":
                # Damage to an archive can garble a record before a checksum reveals it, so read some way on.
                lines.line(bad.position + _BYTES_CHECKED_FOR_DAMAGE)
    return bad_record_error(Reject(source.name, *bad, line), source.reading)
