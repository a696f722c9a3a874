"""A batch of texts and a batch of tokens, as flat arrays. Importing this module does not load Numba."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import InputError

CODE_POINTS = 0x110000
_FEW = 8192  # items, for which NumPy is quicker and has pages at hand
_STAGGER = itertools.cycle(range(0, 4096, 320))
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
UInt32s = NDArray[np.uint32]
OffsetUnit = Literal["char", "byte", "none"]
Scalar = TypeVar("Scalar", bound=np.generic)


class Texts(NamedTuple):
    """Text `i` is the UTF-8 in `data[bounds[i]:bounds[i + 1]]`."""

    data: NDArray[np.uint8]
    bounds: Int64s

    @classmethod
    def from_arrow(cls, strings: pa.Array) -> Self:
        """View a (large) string or binary array without copying its text. Fill its nulls first."""
        _, bounds_buffer, data_buffer = strings.buffers()
        if not len(strings):
            return cls(np.frombuffer(b"", np.uint8), np.zeros(1, np.int64))
        wide = strings.type in (pa.large_string(), pa.large_binary())
        bounds = np.frombuffer(bounds_buffer, np.int64 if wide else np.int32, strings.offset + len(strings) + 1)
        data = read_only(np.frombuffer(data_buffer or b"", np.uint8))
        return cls(data, bounds[strings.offset :].astype(np.int64))

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> Self:
        encoded = [string.encode() for string in strings]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)], dtype=np.int64))

    def to_arrow(self) -> pa.LargeStringArray:
        return pa.LargeStringArray.from_buffers(self.rows, pa.py_buffer(self.bounds), pa.py_buffer(self.data))

    def to_strings(self) -> pa.StringArray:
        """As a column of tokens, which has 32-bit offsets."""
        if self.bounds[-1] >= 2**31:
            raise InputError("the token strings of this batch exceed 2 GiB: pass fewer rows at a time")
        bounds = allocate(len(self.bounds), np.int32)
        bounds[:] = self.bounds
        return pa.StringArray.from_buffers(self.rows, pa.py_buffer(bounds), pa.py_buffer(self.data))

    @property
    def rows(self) -> int:
        return len(self.bounds) - 1


class Words(NamedTuple):
    """The words of text `i` are the byte ranges `row_splits[i]:row_splits[i + 1]`, as positions in `Texts.data`."""

    row_splits: Int64s
    starts: Int64s
    ends: Int64s


class Tokens(NamedTuple):
    """The engine's working form: the tokens of word, span or text `i` are items `splits[i]:splits[i + 1]`."""

    splits: Int64s
    ids: Int32s
    starts: Int32s
    ends: Int32s

    @classmethod
    def with_room(cls, rows: int, tokens: int) -> Self:
        return cls(np.zeros(rows + 1, np.int64), *(allocate(tokens, np.int32) for _ in range(3)))


class Wanted(NamedTuple):
    """The optional columns to work out."""

    offsets: OffsetUnit = "none"
    tokens: bool = False
    word_ids: bool = False


class Encoded(NamedTuple):
    """The tokens of text `i` are items `row_splits[i]:row_splits[i + 1]` of each column that is present."""

    row_splits: Int64s
    ids: Int32s | None = None
    tokens: pa.Array | None = None
    starts: Int32s | None = None
    ends: Int32s | None = None
    word_ids: Int32s | None = None


def allocate(count: int, dtype: type[Scalar]) -> NDArray[Scalar]:
    """An uninitialised array from Arrow's pool, which reuses pages where NumPy would fault in new ones."""
    if count < _FEW:
        return np.empty(count, dtype)
    # Arrays written in step must not start a power of two apart, or they evict each other from the CPU's cache.
    skip = next(_STAGGER)
    size = skip + int(count) * np.dtype(dtype).itemsize
    step = 1 << max(size.bit_length() - 2, 12)  # few distinct sizes, so that a freed block fits the next request
    return np.frombuffer(pa.allocate_buffer(size + -size % step), dtype, count, skip)


def read_only(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Text always reaches a kernel read-only, as Numba would compile it again for a writable array."""
    view = data.view()
    view.flags.writeable = False
    return view
