"""Pack whole documents into rows by best fit decreasing (Ding et al., 2024), a window of documents at a time."""

import heapq
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts
from tokenmill.arrays.lists import Indices, list_items, nest, numbers, splits_of, to_arrow
from tokenmill.rows.layout import IGNORED
from tokenmill.rows.packing import Packer, joined

SEQ_LENGTHS = "seq_lengths"

_WINDOW_ROWS, _LEAST_WINDOW, _MOST_WINDOW = 1024, 2**22, 2**25  # the last two in tokens
_FEW_DOCUMENTS, _FEW_TOKENS, _TAIL_ROWS = 1000, 2**21, 4


def best_fit(lengths: Indices, room: int) -> Indices:
    """The row of each piece: longest first, each into the fullest row that it fits.

    Rows are numbered by where their longest piece stands in the input, so that they do not come sorted by length.
    """
    order = np.argsort(-lengths, kind="stable")
    rows: list[int] = []
    openers: list[int] = []  # the first piece of each row
    # A row is the number `space << 32 | row`. Pieces only get shorter, so a row that is newly able to take one has
    # less space than those that were able before, and `able` stays sorted with the fullest last.
    able: list[int] = []
    unable: list[int] = []  # a heap of the negated numbers
    for at, size in enumerate((lengths[order] << 32).tolist()):
        while unable and -unable[0] >= size:
            able.append(-heapq.heappop(unable))
        if able:
            row = able.pop() - size
        else:
            row = (room << 32 | len(openers)) - size
            openers.append(at)
        rows.append(row)
        if row >= size:
            able.append(row)
        else:
            heapq.heappush(unable, -row)
    found = np.empty(len(lengths), np.int64)
    found[order] = np.argsort(np.argsort(order[openers]))[np.array(rows, np.int64) & 0xFFFFFFFF]
    return found


