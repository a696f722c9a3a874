"""Tokenize Hugging Face datasets and Arrow tables. The datasets library is imported only once a dataset is given."""

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar, Unpack

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import is_list, to_arrow
from tokenmill.errors import ConfigError, InputError
from tokenmill.hf_datasets.notes import Notes, OnError, log
from tokenmill.keywords import TokenizeKeywords
from tokenmill.rows import stale
from tokenmill.rows.builder import ExampleBuilder, TokenizerOrName
from tokenmill.rows.class_labels import may_be_class_label
from tokenmill.rows.kind import RowKind
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.python_values import TypedList, as_json, from_python
from tokenmill.rows.tables import TableBuilder
from tokenmill.signatures import spelled_out
from tokenmill.tokenizers.options import TokenizerOptions

Data = TypeVar("Data")

_RECORD = "__record__"


@spelled_out(TokenizerOptions, ExampleOptions)
def tokenize_dataset(
    dataset: Data,
    tokenizer: TokenizerOrName,
    *,
    on_error: OnError = "fail",
    num_proc: int | None = None,
    keep_in_memory: bool = False,
    load_from_cache_file: bool | None = None,
    **options: Unpack[TokenizeKeywords],
) -> Data:
    """Tokenize a dataset of the datasets library. The result is of the same kind, in the same format.

    Args:
        dataset: A `Dataset`, an `IterableDataset`, or a dictionary of either.
        tokenizer: A tokenizer, or a name or path that `tokenmill.load` takes.
        on_error: What to do with a bad record. `fail` raises `InputError`, and `skip` leaves it out with a warning.
            A function is called with the record's row and the reason, and the record is left out.
        num_proc: The number of processes. Only a tokenizer written in Python gains: the engine runs in threads.
        keep_in_memory: Write no cache file.
        load_from_cache_file: False does the work again even if there is a cache file.
        **options: `text_column`, `keep`, the options that shape rows, and those that load a tokenizer by name.

    >>> import datasets
    >>> data = datasets.Dataset.from_dict({"text": ["the mill"]})
    >>> tokenize_dataset(data, "samples/tokenizer.json", append_eos=True, offsets="none").column_names
    ['text', 'input_ids']
    """
    import datasets

    if on_error not in ("fail", "skip") and not callable(on_error):
        raise ConfigError(f"on_error must be 'fail', 'skip' or a function of a row and a reason, not {on_error!r}")
    if num_proc is not None and (type(num_proc) is not int or num_proc < 0):
        raise ConfigError(f"num_proc must be a number of processes, not {num_proc!r}")
    builder = ExampleBuilder.from_keywords(tokenizer, null_is_bad=on_error != "fail", **options)
    several = isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict)
    splits: dict[Any, Any] = dict(dataset) if several else {None: dataset}  # type: ignore[call-overload]
    for split in splits.values():
        if not isinstance(split, datasets.Dataset | datasets.IterableDataset):
            raise ConfigError(
                f"tokenize_dataset takes a dataset of the datasets library, not {type(split).__name__}; "
                "for an Arrow table or reader, call Mapper(tokenizer) on it"
            )
        if split.features is not None:
            TableBuilder(builder, schema := split.features.arrow_schema).schema()
            if builder.keep is None and "labels" in builder.stale_columns(schema):
                log.warning("'labels' is left out, as it seems to belong to the old input_ids; keep= can keep it")

    for name, split in splits.items():
        place = f"split {name!r}, " if several else ""
        try:
            if not _has_known_insides(split):
                from tokenmill.hf_datasets.fallback import tokenize_by_generator

                log.warning("datasets %s is new to tokenmill, so this is slow and sets no format", datasets.__version__)
                splits[name] = tokenize_by_generator(split, builder, on_error)
            elif isinstance(split, datasets.IterableDataset):
                from tokenmill.hf_datasets.streaming import tokenize_stream

                splits[name] = tokenize_stream(split, builder, on_error)
            else:
                from tokenmill.hf_datasets.stored import Caching, tokenize_stored

                caching = Caching(keep_in_memory, load_from_cache_file)
                notes = Notes(builder.kind, on_error, place)
                splits[name] = tokenize_stored(split, builder, num_proc or 1, caching, notes, on_error != "fail")
        except InputError as error:
            raise InputError(f"{place}{error}") from None
    result: Data = type(dataset)(splits) if several else splits[None]  # type: ignore[call-arg]
    return result


