"""The one schema that every batch of a job has."""

from collections.abc import Sequence

import pyarrow as pa

from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.chunks import TRACE_FIELDS, Piece, Reading
from tokenmill.formats.reading.column_types import TypeConflictError, has_empty_struct, unify
from tokenmill.formats.reading.contract import Survey, conflict_message, no_column
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.prefetch import open_sources
from tokenmill.formats.reading.registry import format_name, format_of
from tokenmill.formats.reading.source import Source
from tokenmill.formats.storage import StoredFile

_SAMPLED_FILES = 8
_DECLARED = {
    "string": pa.string(),
    "json": pa.string(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "bool": pa.bool_(),
}
_UNTYPED_FORMATS = ("jsonl", "json", "csv", "tsv")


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


def kept_fields(files: Sequence[StoredFile], reading: Reading, names: Sequence[str]) -> tuple[pa.Field, ...]:
    """Type the kept columns by all the input. For JSON that takes a pass over it, unless their types are declared."""
    _check_names(names)
    declared = reading.options.declared_types
    types = {name: _DECLARED[declared[name]] for name in names if name in declared}
    unknown = [name for name in names if name not in declared]
    origins: dict[str, str] = {}
    first: tuple[str, Survey] | None = None
    for source in open_sources(map(Piece.whole, files if unknown else ()), reading):
        file, input_format = source.piece.file, format_of(source.name, reading.options)
        survey = input_format.survey(source, unknown, True)
        first = first or ((file.name, survey) if survey.names else None)
        for name in filter(survey.types.__contains__, unknown):
            known, origin = types.get(name, pa.null()), origins.get(name, file.name)
            is_alike = format_of(origin, reading.options) == input_format
            try:
                types[name] = (input_format.unify if is_alike else unify)(known, survey.types[name])
            except TypeConflictError as error:
                raise InputError(_conflict(reading.options, origin, file.name, name, error)) from None
            origins[name] = origin if types[name] == known != pa.null() else file.name
    for name in unknown:
        if name not in types and first:
            raise InputError(no_column(first[0], name, first[1].names))
        if has_empty_struct(types.setdefault(name, pa.null())):
            raise InputError(conflict_message(origins[name], name, "an object that never has a field"))
    return tuple(pa.field(name, types[name]) for name in names)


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
