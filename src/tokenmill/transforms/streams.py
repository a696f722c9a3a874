"""What `TokenizeFn` holds during a bundle: the records that wait for a batch to fill, and a packed row to fill."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import pyarrow as pa
from apache_beam.pvalue import Row
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import InputError
from tokenmill.examples import elements
from tokenmill.examples.builder import ExampleBuilder
from tokenmill.formats.batch_notes import BatchNotes
from tokenmill.formats.folder.manifest import TokenizerEntry
from tokenmill.formats.folder.rejects import reject_row
from tokenmill.formats.reading.chunks import Reject
from tokenmill.transforms import metrics

# Enough to make a call's overhead small, and few enough that its Python lists stay in the processor's cache.
_BATCH_CHARACTERS = 1 << 18
_BATCH_ELEMENTS = 2048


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
        self._waiting: list[tuple[WindowedValue, Mapping[str, Any]]] = []
        self._characters = 0
        # Those that rows may still come from, by number. A packed row can draw on an earlier batch.
        self._sources: dict[int, tuple[WindowedValue, Mapping[str, Any]]] = {}
        self._seen = 0

    @staticmethod
    def text_types(builder: ExampleBuilder) -> dict[str, pa.DataType]:
        types = {"text": pa.large_string(), "bytes": pa.large_binary(), "integers": pa.list_(pa.int32())}
        return {name: types[recipe.tokenizer.takes] for recipe in builder.recipes.values() for name in recipe.inputs}

    def add(self, element: WindowedValue) -> Iterator[WindowedValue] | None:
        record = elements.fields_of(element.value, self._builder.text_column)
        self._waiting.append((element, record))
        text = record.get(self._builder.text_column)
        self._characters += len(text) if isinstance(text, (str, bytes)) else 0
        is_full = self._characters >= _BATCH_CHARACTERS or len(self._waiting) >= _BATCH_ELEMENTS
        return self._tokenize_waiting() if is_full else None

    def finish(self) -> Iterator[WindowedValue]:
        yield from self._tokenize_waiting()
        for rows in self._flush():
            yield from self._hand_back(rows)

    def _tokenize_waiting(self) -> Iterator[WindowedValue]:
        waiting, first = self._waiting, self._seen
        self._waiting, self._characters, self._seen = [], 0, first + len(waiting)
        self._sources.update(enumerate(waiting, first))
        records = [record for _, record in waiting]
        batch, bad = elements.to_batch(records, first, self._builder.input_columns, self._texts)
        if batch is not None:

            def on_bad(row: int, reason: str) -> None:
                bad[batch[elements.NUMBER][row].as_py() - first] = reason

            for rows in self._run.process(batch, on_bad):
                yield from self._hand_back(rows)
        for row, reason in sorted(bad.items()):
            element = waiting[row][0]
            shown = repr(element.value)
            reject = Reject("", first + row, reason, shown.encode())
            yield element.with_value(self._rejected(reject, f"the element {shown:.80}"))
        if not self._builder.options.pack:
            self._sources.clear()

    def _hand_back(self, rows: pa.RecordBatch) -> Iterator[WindowedValue]:
        sources = rows[elements.NUMBER].to_pylist()
        packed, keep = self._builder.options.pack, self._keep
        for number, made in zip(sources, elements.to_records(rows.drop_columns(elements.NUMBER)), strict=True):
            if packed:
                element, kept = self._packed_sources(number)
            else:
                element, record = self._sources[number]
                kept = record if keep is None else {name: record[name] for name in keep}
            result = {**kept, **made}
            yield element.with_value(Row(**result) if hasattr(element.value, "_asdict") else result)

    def _packed_sources(self, numbers: list[int]) -> tuple[WindowedValue, Mapping[str, Any]]:
        sources = [self._sources[number] for number in numbers]
        for done in range(numbers[0], numbers[-1]):
            self._sources.pop(done, None)
        self._sources.pop(numbers[0] - 1, None)
        return sources[-1][0], {name: [record[name] for _, record in sources] for name in self._keep or ()}
