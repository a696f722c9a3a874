"""The integer vocabulary, velocity bins and event codec of the MT3 music transcription models."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from numbers import Integral
from typing import Any, NamedTuple, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Encoded, Texts, Wanted
from tokenmill.arrays.lists import is_list, nest, present, row_of, to_arrow
from tokenmill.errors import ConfigError, InputError, RowError
from tokenmill.tokenizers import columns
from tokenmill.tokenizers.base import Common, Tokenizer

PAD_ID, EOS_ID, UNK_ID = 0, 1, 2
DECODED_EOS_ID, DECODED_INVALID_ID = -1, -2
_FIRST_REGULAR = 3
_MAX_MIDI = 127
_SPELLINGS = {"<pad>": PAD_ID, "</s>": EOS_ID, "<unk>": UNK_ID}


class GenericTokenVocabulary(Tokenizer):
    """Integers from 0 to `regular_ids - 1`, numbered after pad, EOS and unknown and before `extra_ids` more."""

    takes = "integers"
    pad_id, eos_id, unk_id = PAD_ID, EOS_ID, UNK_ID

    def __init__(self, regular_ids: int, extra_ids: int = 0, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        self.regular_ids, self.extra_ids = regular_ids, extra_ids
        if regular_ids < 0 or extra_ids < 0 or self.vocab_size > 2**31:
            raise ConfigError(f"expected sizes from 0 up that fit 32 bits, not {regular_ids} and {extra_ids}")

    @property
    def vocab_size(self) -> int:
        return _FIRST_REGULAR + self.regular_ids + self.extra_ids

    @property
    def max_id(self) -> int:
        return self.vocab_size - 1

    @property
    def roles(self) -> dict[str, str]:
        return dict(zip(("pad_token", "eos_token", "unk_token"), _SPELLINGS, strict=True))

    def token_id(self, token: str) -> int | None:
        return _SPELLINGS.get(token)

    @property
    def path_used(self) -> str:
        return "library (NumPy)"

    def encode(self, values: Any, output_type: type = int) -> Any:
        """Add 3 to each value of a list, or of an array as `encode_array` does."""
        if _is_array(values):
            return self.encode_array(values)
        encoded = []
        for value in values:
            if isinstance(value, list | tuple):
                encoded.append(self.encode(value))
            elif isinstance(value, Integral) and 0 <= int(value) < self.regular_ids:
                encoded.append(int(value) + _FIRST_REGULAR)
            else:
                raise InputError(self._out_of_range(value))
        return encoded

    def decode(self, ids: Any, skip_special_tokens: bool | None = None) -> Any:
        """Subtract 3; EOS is -1 and ends the list, and any other id that is not regular is -2."""
        if skip_special_tokens is not None:
            raise ConfigError("mt3_vocab decodes to integers, in which special ids are -1 and -2: it cannot skip them")
        if _is_array(ids):
            return self.decode_array(ids)
        decoded = []
        for index in ids:
            if isinstance(index, list | tuple):
                decoded.append(self.decode(index))
            elif index == EOS_ID:
                return [*decoded, DECODED_EOS_ID]
            else:
                decoded.append(index - _FIRST_REGULAR if self._is_regular(index) else DECODED_INVALID_ID)
        return decoded

    def encode_array(self, values: Any) -> Any:
        """As `encode`, keeping the shape and the type of a NumPy or Arrow array."""
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return _map_arrow(values, self._encode_rows)
        array = _integers(values)
        return self._encode_rows(array.ravel(), None).reshape(array.shape)

    def decode_array(self, ids: Any) -> Any:
        """As `decode`, but keeping the shape: along the last axis, all from the first EOS on is -1."""
        if isinstance(ids, pa.Array | pa.ChunkedArray):
            return _map_arrow(ids, self._decode_rows)
        array = _integers(ids)
        width = max(array.shape[-1], 1) if array.ndim else 1
        return self._decode_rows(array.ravel(), np.arange(0, array.size + 1, width)).reshape(array.shape)

    def _is_regular(self, ids: Any) -> Any:
        return (ids >= _FIRST_REGULAR) & (ids < _FIRST_REGULAR + self.regular_ids)

    def _out_of_range(self, value: object) -> str:
        return f"the value {value!r} is out of range: expected a whole number from 0 to {self.regular_ids - 1}"

    def _encode_rows(self, values: NDArray[Any], splits: NDArray[np.int64] | None) -> NDArray[Any]:
        if len(outside := np.flatnonzero((values < 0) | (values >= self.regular_ids))):
            reason = self._out_of_range(int(values[outside[0]]))
            raise InputError(reason) if splits is None else RowError(row_of(splits, outside[0]), reason)
        encoded: NDArray[Any] = values + _FIRST_REGULAR
        return encoded

    def _decode_rows(self, ids: NDArray[Any], splits: NDArray[np.int64]) -> NDArray[Any]:
        ends_seen = np.concatenate([[0], np.cumsum(ids == EOS_ID)])
        ended = ends_seen[1:] > np.repeat(ends_seen[splits[:-1]], np.diff(splits))
        return np.where(
            ended, DECODED_EOS_ID, np.where(self._is_regular(ids), ids - _FIRST_REGULAR, DECODED_INVALID_ID)
        )

    def _encode_column(self, column: pa.Array, wanted: Wanted) -> dict[str, pa.Array]:
        """Only `input_ids`: there is no text for offsets to point into."""
        if wanted.tokens or wanted.word_ids:
            raise ConfigError("integers have neither token strings nor words: leave out tokens and word_ids")
        if not is_list(column.type):
            if len(column) > column.null_count:
                raise InputError(f"expected a column of integer lists, not {column.type}")
            column = pa.nulls(len(column), pa.list_(pa.int32()))
        return {"input_ids": _map_lists(column, lambda flat, splits: self._encode_rows(flat, splits).astype(np.int32))}

    def encode_flat(self, texts: Texts, wanted: Wanted) -> Encoded:
        raise ConfigError("the MT3 vocabulary encodes lists of integers, not text")

    def encode_with_offsets(self, text: Any, output_type: type = int) -> Any:
        raise NotImplementedError("integers have no offsets")


def _is_array(values: object) -> bool:
    return isinstance(values, np.ndarray | pa.Array | pa.ChunkedArray)


def _integers(values: Any) -> NDArray[Any]:
    """int32 and int64 stay as they are. Other integers widen, so that adding 3 or writing -1 cannot wrap."""
    array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size:
        raise InputError(f"expected integers, not {array.dtype}")
    return array if array.dtype in (np.int32, np.int64) else array.astype(np.int64)


def _map_arrow(values: Any, convert: Any) -> pa.Array:
    column = columns.as_array(values)
    if is_list(column.type):
        mapped = _map_lists(column, convert)
        return mapped.cast(column.type) if _leaf_type(column.type) in (pa.int32(), pa.int64()) else mapped
    return _map_items(column, np.array([0, len(column)]), convert)


def _leaf_type(kind: pa.DataType) -> pa.DataType:
    return _leaf_type(kind.value_type) if is_list(kind) else kind


def _map_lists(column: pa.Array, convert: Any) -> pa.Array:
    """Apply `convert(values, row_splits)` to the innermost lists."""
    splits, items = columns.unnest(column)
    if not is_list(items.type):
        return nest(splits, _map_items(items, splits, convert), present(column))
    try:
        return nest(splits, _map_lists(items, convert), present(column))
    except RowError as error:
        raise RowError(row_of(splits, error.row), error.reason) from None


def _map_items(items: pa.Array, splits: NDArray[np.int64], convert: Any) -> pa.Array:
    if items.null_count:
        raise RowError(row_of(splits, items.is_null().index(True).as_py()), "a value is null")
    if len(items) and not pa.types.is_integer(items.type):
        raise InputError(f"expected lists of integers, not of {items.type}")
    return to_arrow(convert(_integers(items.to_numpy() if len(items) else []), splits))


def velocity_to_bin(velocity: Any, num_velocity_bins: int = _MAX_MIDI) -> Any:
    """The bin of a MIDI velocity, or of each in a NumPy array. Only 0, which ends a note, is in bin 0."""
    return -(-_at_least_one(num_velocity_bins) * _widened(velocity) // _MAX_MIDI)


def bin_to_velocity(velocity_bin: Any, num_velocity_bins: int = _MAX_MIDI) -> Any:
    """The highest velocity in a bin."""
    return _MAX_MIDI * _widened(velocity_bin) // _at_least_one(num_velocity_bins)


def _widened(values: Any) -> Any:
    return int(values) if isinstance(values, Integral) else _integers(values)


def _at_least_one(num_velocity_bins: int) -> int:
    if num_velocity_bins < 1:
        raise ConfigError(f"num_velocity_bins must be at least 1, not {num_velocity_bins}")
    return num_velocity_bins


class Event(NamedTuple):
    type: str
    value: int


class EventRange(NamedTuple):
    type: str
    min_value: int
    max_value: int  # inclusive


class Codec:
    """Numbers events: first the shifts from 0 to `max_shift_steps`, then each range in turn."""

    def __init__(self, max_shift_steps: int, steps_per_second: float, event_ranges: Iterable[Sequence[Any]]) -> None:
        self.max_shift_steps, self.steps_per_second = max_shift_steps, steps_per_second
        self._ranges = [EventRange("shift", 0, max_shift_steps), *(EventRange(*given) for given in event_ranges)]
        self._block_of = {block.type: number for number, block in enumerate(self._ranges)}
        if len(self._block_of) != len(self._ranges) or any(low > high for _, low, high in self._ranges):
            raise ConfigError(f"each event range needs a type of its own and min <= max: {self._ranges}")
        self._starts = [0, *accumulate(high - low + 1 for _, low, high in self._ranges)]

    @property
    def num_classes(self) -> int:
        return self._starts[-1]

    def _block(self, event_type: str) -> int:
        if event_type not in self._block_of:
            raise InputError(f"unknown event type {event_type!r}; expected one of {', '.join(self._block_of)}")
        return self._block_of[event_type]

    def encode_event(self, event: Sequence[Any]) -> int:
        event_type, value = event
        block = self._block(event_type)
        _, low, high = self._ranges[block]
        if not low <= value <= high or value != int(value):
            raise InputError(f"the {event_type} {value} is out of range: expected a whole number from {low} to {high}")
        return int(self._starts[block] + value - low)

    def decode_event_index(self, index: int) -> Event:
        if not 0 <= index < self.num_classes:
            raise InputError(f"the event index {index} is out of range: expected 0 to {self.num_classes - 1}")
        block = bisect_right(self._starts, index) - 1
        return Event(self._ranges[block].type, self._ranges[block].min_value + index - self._starts[block])

    def event_type_range(self, event_type: str) -> tuple[int, int]:
        """The first and the last index of a type."""
        block = self._block(event_type)
        return self._starts[block], self._starts[block + 1] - 1

    def is_shift_event_index(self, index: int) -> bool:
        return 0 <= index <= self.max_shift_steps


def build_codec(steps_per_second: int = 100, max_shift_seconds: int = 10, num_velocity_bins: int = _MAX_MIDI) -> Codec:
    """MT3's standard codec."""
    highest = {"pitch": _MAX_MIDI, "velocity": num_velocity_bins, "tie": 0, "program": _MAX_MIDI, "drum": _MAX_MIDI}
    ranges = [EventRange(name, 0, high) for name, high in highest.items()]
    return Codec(round(steps_per_second * max_shift_seconds), steps_per_second, ranges)


def vocabulary_from_codec(codec: Codec) -> GenericTokenVocabulary:
    return GenericTokenVocabulary(codec.num_classes, extra_ids=100)
