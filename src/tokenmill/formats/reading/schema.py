"""The one schema that every batch of a job has."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.chunks import TRACE_FIELDS, Chunk, Piece, Reading
from tokenmill.formats.reading.column_types import JSON_TEXT, TypeConflictError, has_empty_struct, unify
from tokenmill.formats.reading.contract import FoundColumns, are_settled, conflict_message, no_column
from tokenmill.formats.reading.file_names import format_name
from tokenmill.formats.reading.folders import partitions
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.prefetch import open_sources
from tokenmill.formats.reading.registry import format_named, format_of
from tokenmill.formats.reading.source import Source

if TYPE_CHECKING:
    from tokenmill.rows.kind import InputColumn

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


class KnownTypes(NamedTuple):
    """The types that an earlier run found for the kept columns, and the names of the files that it saw."""

    fields: Sequence[pa.Field] = ()
    files: frozenset[str] = frozenset()


class WantedColumns:
    """The columns that a job reads, and the steps that give them their types. See `plan_files` for the arguments."""

    def __init__(self, options: ReadOptions, wanted: Sequence["InputColumn"] | None) -> None:
        self._options, wanted = options, wanted or ()
        texts = [column.name for column in wanted if column.form == "text" and not column.optional]
        texts = texts if wanted else [options.text_column]
        self._texts = sorted(dict.fromkeys(texts), key=lambda name: name != options.text_column)
        self.names = list(dict.fromkeys((*self._texts, *options.keep, *(column.name for column in wanted))))
        self._optional = {column.name for column in wanted if column.optional} - set(options.keep)
        self._json = [column.name for column in wanted if column.form == "json" and column.name not in self._texts]
        self._main = next(chain(self._texts, (column.name for column in wanted if not column.optional), self.names))
        self._given = {name: _DECLARED[declared] for name, declared in options.declared_types.items()}
        self._given |= {column.name: pa.string() for column in wanted if column.form == "text"}
        self._given |= {column.name: column.type for column in wanted if column.form == "value" and column.type}
        self._python_types = {column.name: column.type for column in wanted if column.form == "text" and column.type}
        for field in TRACE_FIELDS:
            if field.name in self.names:
                raise ConfigError(
                    f"an input column named {field.name!r} cannot be read: tokenmill writes that column itself"
                )

    def untyped(self) -> Reading:
        texts = tuple(pa.field(name, pa.large_string()) for name in self._texts)
        return Reading(self._options, texts, main_column=self._main)

    def with_texts(self, wholes: Sequence[Piece], binary: bool) -> Reading:
        """Type the columns that each record must have by the first records: strings, or lists as they are."""
        is_json = any(format_name(piece.file.name, self._options) in (*_JSON, None) for piece in wholes)
        as_json = self._json if is_json else []
        self._given |= dict.fromkeys(as_json, JSON_TEXT)
        names, reading = [*self._texts, *(name for name in as_json if name not in self._optional)], self.untyped()
        types: dict[str, pa.DataType] = {}
        seen: list[tuple[str, FoundColumns]] = []
        for source in islice(
            _sources((piece for piece in wholes if piece.size), reading), _SAMPLED_FILES * bool(names)
        ):
            found = format_named(source.format).find_columns(source, names, False)
            types |= {name: kind for name, kind in found.types.items() if types.get(name, pa.null()) == pa.null()}
            seen += [(source.name, found)] if found.names else []
            if all(types.get(name, pa.null()) != pa.null() for name in names):
                break
        for name in names:
            if name not in types and seen:
                advice = " Name the text with --text-column." * (name == self._options.text_column)
                raise InputError(no_column(seen[0][0], name, seen[0][1].names) + advice)
        types = self._python_types | types  # for an input with no record
        kinds = (JSON_TEXT if name in as_json else _text_type(types.get(name, pa.string()), binary) for name in names)
        return replace(reading, texts=tuple(map(pa.field, names, kinds)))

    def with_kept(
        self, reading: Reading, chunks: Sequence[Chunk], known_types: KnownTypes, spread: Spread | None
    ) -> Reading:
        """Type the other columns by all the input. For JSON that takes a pass over it, unless all are given or text."""
        names = [name for name in self.names if name not in (field.name for field in reading.texts)]
        types = {field.name: field.type for field in known_types.fields} | self._given
        unknown = [name for name in names if name not in self._given]
        # Only a pass over JSON is worth saving; other formats have their labels' names in their schemas.
        unseen = [chunk for chunk in chunks if unknown and not _was_seen(chunk, known_types, self._options)]
        origins: dict[str, str] = {}
        features: dict[str, tuple[str, Any]] = {}
        first: tuple[str, FoundColumns] | None = None
        for file, found in _columns_of_files(unseen, reading, unknown, types, spread):
            first = first or ((file, found) if found.names else None)
            for name in filter(found.types.__contains__, unknown):
                known, origin = types.get(name, pa.null()), origins.get(name, file)
                types[name] = self._unify(name, known, origin, found.types[name], file)
                origins[name] = origin if types[name] == known != pa.null() else file
            for name, feature in found.features.items():
                if (earlier := features.setdefault(name, (file, feature)))[1] != feature:
                    raise InputError(f"{earlier[0]} and {file} give the labels of column {name!r} different names")
        for name in unknown:
            if name not in types and first and name not in self._optional:
                raise InputError(no_column(first[0], name, first[1].names))
            if has_empty_struct(types.setdefault(name, pa.null())) and name not in self._json:
                raise InputError(conflict_message(origins[name], name, "an object that never has a field"))
        described = json.dumps({"info": {"features": {name: feature for name, (_, feature) in features.items()}}})
        kept = tuple(pa.field(name, types[name]) for name in names)
        return replace(reading, kept=kept, features=described if features else "")

    def _unify(self, name: str, known: pa.DataType, origin: str, found: pa.DataType, file: str) -> pa.DataType:
        options = self._options
        try:
            is_alike = format_of(origin, options) == format_of(file, options)
            return (format_of(file, options).unify if is_alike else unify)(known, found)
        except TypeConflictError as error:
            if name in self._json:
                return JSON_TEXT
            place = file if origin == file else f"{origin} and {file}"
            is_untyped = all(format_name(each, options) in _UNTYPED_FORMATS for each in (origin, file))
            raise InputError(conflict_message(place, name, error, "json" if is_untyped else "string")) from None


def _was_seen(chunk: Chunk, known_types: KnownTypes, options: ReadOptions) -> bool:
    name = chunk.pieces[0].file.name
    return name in known_types.files and format_name(name, options) not in ("parquet", "arrow")


def _sources(pieces: Iterable[Piece], reading: Reading) -> Iterator[Source]:
    return (member for piece in pieces for member in Source(piece, reading).files())


def _columns_of_files(
    chunks: Sequence[Chunk], reading: Reading, names: list[str], types: Mapping[str, pa.DataType], spread: Spread | None
) -> Iterator[tuple[str, FoundColumns]]:
    """The caller adds each result to `types` before it takes the next."""
    task, seen = partial(_columns_of_chunk, reading, names), 0
    for index, chunk in enumerate(chunks):
        in_json = {piece for piece in chunk.pieces if format_name(piece.file.name, reading.options) in _JSON}
        if are_settled(types, names, seen):
            chunk = chunk._replace(pieces=tuple(piece for piece in chunk.pieces if piece not in in_json))
        elif spread and seen >= _BYTES_SURVEYED_HERE:
            yield from chain.from_iterable(spread(task, chunks[index:]))
            return
        yield from task(chunk, lambda *_: None)
        seen += sum(piece.size for piece in in_json)


def _columns_of_chunk(
    reading: Reading, names: list[str], chunk: Chunk, report: Callable[[int, int], None]
) -> list[tuple[str, FoundColumns]]:
    pieces = (
        piece for piece in chunk.pieces if not piece.start or format_name(piece.file.name, reading.options) in _JSON
    )
    found = [
        (file.name, _find_columns(file, names)) for source in open_sources(pieces, reading) for file in source.files()
    ]
    report(chunk.size, 0)
    return found


def _find_columns(source: Source, names: list[str]) -> FoundColumns:
    """A column that a folder's name gives is text, unless the file has it too."""
    look = partial(format_named(source.format).find_columns, source)
    if not (in_path := [name for name in names if name in partitions(source.name)]):
        return look(names, True)
    sample = look(in_path, False)
    only_in_path = dict.fromkeys((name for name in in_path if name not in sample.types), pa.string())
    others = [name for name in names if name not in only_in_path]
    found = look(others, True) if others else FoundColumns({}, sample.names)
    return found._replace(types={**found.types, **only_in_path}, names=[*found.names, *only_in_path])


def _text_type(found: pa.DataType, binary: bool) -> pa.DataType:
    if pa.types.is_list(found):
        return _with_items(found)
    return pa.large_binary() if binary and found == pa.binary() else pa.large_string()


def _with_items(kind: pa.DataType) -> pa.DataType:
    """Lists that were all empty in the first records are taken to hold strings."""
    if pa.types.is_list(kind):
        return pa.list_(_with_items(kind.value_type))
    return pa.string() if kind == pa.null() else kind
