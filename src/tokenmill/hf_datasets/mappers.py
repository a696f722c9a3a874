"""Tokenize Hugging Face datasets and Arrow tables. The datasets library is imported only once a dataset is given."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tokenmill.errors import ConfigError, InputError
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.columns import WINDOW
from tokenmill.rows.python_values import TypedList, from_python
from tokenmill.rows.tables import TableBuilder
from tokenmill.tokenizers.base import Tokenizer

Data = TypeVar("Data")


def tokenize_dataset(
    dataset: Data,
    tokenizer: Tokenizer,
    *,
    num_proc: int | None = None,
    keep_in_memory: bool = False,
    load_from_cache_file: bool | None = None,
    **options: Any,
) -> Data:
    """Add token columns to a Dataset, an IterableDataset, or a dictionary of either. Its format is kept.

    `options` are `text_column`, `keep` and those of `ExampleOptions`. The other three mean what they do for
    `Dataset.map`, but `num_proc` is only worth setting for a tokenizer in Python: the engine runs in threads.
    """
    import datasets

    builder = ExampleBuilder.from_keywords(tokenizer, **options)
    if num_proc is not None and (type(num_proc) is not int or num_proc < 0):
        raise ConfigError(f"num_proc must be a number of processes, not {num_proc!r}")
    several = isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict)
    splits: dict[Any, Any] = dict(dataset) if several else {None: dataset}  # type: ignore[call-overload]
    for split in splits.values():
        if not isinstance(split, datasets.Dataset | datasets.IterableDataset):
            raise ConfigError(
                f"tokenize_dataset takes a dataset of the datasets library, not {type(split).__name__}; "
                "for an Arrow table or reader, call Mapper(tokenizer) on it"
            )
        if split.features is not None:
            TableBuilder(builder, split.features.arrow_schema).schema()

    for name, split in splits.items():
        if isinstance(split, datasets.IterableDataset):
            from tokenmill.hf_datasets.streaming import tokenize_stream

            splits[name] = tokenize_stream(split, builder)
            continue
        from tokenmill.hf_datasets.stored import tokenize_stored

        try:
            splits[name] = tokenize_stored(split, builder, num_proc or 1, keep_in_memory, load_from_cache_file)
        except InputError as error:
            raise InputError(f"split {name!r}, {error}" if several else str(error)) from None
    result: Data = type(dataset)(splits) if several else splits[None]  # type: ignore[call-arg]
    return result


class Mapper:
    """A function for `dataset.map`, in any format, and for a pyarrow Table, RecordBatch or RecordBatchReader.

    It takes `text_column`, `keep` and the options of `ExampleOptions`. It is fastest with `batched=True`.
    """

    def __init__(self, tokenizer: Tokenizer, **options: Any) -> None:
        if options.get("pack") is not None:
            raise ConfigError(
                "a Mapper sees one batch at a time, so it cannot pack without losing or cutting rows at each "
                "batch's end; use tokenize_dataset(dataset, tokenizer, pack=...)"
            )
        self._builder = ExampleBuilder.from_keywords(tokenizer, **options)

    def __call__(self, records: Any, indices: Sequence[int] | int | None = None) -> Any:
        """The same kind of thing as `records`. With `map(..., with_indices=True)`, windows get their `source_row`."""
        first_row = None if indices is None else int(next(iter(np.ravel(indices)), 0))  # `map` gives consecutive rows
        if isinstance(records, pa.Table):
            return _map_table(self._builder, records, first_row)
        if isinstance(records, pa.RecordBatch):
            table = _map_table(self._builder, pa.Table.from_batches([records]), first_row)
            return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
        if isinstance(records, pa.RecordBatchReader):
            return self._map_reader(records)
        if isinstance(records, Mapping):
            return self._map_python(records, first_row)
        if "pandas" in sys.modules and isinstance(records, sys.modules["pandas"].DataFrame):
            table = _map_table(self._builder, pa.Table.from_pandas(records, preserve_index=False), first_row)
            return table.to_pandas(types_mapper=sys.modules["pandas"].ArrowDtype)
        raise ConfigError(
            f"a Mapper takes an Arrow table or a dictionary of columns, not {type(records).__name__}; "
            "name the text with text_column, not with map's input_columns"
        )

    def features(self, input_features: Any, *, with_indices: bool = False) -> Any:
        """The features of the result, for `map(..., features=...)`. Streaming datasets do not work them out."""
        from tokenmill.hf_datasets.features import output_features

        return output_features(self._builder, input_features, numbered=with_indices)

    def _map_reader(self, reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
        shaper = TableBuilder(self._builder, reader.schema)
        batches = shaper.build(shaper.builder.start(), reader, threads=1)
        return pa.RecordBatchReader.from_batches(shaper.schema(), batches)

    def _map_python(self, records: Mapping[str, Any], first_row: int | None) -> Mapping[str, Any]:
        """Only the columns that examples are made from pass through Arrow; `map` merges the rest back in."""
        builder = self._builder
        names = list(records)
        view: Any = records if hasattr(records, "keys_to_format") else None  # datasets' lazy view of an Arrow table
        types = {} if view is None else {field.name: field.type for field in view.pa_table.schema}
        schema = pa.schema((name, types.get(name, pa.null())) for name in names)
        kept = TableBuilder(builder, schema, numbered=False).builder.check_columns(schema)
        if view is None and (stale := [name for name in builder.stale_columns(schema) if name not in kept]):
            raise ConfigError(
                f"{stale} describe the tokens of an earlier tokenizing, and `map` would put them beside the new ones; "
                f"call remove_columns({stale}) first, or use tokenize_dataset"
            )
        single = _is_one_record(records, builder)
        windows = builder.options.overlap is not None
        if single and windows:
            raise ConfigError("windows make several rows of one record, so they need map(..., batched=True)")

        columns = {
            name: view.pa_table[name]
            if view is not None and name in view.keys_to_format
            else from_python([records[name]] if single else records[name], name)
            for name in builder.input_columns
        }
        rows = _map_table(builder.keeping([]), pa.table(columns), first_row)
        made = dict(zip(rows.schema.names, rows.columns, strict=True))
        result: dict[str, Any] = {}
        if windows:
            sources = (np.cumsum(np.equal(made[WINDOW].to_pylist(), 0)) - 1).tolist()
            # Any other dictionary is merged with all of its input, so there every column has to be repeated.
            repeated = {name: records[name] for name in (names if view is None else kept)}
            result = {name: [values[row] for row in sources] for name, values in repeated.items()}
        if single:
            result = {name: TypedList(column).first() for name, column in made.items()}
        elif view is None:
            result |= {name: TypedList(column) for name, column in made.items()}
        if view is None:
            return result
        for name in set(names) - set(kept):
            del view[name]
        view.update(result)  # changed in place, as only then does `remove_columns` reach a column that was repeated
        if not single:
            from tokenmill.hf_datasets.lazy_batch import add_columns

            add_columns(view, made)
        return records


def _map_table(builder: ExampleBuilder, table: pa.Table, first_row: int | None) -> pa.Table:
    shaper = TableBuilder(builder, table.schema, numbered=first_row is not None)
    run = shaper.builder.start()
    run.records_seen = first_row or 0
    try:
        batches = list(shaper.build(run, table.to_batches(), threads=0))
    except InputError as error:
        raise InputError(f"in this batch, {error}" if first_row is None else str(error)) from None
    return pa.Table.from_batches(batches, None if batches else shaper.schema())


def _is_one_record(records: Mapping[str, Any], builder: ExampleBuilder) -> bool:
    """Whether `map` was called without `batched`."""
    if hasattr(records, "keys_to_format"):
        from datasets.formatting.formatting import LazyRow

        return isinstance(records, LazyRow)
    texts = records[builder.text_column]
    if texts is None or isinstance(texts, str | bytes):
        return True
    return builder.tokenizer.takes == "integers" and all(np.ndim(item) == 0 and item is not None for item in texts)
