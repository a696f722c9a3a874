"""Exact counting in memory."""

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int64s, Texts, Words
from tokenmill.counting.counts import Counts, footprint
from tokenmill.engine.strings import StringTable
from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import loop
from tokenmill.kernels.utf8 import Bytes


class Tally:
    """Adds up tokens, and with `by_document` the documents they occur in. A document must be added in one call."""

    def __init__(self, by_document: bool) -> None:
        self.by_document = by_document
        self._table = StringTable()
        self._figures = _Figures(0)

    def __len__(self) -> int:
        return len(self._table)

    @property
    def footprint(self) -> int:
        return footprint(len(self), len(self._table.strings().data))

    def add_words(self, data: Bytes, words: Words) -> None:
        if self.by_document:
            numbers = self._intern(data, words.starts, words.ends)
            self._figures.add_documents(numbers, words.row_splits)
        else:
            self._table.count(data, words.starts, words.ends)

    def add_ids(self, ids: NDArray[np.int32], row_splits: Int64s, spellings: Texts) -> None:
        """Count by id, and look at the spelling of each distinct id once."""
        by_id = _Figures(spellings.rows)
        by_id.add_documents(ids, row_splits)
        self.add_counts(Counts(spellings, by_id.counts, by_id.documents).take(np.flatnonzero(by_id.counts)))

    def add_counts(self, table: Counts) -> None:
        numbers = self._intern(table.tokens.data, table.tokens.bounds[:-1], table.tokens.bounds[1:])
        np.add.at(self._figures.counts, numbers, table.counts)
        if self.by_document and table.documents is not None:
            np.add.at(self._figures.documents, numbers, table.documents)

    def counts(self) -> Counts:
        self._figures.reserve(len(self))
        counts = self._table.counts() + self._figures.counts[: len(self)]
        documents = self._figures.documents[: len(self)].copy() if self.by_document else None
        return Counts(self._table.strings(), counts, documents)

    def _intern(self, data: Bytes, starts: Int64s, ends: Int64s) -> NDArray[np.int32]:
        numbers = self._table.intern(data, starts, ends)
        self._figures.reserve(len(self))
        return numbers


class _Figures:
    """By token number: its occurrences, its documents, and the last of those, numbered from 1."""

    def __init__(self, size: int) -> None:
        self.counts, self.documents, self._last = np.zeros((3, size), np.int64)
        self._documents_seen = 0

    def reserve(self, size: int) -> None:
        if size > (old := len(self.counts)):
            grown = np.zeros((3, max(size, 2 * old)), np.int64)
            grown[0, :old], grown[1, :old], grown[2, :old] = self.counts, self.documents, self._last
            self.counts, self.documents, self._last = grown

    def add_documents(self, numbers: NDArray[np.int32], row_splits: Int64s) -> None:
        _add_documents(numbers, row_splits, self._documents_seen, self.counts, self.documents, self._last)
        self._documents_seen += len(row_splits) - 1


@loop
def _add_documents(
    numbers: NDArray[np.int32], row_splits: Int64s, seen: int, counts: Int64s, documents: Int64s, last: Int64s
) -> None:
    for row in range(len(row_splits) - 1):
        seen += 1
        for at in range(row_splits[row], row_splits[row + 1]):
            number = u(numbers[u(at)])
            counts[number] += 1
            documents[number] += last[number] != seen
            last[number] = seen
