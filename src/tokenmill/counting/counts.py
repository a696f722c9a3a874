"""A table of tokens and their counts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.arrays.batch import Int64s, Texts
from tokenmill.arrays.lists import numbers, to_arrow
from tokenmill.errors import InputError

# What a token takes beyond its text while it is being counted: a sparse hash table, and the smaller one it grew from.
_BYTES_PER_TOKEN = 160
_COPIES_OF_TEXT = 4


def count_schema(by_document: bool, token_type: pa.DataType | None = None) -> pa.Schema:
    numbers = [("count", pa.int64())] + [("documents", pa.int64())] * by_document
    return pa.schema([("token", token_type or pa.large_string()), *numbers])


def footprint(tokens: int, text_bytes: int) -> int:
    """The memory it takes to count, merge or sort this many distinct tokens."""
    return _BYTES_PER_TOKEN * tokens + _COPIES_OF_TEXT * text_bytes


class Counts(NamedTuple):
    """Token `i` occurs `counts[i]` times, in `documents[i]` documents if those were counted."""

    tokens: Texts
    counts: Int64s
    documents: Int64s | None = None

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> "Counts":
        documents = numbers(batch["documents"]) if "documents" in batch.schema.names else None
        return cls(Texts.from_arrow(batch["token"]), numbers(batch["count"]), documents)

    @classmethod
    def checked(cls, batch: pa.RecordBatch) -> "Counts":
        """From a table that may have been made elsewhere. Rows that count nothing are dropped."""
        schema = count_schema("documents" in batch.schema.names)
        try:
            batch = batch.select(schema.names).cast(schema)
            batch.validate(full=True)
        except (pa.ArrowException, KeyError) as error:
            raise InputError(f"expected a string column 'token' and an integer column 'count': {error}") from None
        if any(column.null_count for column in batch.columns):
            raise InputError("a token or a count is null")
        table = cls.from_arrow(batch)
        if table.counts.min(initial=0) < 0:
            raise InputError(f"the count of {table.strings()[table.counts.argmin()]!r:.80} is negative")
        return table if table.counts.all() else table.take(np.flatnonzero(table.counts))

    @classmethod
    def concat(cls, tables: Sequence["Counts"]) -> "Counts":
        if len(tables) == 1:
            return tables[0]
        if not tables:
            return cls(Texts.from_strings([]), np.zeros(0, np.int64))
        return cls.from_arrow(pa.concat_batches([table.to_arrow() for table in tables]))

    def to_arrow(self) -> pa.RecordBatch:
        columns = {"token": self.tokens.to_arrow(), "count": to_arrow(self.counts)}
        if self.documents is not None:
            columns["documents"] = to_arrow(self.documents)
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def take(self, rows: Int64s) -> "Counts":
        from tokenmill.engine.words import gather

        tokens = gather(self.tokens.data, self.tokens.bounds[rows], self.tokens.bounds[1:][rows])
        return Counts(tokens, self.counts[rows], None if self.documents is None else self.documents[rows])

    def slice(self, start: int, stop: int) -> "Counts":
        tokens = Texts(self.tokens.data, self.tokens.bounds[start : stop + 1])
        return Counts(tokens, self.counts[start:stop], None if self.documents is None else self.documents[start:stop])

    def blocks(self, rows: int) -> Iterator["Counts"]:
        return (self.slice(start, start + rows) for start in range(0, self.rows, rows))

    def strings(self) -> list[str]:
        strings: list[str] = self.tokens.to_arrow().to_pylist()
        return strings

    @property
    def rows(self) -> int:
        return len(self.counts)

    @property
    def text_bytes(self) -> int:
        return int(self.tokens.bounds[-1] - self.tokens.bounds[0])

    @property
    def footprint(self) -> int:
        return footprint(self.rows, self.text_bytes)
