"""Parquet input."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import BATCH_BYTES, BATCH_ROWS, Piece
from tokenmill.formats.reading.columns import check_has_texts, columns_of_schema, conform
from tokenmill.formats.reading.contract import Format, FoundColumns, Rows
from tokenmill.formats.reading.source import Source, cut_pieces
from tokenmill.storage.files import is_local

# A reader of part of a row group has to decode the rows before it too.
_MOST_PIECES_OF_A_GROUP = 4
_BUFFER_BYTES = 1 << 20


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    with source.seekable(b"PAR1") as file:
        try:
            # Arrow reads its own files without a copy through Python.
            with pa.OSFile(os.fsencode(source.piece.file.url)) if source.is_on_disk else nullcontext(file) as opened:
                yield opened
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise InputError(f"{source.name}: cut short, corrupt or not Parquet ({str(error).strip()})") from None


def _metadata(source: Source) -> Any:
    with _opened(source.whole()) as file:
        return pq.read_metadata(file)


def _read(source: Source) -> Iterator[Rows]:
    piece, names = source.piece, [field.name for field in source.reading.fields]
    with _opened(source) as file:
        metadata = source.once(_metadata)
        check_has_texts(source, metadata.schema.to_arrow_schema())
        end, first = metadata.num_rows if piece.end is None else piece.end, 0
        for group in range(metadata.num_row_groups):
            rows = metadata.row_group(group).num_rows
            if rows and first < end and first + rows > piece.start:
                row = first
                for batch in _batches(file, metadata, group, names):
                    if row + len(batch) > piece.start:
                        yield from conform(source, batch[max(piece.start - row, 0) : end - row], max(row, piece.start))
                    if (row := row + len(batch)) >= end:
                        break
                if row < min(end, first + rows):
                    raise InputError(f"{source.name}: corrupt: row group {group} has fewer rows than the file says")
            first += rows


def _batches(file: Any, metadata: Any, group: int, names: list[str]) -> Iterator[pa.RecordBatch]:
    columns = _columns(metadata.row_group(group), names)
    size = sum(column.total_uncompressed_size for column in columns)
    # Values repeated through a dictionary can stand for any number of bytes, so they are expanded later, in steps.
    repeated = [column.path_in_schema for column in columns if _repeats_values(column)]
    reader = pq.ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=[path for path in repeated if "." not in path],
        buffer_size=_BUFFER_BYTES if size > BATCH_BYTES else 0,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    rows = min(max(BATCH_BYTES * metadata.row_group(group).num_rows // max(size, 1), 1), BATCH_ROWS)
    batches: Iterator[pa.RecordBatch] = reader.iter_batches(rows, [group], names, use_threads=False)
    return batches


def _columns(group: Any, names: Sequence[str]) -> list[Any]:
    columns = map(group.column, range(group.num_columns))
    return [column for column in columns if f"{column.path_in_schema}.".startswith(tuple(f"{name}." for name in names))]


def _repeats_values(column: Any) -> bool:
    if column.physical_type != "BYTE_ARRAY" or not column.has_dictionary_page:
        return False
    # Distinct values would need an index of about log2(count) bits each.
    index_bytes = column.total_compressed_size - (column.data_page_offset - column.dictionary_page_offset)
    return bool(8 * index_bytes < column.num_values * column.num_values.bit_length() // 2)


def _find_columns(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    with _opened(source) as file:
        return columns_of_schema(pq.ParquetFile(file, metadata=source.once(_metadata)).schema_arrow, names)


def _cuts(source: Source, chunk_bytes: int, most_of_a_group: int = _MOST_PIECES_OF_A_GROUP) -> list[int]:
    if source.compression != "none":
        return []
    metadata = source.once(_metadata)
    names = [field.name for field in source.reading.texts] or [source.reading.main_column]
    cuts: list[int] = []
    first = gathered = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        size = sum(column.total_uncompressed_size for column in _columns(group, names))
        if gathered and gathered + size // 2 > chunk_bytes:
            cuts.append(first)
            gathered = 0
        pieces = min(size // (4 * chunk_bytes), most_of_a_group)
        cuts += [first + group.num_rows * number // pieces for number in range(1, pieces)]
        first, gathered = first + group.num_rows, gathered + size
    return sorted({*cuts, first} - {0})


def _finer(source: Source, chunk_bytes: int) -> list[Piece]:
    """Each piece of a remote row group would download the rows before it too."""
    return [] if is_local(source.piece.file.url) else cut_pieces(source.piece, _cuts(source, chunk_bytes, 1))


PARQUET = Format(_read, _find_columns, _cuts, _finer)
