"""What `TokenizeFn` holds during a bundle: the elements that wait for a batch to fill, and a packed row to fill."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter, or_
from typing import Any

import pyarrow as pa
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.arrays.lists import numbers
from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.chunks import Reject
from tokenmill.jobs.sources import describe_tokenizer
from tokenmill.output.batch_notes import with_tokenizer
from tokenmill.output.rejects import reject_row
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.passages.fields import beside_passages
from tokenmill.rows.stale import FIRST_COLUMNS
from tokenmill.runners import beam_metrics as metrics
from tokenmill.transforms import elements
from tokenmill.transforms.coders import from_bytes, to_bytes
from tokenmill.transforms.places import place_at


class Stream(ABC):
    """Takes the elements of a bundle one by one. Each result has the timestamp and window of its element."""

    def __init__(self, builder: ExampleBuilder, emit_rejects: bool) -> None:
        self._builder, self._emit_rejects = builder, emit_rejects
        self._run = builder.start()

    @abstractmethod
    def add(self, element: WindowedValue) -> Iterable[WindowedValue]: ...

    @abstractmethod
    def finish(self) -> Iterator[WindowedValue]: ...

    def _rejected(self, reject: Reject, place: str) -> Reject:
        if not self._emit_rejects:
            raise InputError(f"{place}: {reject.reason}")
        metrics.REJECTS.inc()
        return reject

    def _flush(self) -> Iterator[pa.RecordBatch]:
        yield from self._run.flush()
        counts, self._run = self._run.counts, self._builder.start()
        metrics.DOCUMENTS.inc(counts.documents)
        metrics.TOKENS.inc(counts.written + counts.written_extra)
        metrics.TRUNCATED.inc(counts.truncated)
        metrics.DROPPED.inc(counts.dropped)
        metrics.LEFT_OUT.inc(counts.left_out)

    def _refuse_packing_pairs(self) -> None:
        if self._builder.options.pack:
            raise ConfigError("a packed row joins elements with different keys: make the key a field, and keep it")


class BatchStream(Stream):
    """Arrow in and out. Packing starts afresh with each chunk of `ReadCorpus`, so no runner changes the rows."""

    def __init__(self, builder: ExampleBuilder, emit_rejects: bool) -> None:
        super().__init__(builder, emit_rejects)
        self._last: WindowedValue | None = None
        self._tokenizer = describe_tokenizer(builder, [builder.tokenizer.path_used])

    def add(self, element: WindowedValue) -> Iterator[WindowedValue]:
        if self._last and place_at(self._last.timestamp_micros).chunk != place_at(element.timestamp_micros).chunk:
            yield from self.finish()
        self._last, value = element, element.value
        if is_pair := elements.is_pair(value):
            self._refuse_packing_pairs()

        def keyed(batch: pa.RecordBatch) -> Any:
            return (value[0], batch) if is_pair else batch

        for batch in elements.batches_of(value[1] if is_pair else value):
            bad: dict[int, str] = {}
            for rows in self._run.process(batch, bad.__setitem__):
                yield element.with_value(keyed(with_tokenizer(rows, self._tokenizer)))
            for row, reason in bad.items():
                reject = reject_row(batch, row, reason, self._builder.source_columns(batch.schema.names)[0])
                reject = reject._replace(element=keyed(from_bytes(to_bytes(batch.slice(row, 1)))))
                place = f"{reject.file}, position" if reject.file else "in a batch, row"
                yield element.with_value(self._rejected(reject, f"{place} {reject.position}"))

    def finish(self) -> Iterator[WindowedValue]:
        if self._last is not None:
            for rows in self._flush():
                yield self._last.with_value(with_tokenizer(rows, self._tokenizer))


class ElementStream(Stream):
    """Python records in and out. Only the fields that rows are made from pass through Arrow."""

    def __init__(self, builder: ExampleBuilder, emit_rejects: bool) -> None:
        super().__init__(builder.keeping([elements.NUMBER]), emit_rejects)
        self._keep = builder.keep
        self.batcher: elements.Batcher[WindowedValue] = elements.Batcher()
        self._sized = list(dict.fromkeys(n for name in builder.input_columns for n in (name, name.partition(".")[0])))
        # The elements that rows may still come from. A packed row can draw on an earlier batch.
        self._held: list[WindowedValue] = []
        self._first = 0  # the number of the first of them
        self._unfinished = 0

    def add(self, element: WindowedValue) -> Iterable[WindowedValue]:
        full = self.batcher.add(element, self._size_of(element.value))
        return self.results_of(full) if full else ()

    def results_of(self, full: list[WindowedValue]) -> Iterable[WindowedValue]:
        return chain.from_iterable(self._tokenize(full)) if full else ()

    def finish(self) -> Iterator[WindowedValue]:
        if self._unfinished:
            raise InputError("an error was caught while other elements shared its batch; use with_rejects()")
        return chain(self.results_of(self.batcher.flush()), chain.from_iterable(map(self._packed, self._flush())))

    def _size_of(self, value: Any) -> int:
        record, size = elements.fields_of(value, self._builder.text_column), 0
        for name in self._sized:
            field = record.get(name)
            size += len(field) if type(field) is str else elements.size_of(field)
        return size

    def _tokenize(self, waiting: list[WindowedValue]) -> Iterator[Iterable[WindowedValue]]:
        """Gives runs of results, so that no Python code of ours runs for each."""
        self._unfinished += 1
        builder, first = self._builder, self._first + len(self._held)
        values = list(map(attrgetter("value"), waiting))
        kinds = set(map(type, values))
        if tuple in kinds:
            self._refuse_packing_pairs()
        records: Sequence[Mapping[str, Any]] | None = None
        if kinds == {str} and builder.input_columns == [builder.text_column] and self._keep is None:
            inputs = {builder.text_column: values}
        else:
            records = values if kinds == {dict} else [elements.fields_of(one, builder.text_column) for one in values]
            inputs = {name: elements.field_values(records, name) for name in builder.input_columns}
        batch, bad = elements.input_batch(inputs, builder.inputs, first)
        self._held += waiting
        if batch is not None:

            def on_bad(row: int, reason: str) -> None:
                bad[batch[elements.NUMBER][row].as_py() - first] = reason

            for rows in self._run.process(batch, on_bad):
                yield self._packed(rows) if builder.options.pack else self._results(rows, values, records, kinds)
        for row, reason in sorted(bad.items()):
            shown = repr(values[row])
            reject = Reject("", first + row, reason, shown.encode(), element=values[row])
            yield [waiting[row].with_value(self._rejected(reject, f"the element {shown:.80}"))]
        if not builder.options.pack:
            self._forget(len(waiting))
        self._unfinished -= 1

    def _results(
        self, rows: pa.RecordBatch, values: list[Any], records: Sequence[Mapping[str, Any]] | None, kinds: set[type]
    ) -> Iterator[WindowedValue]:
        """Each row with the fields of its element, and in its form. `records` is None if the elements are strings."""
        held = self._held
        if not (self._builder.one_row_each and len(rows) == len(held)):
            places = (numbers(rows[elements.NUMBER]) - self._first).tolist()
            held, values = [held[place] for place in places], [values[place] for place in places]
            records = records and [records[place] for place in places]
        rows = rows.drop_columns(elements.NUMBER)
        results: Iterable[Any]
        if records is None and self._builder.options.max_tokens:
            results = elements.to_records(rows)
        elif records is None:
            results = elements.to_records(rows, **{self._builder.text_column: values})
        else:
            kept = self._kept(records, values)
            results = map(or_, kept if kinds == {dict} else map(dict, kept), elements.to_records(rows))
        if not kinds <= {str, dict}:
            results = map(elements.shaped_like, values, results)
        return map(WindowedValue.with_value, held, results)

    def _packed(self, rows: pa.RecordBatch) -> Iterator[WindowedValue]:
        """A packed row has a list for each kept field, and takes the timestamp of its last element."""
        first, earliest = self._first, self._first
        made_of = rows[elements.NUMBER].to_pylist()
        for owners, made in zip(made_of, elements.to_records(rows.drop_columns(elements.NUMBER)), strict=True):
            values = [self._held[number - first].value for number in owners]
            records = [elements.fields_of(value, self._builder.text_column) for value in values if self._keep]
            lists = {name: [one[name] for one in self._kept(records, values)] for name in self._keep or ()}
            yield self._held[max(owners) - first].with_value(elements.shaped_like(values[-1], lists | made))
            earliest = owners[-1]  # it may go on in the next row
        if not self._builder.options.pack_whole:  # which takes documents in any order
            self._forget(earliest - first)

    def _kept(self, records: Sequence[Mapping[str, Any]], values: list[Any]) -> Sequence[Mapping[str, Any]]:
        """The fields to carry over: those named, or else all but any about the tokens of an earlier tokenizing."""
        if self._keep is None and self._builder.options.max_tokens:
            beside = {names: beside_passages(names, self._builder.text_column) for names in set(map(tuple, records))}
            records = [{name: record[name] for name in beside[tuple(record)]} for record in records]
        if self._keep is None:
            if not any(str(name).endswith(FIRST_COLUMNS) for name in set().union(*records)):
                return records
            stale = map(self._builder.stale_fields, records)
            return [{k: v for k, v in one.items() if k not in old} for one, old in zip(records, stale, strict=True)]
        try:
            return [{name: record[name] for name in self._keep} for record in records]
        except KeyError as error:
            value = next(value for value, record in zip(values, records, strict=True) if error.args[0] not in record)
            raise InputError(f"the element {value!r:.80} has no {error} to keep") from None

    def _forget(self, count: int) -> None:
        self._held, self._first = self._held[count:], self._first + count
