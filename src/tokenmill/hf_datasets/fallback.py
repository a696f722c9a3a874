"""Tokenize any dataset through the public API alone, for a version of datasets whose private parts have changed."""

from collections.abc import Iterator
from typing import Any

from datasets import Dataset, IterableDataset

from tokenmill.hf_datasets.features import output_features
from tokenmill.hf_datasets.notes import Notes, OnError
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.tables import TableBuilder

_BATCH_ROWS = 1000


def tokenize_by_generator(dataset: Any, builder: ExampleBuilder, on_error: OnError) -> Any:
    """The same rows, made one at a time in Python. The result has no format, and one shard."""
    features = dataset.features
    if features is not None:
        features = output_features(TableBuilder(builder, features.arrow_schema, class_labels=True), features)
    kind = Dataset if isinstance(dataset, Dataset) else IterableDataset
    arguments = {"dataset": dataset.with_format("arrow"), "builder": builder, "on_error": on_error}
    return kind.from_generator(_rows, features, gen_kwargs=arguments)


def _rows(dataset: Any, builder: ExampleBuilder, on_error: OnError) -> Iterator[dict[str, Any]]:
    tables = dataset.iter(_BATCH_ROWS)
    if (first := next(tables, None)) is None:
        return
    shaper = TableBuilder(builder, first.schema if dataset.features is None else dataset.features.arrow_schema)
    run, notes = shaper.builder.start(), Notes(builder.kind, on_error)
    batches = (batch for part in ([first], tables) for table in part for batch in table.to_batches())
    for rows in shaper.build(run, batches, 0, None if on_error == "fail" else notes.skip):
        yield from rows.to_pylist()
    notes.in_all(run.counts)
