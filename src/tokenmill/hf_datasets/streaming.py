"""Tokenize an `IterableDataset` as it is read. Its shards, epochs and checkpoints go on working.

`IterableDataset.map` cannot hold back an unfinished packed row, and gives Python rows more slowly, so this
uses private parts of datasets.
`scripts/benchmarks/datasets_map.py` measures the gain, and `fallback` takes over where those parts are missing.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from datasets import Features, IterableDataset
from datasets.arrow_writer import TypedSequence
from datasets.formatting import PythonFormatter
from datasets.iterable_dataset import (
    FormattedExamplesIterable,
    RebatchedArrowExamplesIterable,
    _BaseExamplesIterable,
)

from tokenmill.arrays.threads import run_ahead
from tokenmill.hf_datasets.features import output_features
from tokenmill.hf_datasets.notes import Notes, OnError
from tokenmill.rows.builder import AS_JSON, ExampleBuilder
from tokenmill.rows.python_values import as_json, to_python
from tokenmill.rows.run import Prepared
from tokenmill.rows.tables import TableBuilder, regroup

PRIVATE = ("_ex_iterable", "_token_per_repo_id", "_formatting", "_distributed")
"""The private attributes of an `IterableDataset` that this module uses."""

_BATCH_ROWS = 1000
_THREADS = 2  # few, as a data loader runs a stream in each of its workers


def tokenize_stream(dataset: IterableDataset, builder: ExampleBuilder, on_error: OnError) -> IterableDataset:
    tokens = dataset._token_per_repo_id
    source = dataset._ex_iterable
    if source.iter_arrow:
        source = RebatchedArrowExamplesIterable(source, _BATCH_ROWS)
        source = FormattedExamplesIterable(source, None, dataset.features, tokens)
    rows = TokenizedExamples(source, builder, dataset.features, tokens, on_error)
    info = dataset.info.copy()
    info.features = rows.features
    # Datasets converts a row at a time for any format that is set, even the plain one.
    formatting = dataset._formatting if dataset._formatting and dataset._formatting.format_type else None
    return IterableDataset(rows, info, dataset.split, formatting, copy.deepcopy(dataset._distributed), tokens)


class TokenizedExamples(_BaseExamplesIterable):  # type: ignore[misc]
    """`IterableDataset.map` has no way to hold back an unfinished row, so this takes its place in the chain."""

    def __init__(
        self,
        ex_iterable: _BaseExamplesIterable,
        builder: ExampleBuilder,
        features: Features | None,
        tokens: Any,
        on_error: OnError,
    ) -> None:
        super().__init__()
        self.ex_iterable = ex_iterable  # the name by which datasets finds an iterable's source
        self._builder, self._input_features, self._tokens = builder, features, tokens
        self._on_error = on_error
        self._features = None if features is None else output_features(self._shaper(features.arrow_schema), features)
        # Without features, Arrow would give each object in a chat the keys of all the others.
        self._in_json = [] if features else [column.name for column in builder.inputs if column.form == "json"]

    @property
    def iter_arrow(self) -> Callable[[], Iterator[tuple[str, pa.Table]]]:
        return self._iter_arrow

    @property
    def is_typed(self) -> bool:
        return self._features is not None

    @property
    def features(self) -> Features | None:
        return self._features

    @property
    def num_shards(self) -> int:
        return int(self.ex_iterable.num_shards)

    def shuffle_data_sources(self, generator: np.random.Generator) -> "TokenizedExamples":
        return self._over(self.ex_iterable.shuffle_data_sources(generator))

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> "TokenizedExamples":
        return self._over(self.ex_iterable.shard_data_sources(num_shards, index, contiguous=contiguous))

    def reshard_data_sources(self) -> "TokenizedExamples":
        return self._over(self.ex_iterable.reshard_data_sources())

    def _over(self, source: _BaseExamplesIterable) -> "TokenizedExamples":
        return TokenizedExamples(source, self._builder, self._input_features, self._tokens, self._on_error)

    def _shaper(self, schema: pa.Schema) -> TableBuilder:
        features = self._input_features
        schema = pa.schema(field for field in schema if not field.name.startswith(AS_JSON))
        return TableBuilder(self._builder, features.arrow_schema if features else schema, class_labels=bool(features))

    def _init_state_dict(self) -> dict[str, Any]:
        """A checkpoint is the source and the run as they were before a batch, and the rows given out since."""
        state = {"examples_iterable": self.ex_iterable._init_state_dict(), "source": None, "run": None, "given": 0}
        self._state_dict = state
        return state

    def _iter_arrow(self) -> Iterator[tuple[str, pa.Table]]:
        for key, rows, state in self._rows():
            state["given"] += rows.num_rows
            yield key, pa.Table.from_batches([rows])

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        formatter = PythonFormatter(self._features, self._tokens)
        for key, rows, state in self._rows():
            made = {name: to_python(rows[name]) for name in self._builder.output_columns}
            kept = formatter.format_batch(pa.Table.from_batches([rows.drop_columns(list(made))]))
            names = [*kept, *made]
            for number, values in enumerate(zip(*kept.values(), *made.values(), strict=True)):
                state["given"] += 1
                yield f"{key}_{number}", dict(zip(names, values, strict=True))

    def _rows(self) -> Iterator[tuple[str, pa.RecordBatch, dict[str, Any]]]:
        """The rows that the checkpoint has not seen. The caller adds those it gives out to the state."""
        state = self._state_dict if isinstance(self._state_dict, dict) else self._init_state_dict()
        if state["source"] is not None:
            self.ex_iterable.load_state_dict(state["source"])
        to_skip, run = state["given"], self._builder.start()
        notes = Notes(self._builder.kind, self._on_error)
        on_bad = None if self._on_error == "fail" else lambda row, reason: notes.skip(run.records_seen + row, reason)
        if state["run"] is not None:
            run.restore(state["run"])
        for checkpoint, shaper, prepared in run_ahead(self._tasks(run.records_seen), _THREADS):
            if checkpoint is not None:
                state.update(source=checkpoint, run=run.save(), given=to_skip)
                run = shaper.builder.start()
                run.restore(state["run"])
            for rows in map(shaper.arrange, run.flush() if prepared is None else run.finish(prepared, on_bad)):
                notes.so_far(run.counts)
                skipped = min(to_skip, rows.num_rows)
                to_skip -= skipped
                if skipped < rows.num_rows:
                    yield f"{run.records_seen}_{state['given']}", rows[skipped:], state
        notes.in_all(run.counts)

    def _tasks(self, first_row: int) -> Iterator[Callable[[], "_Step"]]:
        """A task for each piece of each of the source's tables, and a last one that stands for the end."""
        checkpoint = self.ex_iterable.state_dict()
        for table in self._tables():
            shaper = self._shaper(table.schema)  # without features, each may have other columns
            for batch in regroup(table.to_batches()):
                yield partial(_prepare, checkpoint, shaper, batch, first_row)
                checkpoint, first_row = None, first_row + batch.num_rows
            checkpoint = self.ex_iterable.state_dict()
        yield partial(_Step, checkpoint, self._shaper(pa.schema([])), None)

    def _tables(self) -> Iterator[pa.Table]:
        if self.ex_iterable.iter_arrow:
            yield from (table for _, table in self.ex_iterable.iter_arrow())
            return
        features = self._input_features
        examples = iter(self.ex_iterable)
        while batch := [example for _, example in islice(examples, _BATCH_ROWS)]:
            names = features or dict.fromkeys(chain(*batch))
            columns = {name: [example.get(name) for example in batch] for name in names}
            if features:
                columns = features.encode_batch(columns)
            texts = {AS_JSON + name: as_json(columns[name]) for name in self._in_json if name in columns}
            if texts:  # their Python values need no Arrow type, unless they are kept
                kept = self._shaper(pa.schema((name, pa.null()) for name in names)).kept
                columns |= {name: [None] * len(batch) for name in self._in_json if name not in kept}
            types = features or {}
            arrays = {name: pa.array(TypedSequence(columns[name], type=types.get(name))) for name in names}
            yield pa.table(arrays | {name: pa.array(values, pa.large_string()) for name, values in texts.items()})


class _Step(NamedTuple):
    checkpoint: Any  # for the first piece of a table, the source's state before that table
    shaper: TableBuilder
    prepared: Prepared | None


def _prepare(checkpoint: Any, shaper: TableBuilder, batch: pa.RecordBatch, first_row: int) -> _Step:
    return _Step(checkpoint, shaper, shaper.builder.prepare(shaper.admit(batch, first_row)))
