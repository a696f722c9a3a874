"""Choose records by a seeded hash of their text, so that a record's fate does not depend on its file or its place."""

import json
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts
from tokenmill.arrays.lists import is_list, list_items, numbers, present, to_arrow

Hashes = NDArray[np.uint64]
Choose = Callable[[NDArray[np.float64]], NDArray[np.bool_]]
"""Given each record's draw, says which are within the token budget."""


def hash_column(column: pa.Array) -> Hashes:
    """XXH3 of each value's text. A number hashes as its digits, so that a key is the same in CSV and in JSON."""
    if is_list(column.type) and pa.types.is_integer(column.type.value_type):
        bounds, items = list_items(column)
        data, bounds = numbers(items).astype("<i4", copy=False).view(np.uint8), 4 * bounds
    else:
        if pa.types.is_nested(column.type):
            column = pa.array([json.dumps(value, default=str) for value in column.to_pylist()], pa.large_string())
        elif column.type not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            column = column.cast(pa.large_string())
        data, bounds = Texts.from_arrow(column)
    view, digest = data.data, xxhash.xxh3_64_intdigest
    return np.array([digest(view[start:end]) for start, end in pairwise(bounds.tolist())], np.uint64)


def hash_key(key: pa.Array, texts: pa.Array) -> Hashes:
    """The hash of each record's key, or of its text where it has none."""
    has_key = present(key) if key.null_count else None
    return hash_column(key) if has_key is None else np.where(has_key, hash_column(key), hash_column(texts))


def draw(hashes: Hashes, purpose: str, seed: int) -> NDArray[np.float64]:
    """A number from 0 up to 1 for each hash. Those of another purpose or seed are independent (SplitMix64's mixer)."""
    mixed = hashes ^ np.uint64(xxhash.xxh3_64_intdigest(purpose.encode(), seed))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    draws: NDArray[np.float64] = ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)).astype(np.float64) / 2.0**53
    return draws


def chosen_rows(records: pa.RecordBatch, chosen: NDArray[np.bool_]) -> pa.RecordBatch:
    return records if chosen.all() else records.take(to_arrow(np.flatnonzero(chosen)))


def bins_of(draws: NDArray[np.float64]) -> NDArray[np.int64]:
    """A draw's exponent and first ten bits: few bins for any corpus, and as fine for a millionth of it as for half."""
    return draws.view(np.int64) >> 42


class Quota(NamedTuple):
    """Under a budget, a chunk gives its records in the bins below `last_bin`, and its first `from_last_bin` in that."""

    last_bin: int
    from_last_bin: int

    @classmethod
    def below(cls, share: float) -> "Quota":
        return cls(int(bins_of(np.array([min(share, 1)], np.float64))[0]), 0)

    def chooser(self) -> Choose:
        left = self.from_last_bin

        def choose(draws: NDArray[np.float64]) -> NDArray[np.bool_]:
            nonlocal left
            chosen = (bins := bins_of(draws)) < self.last_bin
            on_edge = np.flatnonzero(bins == self.last_bin)[:left]
            chosen[on_edge], left = True, left - len(on_edge)
            return chosen

        return choose
