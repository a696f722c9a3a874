"""Between Arrow columns, the flat arrays that tokenizers work on, and Python lists."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays import lists
from tokenmill.arrays.batch import Encoded, Texts, Wanted
from tokenmill.errors import InputError, RowError

Span = tuple[int, int]
_STRINGS = (pa.string(), pa.large_string())
_BINARIES = (pa.binary(), pa.large_binary())


class Pieces(NamedTuple):
    """The tokens of one text. Offsets count characters."""

    tokens: Sequence[str] | None = None
    ids: Sequence[int] | None = None
    offsets: Sequence[Span] | None = None
    word_ids: Sequence[int] | None = None


def as_array(column: Any) -> pa.Array:
    """One plain array from a chunked, dictionary-encoded or view array, or from a Python list."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        if isinstance(column, str | bytes):
            raise InputError("expected an Arrow array or a list of texts, not a single text")
        try:
            column = pa.array(column)
        except (pa.ArrowException, UnicodeError, OverflowError) as error:
            raise InputError(f"these values do not make a column: {error}") from None
    if pa.types.is_dictionary(column.type):
        chunks = getattr(column, "chunks", [column]) or [pa.nulls(0, column.type)]
        column = pa.chunked_array(map(lists.plain_layout, chunks))
    several = isinstance(column, pa.ChunkedArray) and column.num_chunks != 1
    # Chunks may add up to more than 32-bit offsets can reach.
    if column.type in (pa.string_view(), pa.null()) or (several and column.type == pa.string()):
        column = column.cast(pa.large_string())
    elif column.type == pa.binary_view() or (several and column.type == pa.binary()):
        column = column.cast(pa.large_binary())
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks() if several else column.chunk(0)
    if isinstance(column.type, pa.ListViewType | pa.LargeListViewType):
        splits = lists.splits_of(lists.numbers(column.value_lengths().fill_null(0)))
        return lists.nest(splits, column.flatten(), lists.present(column))
    return column


def unnest(column: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """The row splits of a list column, and its items as one plain array."""
    splits, items = lists.list_items(column)
    return splits, as_array(items)


def as_texts(column: pa.Array, *, binary: bool = False) -> Texts:
    """A flat column as `Texts`, in which a null is an empty text."""
    if column.type not in _STRINGS and not (binary and column.type in _BINARIES):
        raise InputError(f"expected a column of {'strings or bytes' if binary else 'strings'}, not {column.type}")
    return Texts.from_arrow(column.fill_null("") if column.null_count else column)


def map_leaves(column: pa.Array, encode: Callable[[pa.Array], dict[str, pa.Array]]) -> dict[str, pa.Array]:
    """Apply `encode` to the innermost values of a column of any nesting, and nest its results in the same way."""
    if not lists.is_list(column.type):
        return encode(column)
    splits, items = unnest(column)
    try:
        inner = map_leaves(items, encode)
    except RowError as error:
        raise RowError(lists.row_of(splits, error.row), error.reason) from None
    return nest(inner, splits, column)


def nest(values: dict[str, pa.Array], splits: NDArray[np.int64], source: pa.Array) -> dict[str, pa.Array]:
    """Cut each flat array into lists, which are null where `source` is."""
    valid = lists.present(source)
    return {name: lists.nest(splits, items, valid) for name, items in values.items()}


def int32_array(values: NDArray[np.int32]) -> pa.Array:
    return lists.to_arrow(np.ascontiguousarray(values, np.int32))


def string_array(strings: Sequence[str]) -> pa.Array:
    """As `pa.array` would, without the pandas import that it costs."""
    joined = "".join(strings)
    data = np.frombuffer(joined.encode(), np.uint8)
    bounds = lists.splits_of(np.fromiter(map(len, strings), np.int64, len(strings)))
    return Texts(data, _byte_positions(_continuations(data), bounds)).to_strings()


def flat_columns(encoded: Encoded) -> dict[str, pa.Array]:
    """The columns that are present, by their public names."""
    columns = {
        "input_ids": encoded.ids,
        "token_starts": encoded.starts,
        "token_ends": encoded.ends,
        "tokens": encoded.tokens,
        "word_ids": encoded.word_ids,
    }
    return {
        name: int32_array(values) if isinstance(values, np.ndarray) else values
        for name, values in columns.items()
        if values is not None
    }


def gather(
    texts: Texts, split: Callable[[Any, Wanted], Pieces], wanted: Wanted, *, with_ids: bool, as_bytes: bool
) -> Encoded:
    """Run `split` on each text, and join the results into flat arrays. Given bytes, it must mind the offset unit."""
    ids: list[int] = []
    tokens: list[str] = []
    word_ids: list[int] = []
    offsets: list[int] = []
    splits = [0]
    data = texts.data.data
    for row, (start, end) in enumerate(pairwise(texts.bounds.tolist())):
        try:
            pieces = split(bytes(data[start:end]) if as_bytes else str(data[start:end], "utf-8"), wanted)
        except (InputError, UnicodeDecodeError) as error:
            raise RowError(row, str(error)) from None
        ids += pieces.ids or ()
        if wanted.tokens:
            tokens += pieces.tokens or ()
        if wanted.word_ids:
            word_ids += pieces.word_ids or ()
        if wanted.offsets != "none":
            offsets += chain.from_iterable(pieces.offsets or ())
        splits.append(len(ids) if with_ids else len(tokens))
    row_splits = np.array(splits, np.int64)
    starts = ends = None
    if wanted.offsets != "none":
        spans = _int32(offsets).reshape(-1, 2).T
        starts, ends = np.ascontiguousarray(
            in_bytes(spans, texts, row_splits) if wanted.offsets == "byte" and not as_bytes else spans
        )
    return Encoded(
        row_splits,
        _int32(ids) if with_ids else None,
        string_array(tokens) if wanted.tokens else None,
        starts,
        ends,
        _int32(word_ids) if wanted.word_ids else None,
    )


def rows_of(values: list[Any], splits: NDArray[np.int64]) -> list[list[Any]]:
    return [values[start:end] for start, end in pairwise(splits.tolist())]


def number_words(starts_word: Iterable[bool]) -> list[int]:
    """Word ids from whether each token starts a word. The first always does."""
    word, numbers = -1, []
    for starts in starts_word:
        word += starts or word < 0
        numbers.append(word)
    return numbers


def _int32(values: list[int]) -> NDArray[np.int32]:
    return np.fromiter(values, np.int32, len(values))


def _continuations(utf8: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Where the bytes are that start no character."""
    return np.flatnonzero(utf8.view(np.int8) < -64)


def _byte_positions(continuations: NDArray[np.int64], characters: NDArray[np.int64]) -> NDArray[np.int64]:
    return characters + np.searchsorted(continuations - np.arange(len(continuations)), characters, "right")


def in_bytes(spans: NDArray[np.integer[Any]], texts: Texts, row_splits: NDArray[np.int64]) -> NDArray[np.int32]:
    """Starts and ends that count characters of their rows, as ones that count bytes."""
    origins, counts = texts.bounds[:-1] - texts.bounds[0], np.diff(row_splits)
    continuations = _continuations(texts.data[texts.bounds[0] : texts.bounds[-1]])
    characters = np.repeat(origins - np.searchsorted(continuations, origins), counts) + spans
    return np.asarray(_byte_positions(continuations, characters) - np.repeat(origins, counts), np.int32)
