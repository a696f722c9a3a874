"""Join documents into rows of one length. A row's last document goes on in the next row, whatever the batches."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import Indices, list_items, nest, splits_of, to_arrow

DOCUMENT_LENGTHS = "document_lengths"


class Packer:
    """Takes a row for each document, and holds back the tokens that do not yet fill a row.

    Per-token columns are cut into rows. Each other column becomes a list with an item for each piece of a document.
    """

    def __init__(self, length: int, token_columns: list[str]) -> None:
        self._length = length
        self._token_columns = token_columns
        self._lengths: list[Indices] = []
        self._parts: dict[str, list[pa.Array]] = {}
        self.waiting = 0

    def add(self, documents: pa.RecordBatch) -> pa.RecordBatch | None:
        """The rows that are now full. No document may be empty."""
        self.hold(documents)
        full = self.waiting - self.waiting % self._length
        return self.take(full) if full else None

    def hold(self, documents: pa.RecordBatch) -> None:
        columns = dict(zip(documents.schema.names, documents.columns, strict=True))
        held = sum(map(len, self._lengths))
        for name in self._parts | columns:
            # In a stream of Python records, a column may come and go.
            column = columns[name] if name in columns else pa.nulls(documents.num_rows)
            if name not in self._parts:
                self._parts[name] = [pa.nulls(held)] if held else []
            self._parts[name].append(list_items(column)[1] if name in self._token_columns else column)
        splits, _ = list_items(documents[self._token_columns[0]])
        self._lengths.append(np.diff(splits))
        self.waiting += int(splits[-1])

    def take(self, tokens: int) -> pa.RecordBatch:
        """The next `tokens` tokens as rows, the last of which may be short."""
        document_splits = splits_of(np.concatenate(self._lengths))
        row_splits = np.append(np.arange(0, tokens, self._length), tokens)
        started = int(np.searchsorted(document_splits, tokens))
        finished = int(np.searchsorted(document_splits, tokens, side="right")) - 1
        cuts = np.sort(np.concatenate([document_splits[:started], row_splits]), kind="stable")
        cuts = cuts[np.diff(cuts, prepend=-1) > 0]
        piece_splits = np.searchsorted(cuts, row_splits)
        piece_documents = to_arrow(np.searchsorted(document_splits, cuts[:-1], side="right") - 1)

        by_token, by_piece = {}, {DOCUMENT_LENGTHS: nest(piece_splits, to_arrow(np.diff(cuts).astype(np.int32)))}
        for name, parts in self._parts.items():
            column = joined(parts)
            if name in self._token_columns:
                by_token[name], parts[:] = nest(row_splits, column[:tokens]), [column[tokens:]]
            else:
                by_piece[name], parts[:] = nest(piece_splits, column.take(piece_documents)), [column.slice(finished)]
        self._lengths = [np.diff(np.maximum(document_splits[finished:], tokens))]
        self.waiting -= tokens
        return pa.RecordBatch.from_pydict(by_token | by_piece)

    def take_tail(self) -> pa.RecordBatch:
        """Remove the documents that another packer should finish, in the form that `add` takes."""
        tail = self._held()
        self._lengths, self._parts, self.waiting = [], {}, 0
        return tail

    def _held(self) -> pa.RecordBatch:
        splits = splits_of(np.concatenate(self._lengths))
        columns = {name: joined(parts) for name, parts in self._parts.items()}
        return pa.RecordBatch.from_pydict(columns | {name: nest(splits, columns[name]) for name in self._token_columns})

    def save(self) -> bytes:
        """The documents that are held back, as an Arrow stream."""
        if not self.waiting:
            return b""
        held = self._held()
        return bytes(held.schema.serialize()) + bytes(held.serialize())

    def restore(self, saved: bytes) -> None:
        self.hold(pa.ipc.open_stream(saved).read_next_batch())


def joined(parts: list[pa.Array]) -> pa.Array:
    if len({part.type for part in parts}) > 1:  # a stream of Python records types each batch on its own
        tables = [pa.table({"": part}) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()
    return pa.concat_arrays(parts) if len(parts) > 1 else parts[0]


def pad_row(row: pa.RecordBatch, padding: Mapping[str, pa.Array], side: str) -> pa.RecordBatch:
    """Lengthen the per-token columns of a one-row batch."""
    for name, extra in padding.items():
        items = list_items(row[name])[1]
        items = pa.concat_arrays([extra, items] if side == "left" else [items, extra])
        row = row.set_column(row.schema.get_field_index(name), name, nest(np.array([0, len(items)]), items))
    return row
