"""The one schema that every batch of a job has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.chunks import TRACE_FIELDS, Chunk, Piece, Reading
from tokenmill.formats.reading.column_types import TypeConflictError, has_empty_struct, unify
from tokenmill.formats.reading.contract import Survey, are_settled, conflict_message, no_column
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.prefetch import open_sources
from tokenmill.formats.reading.registry import format_name, format_of
from tokenmill.formats.reading.source import Source
from tokenmill.storage.files import StoredFile

Spread = Callable[[Any, Sequence[Chunk]], list[Any]]
"""Runs a task on each chunk, on a job's workers, and gives the results in order."""

_SAMPLED_FILES = 8
_BYTES_SURVEYED_HERE = 256 << 20  # less is done before workers could start
_DECLARED = {
    "string": pa.string(),
    "json": pa.string(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "bool": pa.bool_(),
}
_JSON = ("jsonl", "json")
_UNTYPED_FORMATS = (*_JSON, "csv", "tsv")


def text_fields(
    files: Sequence[StoredFile], options: ReadOptions, names: Sequence[str], binary: bool
) -> tuple[pa.Field, ...]:
    """The columns to tokenize, typed by the first records: strings, or lists as they are."""
    _check_names(names)
    reading = Reading(options, tuple(pa.field(name, pa.large_string()) for name in names))
    types: dict[str, pa.DataType] = {}
    seen: list[tuple[str, Survey]] = []
    filled = [file for file in files if file.size]
    for file in filled[:_SAMPLED_FILES]:
        survey = format_of(file.name, options).survey(Source(Piece.whole(file), reading), names, False)
        types |= {name: kind for name, kind in survey.types.items() if types.get(name, pa.null()) == pa.null()}
        seen += [(file.name, survey)] if survey.names else []
        if all(types.get(name, pa.null()) != pa.null() for name in names):
            break
    for name in names:
        if name not in types and seen:
            raise InputError(no_column(seen[0][0], name, seen[0][1].names) + " Name the text with --text-column.")
    return tuple(pa.field(name, _text_type(types.get(name, pa.string()), binary)) for name in names)


class Surveyed(NamedTuple):
    """The types that an earlier run found for the kept columns, and the names of the files that it saw."""

    fields: Sequence[pa.Field] = ()
    files: frozenset[str] = frozenset()


def kept_fields(
    chunks: Sequence[Chunk], reading: Reading, names: Sequence[str], surveyed: Surveyed, spread: Spread | None
) -> tuple[pa.Field, ...]:
    """Type the kept columns by all the input. For JSON that takes a pass over it, unless all are declared or text."""
    _check_names(names)
    declared = reading.options.declared_types
    types = {field.name: field.type for field in surveyed.fields}
    types |= {name: _DECLARED[declared[name]] for name in names if name in declared}
    unknown = [name for name in names if name not in declared]
    unseen = [chunk for chunk in chunks if unknown and chunk.pieces[0].file.name not in surveyed.files]
    origins: dict[str, str] = {}
    first: tuple[str, Survey] | None = None
    for file, survey in _surveys(unseen, reading, unknown, types, spread):
        input_format = format_of(file, reading.options)
        first = first or ((file, survey) if survey.names else None)
        for name in filter(survey.types.__contains__, unknown):
            known, origin = types.get(name, pa.null()), origins.get(name, file)
            is_alike = format_of(origin, reading.options) == input_format
            try:
                types[name] = (input_format.unify if is_alike else unify)(known, survey.types[name])
            except TypeConflictError as error:
                raise InputError(_conflict(reading.options, origin, file, name, error)) from None
            origins[name] = origin if types[name] == known != pa.null() else file
    for name in unknown:
        if name not in types and first:
            raise InputError(no_column(first[0], name, first[1].names))
        if has_empty_struct(types.setdefault(name, pa.null())):
            raise InputError(conflict_message(origins[name], name, "an object that never has a field"))
    return tuple(pa.field(name, types[name]) for name in names)


def _surveys(
    chunks: Sequence[Chunk], reading: Reading, names: list[str], types: Mapping[str, pa.DataType], spread: Spread | None
) -> Iterator[tuple[str, Survey]]:
    """The caller adds each survey to `types` before it takes the next."""
    task, seen = partial(_survey_chunk, reading, names), 0
    for index, chunk in enumerate(chunks):
        in_json = {piece for piece in chunk.pieces if format_name(piece.file.name, reading.options) in _JSON}
        if are_settled(types, names, seen):
            chunk = chunk._replace(pieces=tuple(piece for piece in chunk.pieces if piece not in in_json))
        elif spread and seen >= _BYTES_SURVEYED_HERE:
            yield from chain.from_iterable(spread(task, chunks[index:]))
            return
        yield from task(chunk, lambda *_: None)
        seen += sum(piece.size for piece in in_json)


def _survey_chunk(
    reading: Reading, names: list[str], chunk: Chunk, report: Callable[[int, int], None]
) -> list[tuple[str, Survey]]:
    pieces = (
        piece for piece in chunk.pieces if not piece.start or format_name(piece.file.name, reading.options) in _JSON
    )
    found = [
        (source.name, format_of(source.name, reading.options).survey(source, names, True))
        for source in open_sources(pieces, reading)
    ]
    report(chunk.size, 0)
    return found


def _conflict(options: ReadOptions, earlier: str, file: str, name: str, error: Exception) -> str:
    place = file if earlier == file else f"{earlier} and {file}"
    if all(format_name(each, options) in _UNTYPED_FORMATS for each in (earlier, file)):
        return conflict_message(place, name, error)
    return f"{place}: column {name!r} holds {error}; to keep its values as text, pass --keep-type {name}=string"


def _text_type(found: pa.DataType, binary: bool) -> pa.DataType:
    if pa.types.is_list(found):
        return _with_items(found)
    return pa.large_binary() if binary and found == pa.binary() else pa.large_string()


def _with_items(kind: pa.DataType) -> pa.DataType:
    """Lists that were all empty in the first records are taken to hold strings."""
    if pa.types.is_list(kind):
        return pa.list_(_with_items(kind.value_type))
    return pa.string() if kind == pa.null() else kind


def _check_names(names: Sequence[str]) -> None:
    for field in TRACE_FIELDS:
        if field.name in names:
            raise ConfigError(
                f"an input column named {field.name!r} cannot be read: tokenmill writes that column itself"
            )
