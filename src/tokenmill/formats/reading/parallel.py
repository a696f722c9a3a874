"""Parallel files, such as `train.en` and `train.zh`: each is a column, and their lines at one number are a record."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import item_bounds, null_rows, to_arrow
from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import BATCH_BYTES, PARALLEL_FORM, Piece, Reading
from tokenmill.formats.reading.contract import BadRecord, Format, FoundColumns, Rows
from tokenmill.formats.reading.file_names import format_name, split_compression
from tokenmill.formats.reading.source import Source
from tokenmill.formats.reading.text import blank_lines, read_texts
from tokenmill.storage.files import StoredFile, is_local


def side_by_side(files: Sequence[StoredFile], reading: Reading, names: Sequence[str]) -> list[Piece]:
    """A piece for each file, but only one for files whose names differ just in the name of a column."""
    chosen = reading.options.input_format == "parallel"
    any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    form = rf"(.*[-._/])({any_name})((?:[-._/].*)?)" if chosen else rf"(.*\.)({any_name})()"
    pattern, by_case = re.compile(form, re.IGNORECASE), {name.lower(): name for name in names}
    groups: dict[object, dict[str, StoredFile]] = {}
    for number, file in enumerate(files):
        is_named = not chosen and format_name(file.name, reading.options)
        if match := None if is_named else pattern.fullmatch(split_compression(file.name)[0]):
            column = match[2] if match[2] in names else by_case[match[2].lower()]
            if groups.setdefault((match[1], match[3]), {}).setdefault(column, file) != file:
                raise InputError(f"{file.name}: another file is column {column!r} of the same lines; name only one")
        elif chosen:
            raise InputError(f"{file.name}: its name holds none of the columns {', '.join(names)}; leave it out")
        else:
            groups[number] = {"": file}
    return [_piece(group, reading, names) for group in groups.values()]


def _piece(group: dict[str, StoredFile], reading: Reading, names: Sequence[str]) -> Piece:
    if "" in group:
        return Piece.whole(group[""])
    for field in reading.texts:
        if field.name not in group:
            beside = next(iter(group.values())).name
            raise InputError(f"{beside}: no file beside it among the inputs is column {field.name!r}")
    return _joined([Piece.whole(group[name])._replace(form=PARALLEL_FORM + name) for name in names if name in group])


def _joined(sides: Sequence[Piece]) -> Piece:
    return sides[0]._replace(size=sum(side.size for side in sides), partners=tuple(sides[1:]))


def _sides(source: Source) -> dict[str, Source]:
    sources = [source, *(Source(piece, source.reading) for piece in source.piece.partners)]
    return {side.piece.form.removeprefix(PARALLEL_FORM): side for side in sources}


class _Lines:
    """The lines of one file that have been read and not yet taken. A bad line is a null."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self._batches = read_texts(source, "line", pa.large_string(), keep_blank=True)
        self._texts, self._positions = pa.nulls(0, pa.large_string()), np.zeros(0, np.int64)
        self.bad: dict[int, BadRecord] = {}
        self.taken = 0

    def waiting(self) -> int:
        while not len(self._texts) and (rows := next(self._batches, None)):
            self._texts, self._positions = rows.columns[0], rows.positions
            self.bad = {record.position: record for record in rows.bad}
            if self.bad:
                positions = np.append(self._positions, list(self.bad))
                texts = pa.concat_arrays([self._texts, pa.nulls(len(self.bad), pa.large_string())])
                self._texts, self._positions = texts.take(to_arrow(positions.argsort())), np.sort(positions)
        return len(self._texts)

    def take(self, count: int) -> Rows:
        rows = Rows([self._texts[:count]], self._positions[:count])
        self._texts, self._positions, self.taken = self._texts[count:], self._positions[count:], self.taken + count
        return rows


