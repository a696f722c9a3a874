"""One stream of records on its way to rows: the row loop, its counts and its unfinished packed row."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import plain_layout, to_arrow
from tokenmill.arrays.threads import run_ahead
from tokenmill.errors import InputError
from tokenmill.rows.columns import WINDOW
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.kind import Draft
from tokenmill.rows.packing import DOCUMENT_LENGTHS, Packer, pad_row
from tokenmill.rows.packing_whole import SEQ_LENGTHS, WholePacker, pad_rows

if TYPE_CHECKING:
    from tokenmill.rows.builder import ExampleBuilder

OnBad = Callable[[int, str], None]

# Padding and windows can multiply a batch many times over, so it is given out in pieces of about this many tokens.
_PIECE_TOKENS = 2**22


class Prepared(NamedTuple):
    """A tokenized batch: its good records, the draft of their rows, and why each other record is bad."""

    records: pa.RecordBatch
    draft: Draft
    reasons: dict[int, str]


class ExampleRun:
    """One stream of records, with its `counts`. Get one from `ExampleBuilder.start`, and use it in one thread."""

    def __init__(self, builder: "ExampleBuilder") -> None:
        self.counts = TokenCounts()
        self.records_seen = 0
        self._builder, self._kind = builder, builder.kind
        self._packer = self._new_packer()

    def build(
        self,
        batches: Iterable[pa.RecordBatch],
        on_bad: Callable[[pa.RecordBatch, int, str], None] | None = None,
        threads: int = 0,
        flush: bool = True,
    ) -> Iterator[pa.RecordBatch]:
        """All rows of a stream of records, in order.

        Args:
            batches: The records.
            on_bad: Called with the batch, the row in it and the reason for each bad record, which is then left out.
                Without it, a bad record raises `InputError`.
            threads: How many threads tokenize the batches ahead.
            flush: Whether the stream ends here. If not, the caller calls `flush` later.
        """

        def prepare(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Prepared]:
            return batch, self._builder.prepare(batch)

        for batch, prepared in run_ahead((partial(prepare, batch) for batch in batches), threads):
            yield from self.finish(prepared, partial(on_bad, batch) if on_bad else None)
        if flush:
            yield from self.flush()

    def process(self, batch: pa.RecordBatch, on_bad: OnBad | None = None) -> Iterator[pa.RecordBatch]:
        """The rows that `batch` completes. A bad record is left out once `on_bad(row, reason)` has returned.

        Without `on_bad`, it is an `InputError` that gives the record's place in the stream.
        """
        yield from self.finish(self._builder.prepare(batch), on_bad)

    def finish(self, prepared: Prepared, on_bad: OnBad | None = None) -> Iterator[pa.RecordBatch]:
        """The second half of `process`, for a caller that prepares batches in other threads."""
        for row, reason in sorted(prepared.reasons.items()):
            (on_bad or self._fail)(row, reason)
        self.records_seen += prepared.records.num_rows + len(prepared.reasons)
        self.counts += prepared.draft.counts
        self.counts.documents += prepared.records.num_rows - prepared.draft.counts.left_out
        ends = prepared.draft.ends
        bounds = np.searchsorted(ends, np.arange(_PIECE_TOKENS, ends[-1], _PIECE_TOKENS)).tolist()
        for start, stop in pairwise(sorted({0, *bounds, len(ends) - 1})):
            yield from self._add(self._render(prepared, start, stop))

    def flush(self) -> Iterator[pa.RecordBatch]:
        """The last, short row of a packed stream. After it the counts must balance, or it is an error."""
        options = self._kind.options
        if self._packer and options.pack and (waiting := self._packer.waiting):
            row = self._packer.take(waiting)
            if options.pad and not options.pack_whole:
                self.counts.padding += options.pack - waiting
                row = pad_row(row, self._kind.padding(options.pack - waiting), options.padding_side)
            if options.drop_remainder:
                self.counts.dropped += waiting
            else:
                yield self._give(row)
        self.counts.check()

    def take_tail(self) -> pa.RecordBatch | None:
        """Remove the tokens that do not fill a packed row, for another run's `add_tail`. Call it before `flush`."""
        if not self._packer or not self._packer.waiting:
            return None
        waiting, tail = self._packer.waiting, self._packer.take_tail()
        self.counts.carried += waiting - self._packer.waiting
        return tail if tail.num_rows else None

    def add_tail(self, tail: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """The rows that another run's tail completes."""
        self.counts.carried -= self._kind.written(tail)[0]
        return self._add(tail)

    def empty(self, input_schema: pa.Schema) -> pa.RecordBatch:
        """No rows, in the columns that an input of this schema would give."""
        batch = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in input_schema], schema=input_schema)
        rows = self._render(self._builder.prepare(batch), 0, 0)
        if self._packer:
            self._packer.add(rows)
            rows = self._packer.take(0)
        return self._give(rows)

    def save(self) -> dict[str, Any]:
        """The run between two batches as plain values, for `restore` to go on from."""
        held = self._packer.save() if self._packer else None
        return {"records_seen": self.records_seen, "counts": dict(vars(self.counts)), "held": held}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.records_seen, self.counts = saved["records_seen"], TokenCounts(**saved["counts"])
        if self._packer and saved["held"]:
            self._packer.restore(saved["held"])

    def _new_packer(self) -> Packer | None:
        options = self._builder.options
        packer = WholePacker if options.pack_whole else Packer
        return packer(options.pack, self._kind.token_columns) if options.pack else None

    def _fail(self, row: int, reason: str) -> None:
        raise InputError(f"row {self.records_seen + row} (counting from 0): {reason}")

    def _render(self, prepared: Prepared, start: int, stop: int) -> pa.RecordBatch:
        batch, draft, _ = prepared
        columns = draft.render(start, stop)
        records = None if draft.records is None else to_arrow(draft.records[start:stop])
        for name in self._builder.kept_columns(batch.schema):
            kept = batch[name] if self._builder.one_row_each else plain_layout(batch[name])
            # Not `[start:stop]`, which loses the type of datasets' array columns.
            columns[name] = kept.slice(start, stop - start) if records is None else kept.take(records)
        return pa.RecordBatch.from_pydict(columns)

    def _add(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        full = self._packer.add(rows) if self._packer else rows
        if full is not None:
            yield self._give(full)

    def _give(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        options = self._kind.options
        if options.pack and options.pack_whole and options.pad:
            rows, added = pad_rows(rows, self._kind.padding(options.pack), options.pack)
            self.counts.padding += added
        written, extra = self._kind.written(rows)
        self.counts.rows += rows.num_rows
        self.counts.written += written
        self.counts.written_extra += extra
        if self._builder.ids_only:
            return rows.select(
                [name for name in rows.schema.names if name not in (DOCUMENT_LENGTHS, SEQ_LENGTHS, WINDOW)]
            )
        return rows
