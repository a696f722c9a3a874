"""Cut large files into pieces, and gather small ones into chunks."""

from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import CSV_FORM, PARALLEL_FORM, PARTITION_FORM, TAR_FORM, Chunk, Piece, Reading
from tokenmill.formats.reading.file_names import format_by_suffix, format_name, split_compression, unknown_format
from tokenmill.formats.reading.folders import partitions
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.reading.registry import format_named
from tokenmill.formats.reading.source import Source, cut_pieces
from tokenmill.storage.files import StoredFile

T = TypeVar("T")

_USUAL_EXPANSION = 3
_BYTES_WORTH_AN_OPEN = 1 << 14
_BYTES_WORTH_FINER_CUTS = 4 << 20
_PLANNING_THREADS = 16


def whole_pieces(files: Sequence[StoredFile], reading: Reading, columns: Sequence[str]) -> list[Piece]:
    """A piece for each file or set of parallel files. Raises for a file whose format is unknown."""
    options, pieces = reading.options, list(map(Piece.whole, files))
    if any(format_name(file.name, options) in (None, "parallel") for file in files):
        from tokenmill.formats.reading.parallel import side_by_side

        pieces = side_by_side(files, reading, columns)
    unnamed = [piece for piece in pieces if not (piece.form or format_by_suffix(piece.file.name))]
    archives = _each(lambda piece: Source(piece, reading).is_archive, unnamed)

    # Any other kept column that only folders give was an error in version 0.2, so no output holds nulls for it.
    once_null = {
        name
        for name in options.keep
        if name in options.declared_types or not all(name in partitions(file.name) for file in files)
    }

    def formed(piece: Piece) -> Piece:
        if piece.form or archives.get(piece):
            return piece._replace(form=piece.form or TAR_FORM)
        if not (name := format_name(piece.file.name, options)):
            raise unknown_format(piece.file.name)
        if once_null and once_null & partitions(piece.file.name).keys():
            return piece._replace(form=PARTITION_FORM)
        return piece._replace(form=CSV_FORM) if name in ("csv", "tsv") else piece

    return list(map(formed, pieces))


def weight(piece: Piece, options: ReadOptions) -> int:
    """A guess at the work in a whole file, as bytes of plain text."""
    is_packed = split_compression(piece.file.name)[1] != "none" or format_name(piece.file.name, options) == "parquet"
    return piece.size * (_USUAL_EXPANSION if is_packed else 1)


def chunk_pieces(wholes: Sequence[Piece], reading: Reading, earlier: Container[str]) -> Iterator[tuple[Piece, ...]]:
    """The pieces of each chunk."""
    weights = [weight(piece, reading.options) for piece in wholes]
    total = sum(max(own, _BYTES_WORTH_AN_OPEN) for own in weights)
    chunk_bytes = reading.options.chunk_bytes or _chunk_bytes(total)
    large = [piece for piece, own in zip(wholes, weights, strict=True) if own > chunk_bytes]
    cut = _each(lambda piece: _cut(Source(piece, reading), chunk_bytes, total, earlier), large)
    run: list[Piece] = []
    gathered = 0
    for piece, own in zip(wholes, weights, strict=True):
        parts = cut.get(piece, [])
        if run and (len(parts) > 1 or gathered + own > chunk_bytes):
            yield _as_before(run, reading, earlier)
            run, gathered = [], 0
        if len(parts) > 1:
            yield from ((part,) for part in parts)
        else:
            run.append(piece)
            gathered += max(own, _BYTES_WORTH_AN_OPEN)
    if run:
        yield _as_before(run, reading, earlier)


def _chunk_bytes(total: int) -> int:
    """Enough chunks to share a small job evenly, and larger ones, for larger shards, once there are 256.

    It is a power of two, so that a small change to one file seldom moves the chunks of the others.
    """
    return 1 << max(1 << 20, min(total // 16, 32 << 20), min(total // 256, 512 << 20)).bit_length() - 1


def _each(look: Callable[[Piece], T], pieces: Sequence[Piece]) -> dict[Piece, T]:
    with ThreadPoolExecutor(_PLANNING_THREADS) as threads:  # a look may take a request for each file
        return dict(zip(pieces, threads.map(look, pieces), strict=True))


def _cut(source: Source, chunk_bytes: int, total: int, earlier: Container[str]) -> list[Piece]:
    whole = source.piece
    if whole.form.startswith(PARALLEL_FORM):
        from tokenmill.formats.reading.parallel import cut_at_same_lines

        return cut_at_same_lines(source, chunk_bytes)
    if source.is_archive:
        return []
    input_format = format_named(source.format)
    pieces = cut_pieces(whole, input_format.cuts(source, chunk_bytes))
    first = pieces[0] if len(pieces) > 1 else whole
    if any(Chunk(0, (piece,)).identity in earlier for piece in (first, first._replace(form=""))):
        return pieces
    is_worth_it = whole.size >= _BYTES_WORTH_FINER_CUTS or source.options.chunk_bytes or len(pieces) > 1
    # Each worker that shares a compressed file unpacks it, which pays only if the other files could not keep it busy.
    if not is_worth_it or (source.compression != "none" and 2 * weight(whole, source.options) <= total):
        return pieces
    return input_format.finer(source, chunk_bytes) or pieces


def _as_before(run: list[Piece], reading: Reading, earlier: Container[str]) -> tuple[Piece, ...]:
    """Version 0.2 took some CSV rows that are now bad records. Its chunks stand only if they prove to hold none."""
    before = tuple(piece._replace(form="") if piece.form == CSV_FORM else piece for piece in run)
    if before != tuple(run) and Chunk(0, before).identity in earlier:
        strict = replace(reading, options=replace(reading.options, on_error="skip", max_rejected=1))
        try:
            if not any(batch.rejects for batch in read_chunk(Chunk(0, before), strict)):
                return before
        except InputError:
            pass
    return tuple(run)