def _has_known_insides(dataset: Any) -> bool:
    """Whether the private parts of datasets that the quick ways use are there."""
    import datasets

    try:
        from tokenmill.hf_datasets import stored, streaming
    except ImportError:
        return False
    needed = stored.PRIVATE if isinstance(dataset, datasets.Dataset) else streaming.PRIVATE
    return all(hasattr(dataset, name) for name in needed)


class Mapper:
    """A function for `dataset.map`, in any format, and for a pyarrow Table, RecordBatch or RecordBatchReader.

    It is fastest with `batched=True`.

    Args:
        tokenizer: A tokenizer, or a name or path that `tokenmill.load` takes.
        input_features: The dataset's features. Needed only for the names of a `ClassLabel`, when `map` hides them.
        **options: As for `tokenize_dataset`, but for `pack`.

    >>> import pyarrow as pa
    >>> Mapper("samples/tokenizer.json")(pa.table({"text": ["the mill"]})).schema.names
    ['text', 'input_ids', 'token_starts', 'token_ends']
    """

    @spelled_out(TokenizerOptions, ExampleOptions)
    def __init__(
        self, tokenizer: TokenizerOrName, *, input_features: Any = None, **options: Unpack[TokenizeKeywords]
    ) -> None:
        if options.get("pack") is not None:
            raise ConfigError(
                "a Mapper sees one batch at a time, so it cannot pack without losing or cutting rows at each "
                "batch's end; use tokenize_dataset(dataset, tokenizer, pack=...)"
            )
        self._builder = ExampleBuilder.from_keywords(tokenizer, **options)
        self._knows_features = input_features is not None
        if input_features is not None:
            self._builder = self._builder.for_input(input_features.arrow_schema)

    def __call__(self, records: Any, indices: Sequence[int] | int | None = None) -> Any:
        """The same kind of thing as `records`. With `map(..., with_indices=True)`, windows get their `source_row`."""
        first_row = None if indices is None else int(next(iter(np.ravel(indices)), 0))  # `map` gives consecutive rows
        if isinstance(records, pa.Table):
            return _map_table(self._builder, records, first_row)
        if isinstance(records, pa.RecordBatch):
            table = _map_table(self._builder, pa.Table.from_batches([records]), first_row)
            return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
        if isinstance(records, pa.RecordBatchReader):
            shaper = TableBuilder(self._builder, records.schema)
            return pa.RecordBatchReader.from_batches(shaper.schema(), shaper.build(shaper.builder.start(), records, 1))
        if isinstance(records, Mapping):
            return self._map_python(records, first_row)
        if "pandas" in sys.modules and isinstance(records, sys.modules["pandas"].DataFrame):
            table = pa.Table.from_pandas(records, preserve_index=False)
            self._refuse_unnamed_classes(table.schema)
            return _map_table(self._builder, table, first_row).to_pandas(types_mapper=sys.modules["pandas"].ArrowDtype)
        raise ConfigError(
            f"a Mapper takes an Arrow table or a dictionary of columns, not {type(records).__name__}; "
            "name the text with text_column, not with map's input_columns"
        )

    def features(self, input_features: Any, *, with_indices: bool = False) -> Any:
        """The features of the result, for `map(..., features=...)`. Streaming datasets do not work them out."""
        from tokenmill.hf_datasets.features import output_features

        shaper = TableBuilder(self._builder, input_features.arrow_schema, numbered=with_indices, class_labels=True)
        return output_features(shaper, input_features)

    def _refuse_unnamed_classes(self, schema: pa.Schema) -> None:
        """In a stream or a format such as NumPy's, `map` passes a `ClassLabel` as bare numbers."""
        options = self._builder.options
        column = options.span_column or options.tags_column
        if self._knows_features or len(options.labels) < 2 or "datasets" not in sys.modules:
            return
        if column in schema.names and may_be_class_label(schema.field(column).type):
            raise ConfigError(
                f"{column!r} gives its labels as numbers, which may be in another order than {list(options.labels)}; "
                "pass Mapper(..., input_features=dataset.features), or use tokenize_dataset"
            )

    def _map_python(self, records: Mapping[str, Any], first_row: int | None) -> Mapping[str, Any]:
        """Only the columns that rows are made from pass through Arrow; `map` merges the rest back in."""
        builder, names = self._builder, list(records)
        view: Any = records if hasattr(records, "keys_to_format") else None  # datasets' lazy view of an Arrow table
        types = {} if view is None else {field.name: field.type for field in view.pa_table.schema}
        schema = pa.schema((name, types.get(name, pa.null())) for name in names)
        kept = TableBuilder(builder, schema, numbered=False).builder.check_columns(schema)
        single = _is_one_record(records, builder)
        if single and builder.options.overlap is not None:
            raise ConfigError("windows make several rows of one record, so they need map(..., batched=True)")
        if view is None:
            _refuse_stale(builder, records, single)
        elif "labels" in kept and builder.keep is None:
            stale.refuse_token_labels(view.pa_table)

        table = _input_table(builder, records, view, single)
        if view is None:
            self._refuse_unnamed_classes(table.schema)
        if not builder.one_row_each:
            table = table.append_column(_RECORD, to_arrow(np.arange(len(table))))
        rows = _map_table(builder.keeping([] if builder.one_row_each else [_RECORD]), table, first_row)
        made = {name: rows[name] for name in rows.schema.names if name != _RECORD}
        result: dict[str, Any] = {}
        if single:
            if len(rows) != 1:
                raise ConfigError(f"a record gives {len(rows)} rows, which needs map(..., batched=True)")
            result = {name: TypedList(column).first() for name, column in made.items()}
        elif not builder.one_row_each:
            sources = rows[_RECORD].to_pylist()
            # Any other dictionary is merged with all of its input, so there every column has to be repeated.
            repeated = {name: records[name] for name in (names if view is None else kept)}
            result = {name: [values[row] for row in sources] for name, values in repeated.items()}
        if view is None:
            return result if single else result | {name: TypedList(column) for name, column in made.items()}
        for name in set(names) - set(kept):
            del view[name]
        view.update(result)  # changed in place, as only then does `remove_columns` reach a column that was repeated
        if not single:
            from tokenmill.hf_datasets.lazy_batch import add_columns

            add_columns(view, made)
        return records