def _read(source: Source) -> Iterator[Rows]:
    sides = {name: _Lines(side) for name, side in _sides(source).items()}
    while count := min(side.waiting() for side in sides.values()):
        yield _records(source, sides, count)
    if any(side.waiting() for side in sides.values()):
        for side in sides.values():
            while count := side.waiting():
                side.take(count)
        raise _unequal({side.name: side.taken for side in sides.values()})


def _records(source: Source, sides: dict[str, _Lines], count: int) -> Rows:
    taken = {name: side.take(count) for name, side in sides.items()}
    positions = next(iter(taken.values())).positions
    is_blank = np.full(count, not source.options.keep_blank_lines)
    bad: dict[int, BadRecord] = {}
    for name, ((texts,), own_positions, *_) in taken.items():
        bounds = item_bounds(texts)
        is_blank &= blank_lines(memoryview(texts.buffers()[2] or b""), bounds[:-1], bounds[1:]) & ~null_rows(texts)
        for row in np.flatnonzero(null_rows(texts)).tolist():
            _, reason, raw = sides[name].bad[int(own_positions[row])]
            bad.setdefault(row, BadRecord(int(positions[row]), f"in {sides[name].name}, {reason}", raw))
    good = np.delete(np.arange(count), [*bad, *np.flatnonzero(is_blank).tolist()])
    columns = [
        (taken[field.name].columns[0] if field.name in taken else pa.nulls(count, field.type)).cast(field.type)
        for field in source.reading.fields
    ]
    columns = columns if len(good) == count else [column.take(to_arrow(good)) for column in columns]
    return Rows(columns, positions[good], list(bad.values()), int(is_blank.sum()))


def _unequal(counts: dict[str, int]) -> InputError:
    shown = " and ".join(f"{name} has {count:,}" for name, count in counts.items())
    return InputError(f"parallel files must have the same number of lines, but {shown}")


def _find_columns(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    columns = list(_sides(source))
    return FoundColumns({name: pa.string() for name in names if name in columns}, columns)


def cut_at_same_lines(source: Source, chunk_bytes: int) -> list[Piece]:
    """Cut each file at the same lines. That takes a pass over the files, so remote ones stay whole."""
    sides = list(_sides(source).values())
    if not all(side.is_plain and is_local(side.piece.file.url) for side in sides):
        return [source.piece]
    step = min(BATCH_BYTES, chunk_bytes)
    indexes = [_LineIndex(side, step) for side in sides]
    if len({index.lines for index in indexes}) > 1:
        raise _unequal({side.name: index.lines for side, index in zip(sides, indexes, strict=True)})
    count, total = -(-source.piece.size // chunk_bytes), indexes[0].lines
    lines = sorted({total * number // count for number in range(1, count)} - {0})
    cut = [
        [side.piece._replace(start=start, end=end, size=end - start) for start, end in pairwise(index.edges(lines))]
        for side, index in zip(sides, indexes, strict=True)
    ]
    return [_joined(parts) for parts in zip(*cut, strict=True)]


class _LineIndex:
    """How many line feeds come before each block of a file."""

    def __init__(self, source: Source, step: int) -> None:
        self._source, self._step = source, step
        counts, last = [0], b"\n"
        with source.stored() as file:
            while block := file.read(step):
                counts.append(int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))))
                last = block[-1:]
        self._before = np.cumsum(counts)
        self.lines = int(self._before[-1]) + (last != b"\n")

    def edges(self, lines: Sequence[int]) -> list[int]:
        """The file's start, the position after each of these numbers of lines, and its end."""
        edges = [0]
        with self._source.stored() as file:
            for line in lines:
                block = int(np.searchsorted(self._before, line)) - 1
                start = file.seek(block * self._step)
                feeds = np.flatnonzero(np.frombuffer(file.read(self._step), np.uint8) == ord("\n"))
                edges.append(start + int(feeds[line - self._before[block] - 1]) + 1)
        return [*edges, self._source.piece.file.size]


PARALLEL = Format(_read, _find_columns, has_lines=True)
