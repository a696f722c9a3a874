"""New columns for a batch of `Dataset.map` in the Python format, without a Python object for each token."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import pyarrow as pa
from datasets.formatting.formatting import LazyBatch

from tokenmill.arrays.lists import count_items, list_items, numbers
from tokenmill.rows.python_values import NUMBER_LISTS, TypedList

_ITEMS_WORTH_AN_ARRAY = 64


def add_columns(batch: LazyBatch, columns: Mapping[str, pa.ChunkedArray]) -> None:
    """The batch is changed in place, even its class, since `map` goes on using this very object."""
    batch.__class__ = _BatchWithArrays
    for name, column in columns.items():
        is_plain = column.type in NUMBER_LISTS and not column.null_count
        is_long = sum(map(count_items, column.chunks)) > _ITEMS_WORTH_AN_ARRAY * len(column)
        batch[name] = _RowArrays(column) if is_plain and is_long else TypedList(column)


class _RowArrays(list[Any]):
    """A NumPy view of each row, which is the quickest thing to write that `map` takes from a dictionary."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.column = column
        for splits, items in map(list_items, column.chunks):
            values = numbers(items)
            self.extend(values[start:stop] for start, stop in pairwise(splits.tolist()))


class _BatchWithArrays(LazyBatch):  # type: ignore[misc]
    """`map` takes the columns from `data`, as they are. Whoever else looks at one gets lists."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(values := super().__getitem__(name), _RowArrays):
            self[name] = values = TypedList(values.column)
        return values

    def _format_all(self) -> None:
        self.update(dict(self))
