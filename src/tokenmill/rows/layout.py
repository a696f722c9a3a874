"""Rows as runs of tokens with constants between them. Markers, truncation, windows, pairs and padding all end here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import allocate
from tokenmill.arrays.lists import Indices, splits_of, to_arrow
from tokenmill.tokenizers.columns import string_array

MARKER = -1
PADDING = -2
IGNORED = -100  # the label that PyTorch's losses pass over


class Slot(NamedTuple):
    """A place in every row: for a text's tokens (side 0 or 1), for one `MARKER`, or for the `PADDING`."""

    side: int
    type_id: int = 0
    id: int = 0
    token: str = ""


class Layout:
    """Where each run of a few rows comes from. Every per-token column of those rows is laid out by it."""

    def __init__(
        self, slots: Sequence[Slot], starts: Indices, lengths: Indices, valid: NDArray[np.bool_] | None, pad_to: int
    ) -> None:
        """Row `i` takes `lengths[side, i]` tokens from `starts[side, i]` on. A row that is not `valid` stays empty."""
        self.slots = slots
        self._sides = np.array([slot.side for slot in slots], np.int64)
        self._starts = np.zeros((lengths.shape[1], len(slots)), np.int64)
        self._lengths = np.zeros_like(self._starts)
        for place, slot in enumerate(slots):
            if slot.side >= 0:
                self._starts[:, place], self._lengths[:, place] = starts[slot.side], lengths[slot.side]
            elif slot.side == MARKER:
                self._lengths[:, place] = 1
            else:
                self._lengths[:, place] = pad_to - lengths.sum(axis=0) - np.count_nonzero(self._sides == MARKER)
        if valid is not None:
            self._lengths[~valid] = 0
        self.splits = splits_of(self._lengths.sum(axis=1))

        # Rows that are one unbroken stretch of the tokenizer's output are a view of it.
        self._stretch: slice | None = None
        first = int(starts[0, 0]) if starts.size else 0
        if not starts.size or (
            [slot.side for slot in slots] == [0] and np.array_equal(starts[0] - first, self.splits[:-1])
        ):
            self._stretch = slice(first, first + int(self.splits[-1]))

    def source_of(self, place: int) -> tuple[Indices, Indices]:
        """Where the tokens of slot number `place` start and stop in the tokenizer's output, for each row."""
        return self._starts[:, place], self._starts[:, place] + self._lengths[:, place]

    def position_of(self, place: int) -> Indices:
        """Where slot number `place` starts in each row."""
        positions: Indices = self._lengths[:, :place].sum(axis=1)
        return positions

    def numbers(self, sides: Sequence[NDArray[np.int32]], constants: Sequence[int] | int) -> NDArray[np.int32]:
        if self._stretch is not None:
            return sides[0][self._stretch]
        from tokenmill.rows.kernels import copy_runs

        out = allocate(int(self.splits[-1]), np.int32)
        first, second = (sides[side].view() if sides else np.empty(0, np.int32) for side in (0, -1))
        first.flags.writeable = second.flags.writeable = False  # one compiled version for any source
        fill = np.full(len(self.slots), constants, np.int32)
        copy_runs(first, second, self._sides, fill, self._starts, self._lengths, out)
        return out

    def strings(self, sides: Sequence[pa.Array]) -> pa.Array:
        if self._stretch is not None:
            return sides[0][self._stretch]
        pool = [string_array([slot.token for slot in self.slots]).cast(sides[0].type if sides else pa.string())]
        places = []
        for side, tokens in enumerate(sides):
            # Only the tokens that these rows reach, or a batch cut into many pieces would be copied for each.
            starts, lengths = self._starts[:, self._sides == side], self._lengths[:, self._sides == side]
            low, high = int(starts.min()), int((starts + lengths).max())
            shift = sum(map(len, pool)) - low
            places.append(np.arange(shift, shift + high, dtype=np.int32))
            pool.append(tokens[low:high])
        return pa.concat_arrays(pool).take(to_arrow(self.numbers(places, range(len(self.slots)))))

    def flags(self, values: Sequence[int]) -> NDArray[np.int8]:
        """A column that has one value throughout each slot."""
        return np.repeat(np.tile(np.array(values, np.int8), len(self._lengths)), self._lengths.ravel())