class WholePacker(Packer):
    """Cuts only a document that is longer than a row. Each piece's first token gets no label.

    A window ends after a fixed number of tokens, so the rows do not depend on how documents arrive in batches.
    """

    def __init__(self, length: int, token_columns: list[str]) -> None:
        super().__init__(length, token_columns)
        self._window = max(min(_WINDOW_ROWS * length, _MOST_WINDOW), _LEAST_WINDOW, 4 * length)

    def add(self, documents: pa.RecordBatch) -> pa.RecordBatch | None:
        """The rows of the windows that are now complete."""
        self.hold(documents)
        done = []
        while self.waiting >= self._window:
            lengths = self._pieces()
            count = int(np.searchsorted(np.cumsum(lengths), self._window)) + 1
            rows = best_fit(lengths[:count], self._length)
            # The emptiest rows wait for the next window's documents.
            done.append(self._remove(lengths, rows, ~self._emptiest(lengths[:count], rows, int(rows.max()) // 32)))
        return pa.concat_batches(done) if len(done) > 1 else done[0] if done else None

    def hold(self, documents: pa.RecordBatch) -> None:
        splits, _ = list_items(documents[self._token_columns[0]])
        counts = -(-np.diff(splits) // self._length)
        if (counts != 1).any():
            owners = np.repeat(np.arange(len(counts)), counts)
            starts = splits[owners] + (np.arange(len(owners)) - splits_of(counts)[owners]) * self._length
            bounds = np.append(starts, splits[-1])
            documents = pa.RecordBatch.from_pydict(
                {
                    name: nest(bounds, list_items(column)[1])
                    if name in self._token_columns
                    else column.take(to_arrow(owners))
                    for name, column in zip(documents.schema.names, documents.columns, strict=True)
                }
            )
        super().hold(documents)

    def take(self, tokens: int) -> pa.RecordBatch:
        """All that is held, as rows."""
        lengths = self._pieces()
        return self._remove(lengths, best_fit(lengths, self._length), np.ones(len(lengths), np.bool_))

    def take_tail(self) -> pa.RecordBatch:
        """The documents that would fill rows worst, or all of them if they are too few to fill rows well."""
        lengths = self._pieces()
        chosen = np.ones(len(lengths), np.bool_)
        if len(lengths) >= _FEW_DOCUMENTS or self.waiting > _FEW_TOKENS:
            chosen = self._emptiest(lengths, best_fit(lengths, self._length), _TAIL_ROWS)
        pieces = np.flatnonzero(chosen)
        columns = self._split_off(lengths, pieces)
        splits = splits_of(lengths[pieces])
        return pa.RecordBatch.from_pydict(columns | {name: nest(splits, columns[name]) for name in self._token_columns})

    def _pieces(self) -> Indices:
        return np.concatenate(self._lengths)

    def _emptiest(self, lengths: Indices, rows: Indices, count: int) -> NDArray[np.bool_]:
        """Which pieces are in the `count` emptiest rows, full ones apart."""
        filled = np.bincount(rows, lengths)
        chosen = np.zeros(len(filled), np.bool_)
        chosen[np.argsort(filled, kind="stable")[:count]] = True
        return (chosen & (filled < self._length))[rows]

    def _remove(self, lengths: Indices, rows: Indices, chosen: NDArray[np.bool_]) -> pa.RecordBatch:
        pieces = np.flatnonzero(chosen)
        pieces = pieces[np.argsort(rows[pieces], kind="stable")]
        piece_splits = np.append(np.flatnonzero(np.diff(rows[pieces], prepend=-1)), len(pieces))
        starts = splits_of(lengths[pieces])
        columns = self._split_off(lengths, pieces)
        if "labels" in self._token_columns and (numbers(columns["labels"])[starts[:-1]] != IGNORED).any():
            labels = numbers(columns["labels"]).copy()
            labels[starts[:-1]] = IGNORED  # it would be predicted from the piece before
            columns["labels"] = to_arrow(labels)
        by_token = {name: nest(starts[piece_splits], columns.pop(name)) for name in self._token_columns}
        by_piece = {SEQ_LENGTHS: to_arrow(lengths[pieces].astype(np.int32))} | columns
        return pa.RecordBatch.from_pydict(by_token | {name: nest(piece_splits, it) for name, it in by_piece.items()})

    def _split_off(self, lengths: Indices, pieces: Indices) -> dict[str, pa.Array]:
        """Each column's items for these pieces, in this order. The rest stay held."""
        rest = np.delete(np.arange(len(lengths)), pieces)
        splits, taken = splits_of(lengths), {}
        for name, parts in self._parts.items():
            column = joined(parts)
            taken[name], left = (
                _take_ranges(column, splits, which) if name in self._token_columns else column.take(to_arrow(which))
                for which in (pieces, rest)
            )
            parts[:] = [left]
        self._lengths, self.waiting = [lengths[rest]], int(lengths[rest].sum())
        return taken


def _take_ranges(items: pa.Array, splits: Indices, which: Indices) -> pa.Array:
    if not pa.types.is_integer(items.type) or items.null_count or not len(which):
        return list_items(nest(splits, items).take(to_arrow(which)))[1]
    # Arrow copies a list item by item, but a string at once.
    values = numbers(items)
    strings = Texts(values.view(np.uint8), splits * values.itemsize).to_arrow().take(to_arrow(which))
    count = int((splits[which + 1] - splits[which]).sum())
    return pa.Array.from_buffers(items.type, count, [None, strings.buffers()[2]])


def pad_rows(rows: pa.RecordBatch, padding: Mapping[str, pa.Array], length: int) -> tuple[pa.RecordBatch, int]:
    """Lengthen each row with the start of `padding`, as one more piece. Also gives the number of tokens added."""
    splits, _ = list_items(rows[next(iter(padding))])
    gaps = length - np.diff(splits)
    within = np.tile(np.arange(length), len(gaps))
    sizes = np.repeat(np.diff(splits), length)
    places = to_arrow(np.where(within < sizes, np.repeat(splits[:-1], length) + within, splits[-1] + within - sizes))
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    for name, extra in padding.items():
        items = pa.concat_arrays([list_items(rows[name])[1], extra]).take(places)
        columns[name] = nest(np.arange(len(gaps) + 1) * length, items)
    piece_splits, pieces = list_items(rows[SEQ_LENGTHS])
    pieces = np.insert(numbers(pieces), piece_splits[1:][gaps > 0], gaps[gaps > 0])
    columns[SEQ_LENGTHS] = nest(piece_splits + splits_of(np.sign(gaps)), to_arrow(pieces))
    return pa.RecordBatch.from_pydict(columns), int(gaps.sum())
