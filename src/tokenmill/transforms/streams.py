"""What `TokenizeFn` holds during a bundle: the records that wait for a batch to fill, and a packed row to fill."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa
from apache_beam.pvalue import Row
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import Reject
from tokenmill.output.batch_notes import BatchNotes
from tokenmill.output.manifest import TokenizerEntry
from tokenmill.output.rejects import reject_row
from tokenmill.rows import elements
from tokenmill.rows.builder import FIRST_COLUMNS, ExampleBuilder
from tokenmill.runners import beam_metrics as metrics

# Enough to make a call's overhead small, and few enough that they seldom outlive a garbage collection.
_BATCH_CHARACTERS = 1 << 20
_BATCH_ELEMENTS = 4096


class Stream(ABC):
    def __init__(self, builder: ExampleBuilder, emit_rejects: bool) -> None:
        self._builder, self._emit_rejects = builder, emit_rejects
        self._run = builder.start()

    @abstractmethod
    def add(self, element: WindowedValue) -> Iterator[WindowedValue] | None: ...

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


class BatchStream(Stream):
    """Arrow in and out. Packing starts afresh with each chunk of `ReadCorpus`, as it does in a job."""

    def __init__(self, builder: ExampleBuilder, emit_rejects: bool) -> None:
        super().__init__(builder, emit_rejects)
        self._last: WindowedValue | None = None
        self._notes = BatchNotes()
        tokenizer = builder.tokenizer
        self._tokenizer = TokenizerEntry(tokenizer.name, tokenizer.fingerprint, builder.max_id, (tokenizer.path_used,))

    def add(self, element: WindowedValue) -> Iterator[WindowedValue]:
        value = element.value
        for batch in value.to_batches() if isinstance(value, pa.Table) else [value]:
            notes = BatchNotes.of(batch)
            if notes.chunk != self._notes.chunk:
                yield from self.finish()
            self._last, self._notes = element, msgspec.structs.replace(notes, tokenizer=self._tokenizer)
            bad: dict[int, str] = {}
            for rows in self._run.process(batch, bad.__setitem__):
                yield element.with_value(self._notes.put_on(rows))
            for row, reason in bad.items():
                reject = reject_row(batch, row, reason, self._builder.text_column)
                place = f"{reject.file}, position" if reject.file else "in a batch, row"
                yield element.with_value(self._rejected(reject, f"{place} {reject.position}"))

    def finish(self) -> Iterator[WindowedValue]:
        if self._last is not None:
            for rows in self._flush():
                yield self._last.with_value(self._notes.put_on(rows))


class ElementStream(Stream):
    """Python records in and out. Only the columns that examples are made from pass through Arrow."""

    def __init__(self, builder: ExampleBuilder, emit_rejects: bool) -> None:
        super().__init__(builder.keeping([elements.NUMBER]), emit_rejects)
        self._keep = builder.keep
        self._texts = self.text_types(builder)
        self._first_token_fields = {prefix + name for prefix in builder.recipes for name in FIRST_COLUMNS}
        self._stale_names = lru_cache(builder.stale_names)  # most records have the same fields
        # The elements that rows may still come from, and their fields. A packed row can draw on an earlier batch.
        self._elements: list[WindowedValue] = []
        self._records: list[Mapping[str, Any]] = []
        self._first = 0  # the number of the first of them
        self._tokenized = 0  # how many of them are done; the others wait for a batch to fill
        self._characters = 0

    @staticmethod
    def text_types(builder: ExampleBuilder) -> dict[str, pa.DataType]:
        types = {"text": pa.large_string(), "bytes": pa.large_binary(), "integers": pa.list_(pa.int32())}
        return {name: types[recipe.tokenizer.takes] for recipe in builder.recipes.values() for name in recipe.inputs}

    def add(self, element: WindowedValue) -> Iterator[WindowedValue] | None:
        self._elements.append(element)
        self._records.append(record := elements.fields_of(element.value, self._builder.text_column))
        text = record.get(self._builder.text_column)
        self._characters += len(text) if isinstance(text, (str, bytes)) else 0
        is_full = self._characters >= _BATCH_CHARACTERS or len(self._records) - self._tokenized >= _BATCH_ELEMENTS
        return self._tokenize_waiting() if is_full else None

    def finish(self) -> Iterator[WindowedValue]:
        yield from self._tokenize_waiting()
        for rows in self._flush():
            yield from self._hand_back(rows)

    def _tokenize_waiting(self) -> Iterator[WindowedValue]:
        start, first = self._tokenized, self._first + self._tokenized
        waiting, records = self._elements[start:], self._records[start:]
        self._tokenized, self._characters = len(self._records), 0
        batch, bad = elements.to_batch(records, first, self._builder.input_columns, self._texts)
        if batch is not None:

            def on_bad(row: int, reason: str) -> None:
                bad[batch[elements.NUMBER][row].as_py() - first] = reason

            for rows in self._run.process(batch, on_bad):
                yield from self._hand_back(rows)
        for row, reason in sorted(bad.items()):
            shown = repr(waiting[row].value)
            reject = Reject("", first + row, reason, shown.encode())
            yield waiting[row].with_value(self._rejected(reject, f"the element {shown:.80}"))
        if not self._builder.options.pack:
            self._forget(self._tokenized)

    def _hand_back(self, rows: pa.RecordBatch) -> Iterator[WindowedValue]:
        is_packed, keep, first = bool(self._builder.options.pack), self._keep, self._first
        numbers, place = rows[elements.NUMBER].to_pylist(), 0
        # A row at a time: many live lists would keep the garbage collector busy.
        for number, made in zip(numbers, elements.to_records(rows.drop_columns(elements.NUMBER)), strict=True):
            if is_packed:
                place = number[-1] - first
                kept: Mapping[str, Any] = {name: [self._field(n - first, name) for n in number] for name in keep or ()}
            else:
                place = number - first
                kept = self._current(place) if keep is None else {name: self._field(place, name) for name in keep}
            element, result = self._elements[place], {**kept, **made}
            yield element.with_value(Row(**result) if hasattr(element.value, "_asdict") else result)
        if is_packed:
            self._forget(place)  # the last may go on in the next row

    def _current(self, place: int) -> Mapping[str, Any]:
        """A record's fields, without those about the tokens of an earlier tokenizing."""
        record = self._records[place]
        if self._first_token_fields.isdisjoint(record):
            return record
        stale = self._stale_names(tuple(record))
        return {name: value for name, value in record.items() if name not in stale}

    def _field(self, place: int, name: str) -> Any:
        try:
            return self._records[place][name]
        except KeyError:
            raise InputError(f"the element {self._elements[place].value!r:.80} has no {name!r} to keep") from None

    def _forget(self, count: int) -> None:
        del self._elements[:count], self._records[:count]
        self._first, self._tokenized = self._first + count, self._tokenized - count