def _input_table(builder: ExampleBuilder, records: Mapping[str, Any], view: Any, single: bool) -> pa.Table:
    in_json = {column.name for column in builder.inputs if column.form == "json"}
    columns = {}
    for name in builder.source_columns(list(records)):
        if view is not None and name in view.keys_to_format:
            columns[name] = view.pa_table[name]
        else:
            values = [records[name]] if single else records[name]
            columns[name] = (
                from_python(as_json(values), name, pa.large_string()) if name in in_json else from_python(values, name)
            )
    return pa.table(columns, metadata=None if view is None else view.pa_table.schema.metadata)


def _refuse_stale(builder: ExampleBuilder, records: Mapping[str, Any], single: bool) -> None:
    first = records if single else {name: next(iter(values), None) for name, values in records.items()}
    if old := [name for name in builder.stale_fields(first) if name not in (builder.keep or ())]:
        raise ConfigError(
            f"{old} describe the tokens of an earlier tokenizing, and `map` would put them beside the new ones; "
            f"call remove_columns({old}) first, or use tokenize_dataset"
        )


def _map_table(builder: ExampleBuilder, table: pa.Table, first_row: int | None) -> pa.Table:
    shaper = TableBuilder(builder, table.schema, numbered=first_row is not None)
    run = shaper.builder.start()
    run.records_seen = first_row or 0
    try:
        batches = list(shaper.build(run, table.to_batches(), threads=0))
    except InputError as error:
        raise InputError(f"in this batch, {error}" if first_row is None else str(error)) from None
    _notes_for(builder.kind).so_far(run.counts)
    return pa.Table.from_batches(batches, None if batches else shaper.schema())


@lru_cache(4)
def _notes_for(kind: RowKind) -> Notes:
    """Kept outside the Mapper, whose fingerprint in datasets would change with its state."""
    return Notes(kind)


def _is_one_record(records: Mapping[str, Any], builder: ExampleBuilder) -> bool:
    """Whether `map` was called without `batched`."""
    if hasattr(records, "keys_to_format"):
        from datasets.formatting.formatting import LazyRow

        return isinstance(records, LazyRow)
    if any(isinstance(value, str | bytes | Mapping) or not hasattr(value, "__len__") for value in records.values()):
        return True
    column = builder.inputs[0]
    values = records.get(column.name, [None])
    if column.form == "json":  # one record's messages
        return any(isinstance(item, Mapping) for item in values)
    if column.type is None or not is_list(column.type):
        return False
    return all(isinstance(item, str | int | np.integer) for item in values)
