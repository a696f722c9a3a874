"""From what a model predicts for tokens back to spans of the original text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import Indices, item_rows, list_items, list_lengths, nest, numbers, splits_of
from tokenmill.errors import ConfigError, InputError
from tokenmill.rows.layout import IGNORED
from tokenmill.rows.spans import tag_names
from tokenmill.tokenizers.columns import as_array, rows_of


def spans_from_tags(
    rows: pa.Table | pa.RecordBatch,
    tags: Any,
    labels: Sequence[str],
    *,
    scheme: str = "bio",
    texts: Any = None,
    side: int = 1,
) -> pa.Array:
    """Turn a tag id for each token into each row's list of `{start, end, label}`.

    An inner tag with no opening tag before it opens a span.

    Args:
        rows: Rows with `token_starts` and `token_ends`.
        tags: A list of tag ids for each row, or a matrix padded on the right.
        labels: The kinds of span, as given to the option `labels`.
        scheme: The option `label_scheme`.
        texts: Each row's text. With it, spans lose the white space that tokens such as GPT-2's take in.
        side: In a pair, the text that spans point into: 0 or 1.

    >>> rows = pa.table({"token_starts": [[0, 4]], "token_ends": [[3, 7]]})
    >>> spans_from_tags(rows, [[0, 1]], ["PER"]).to_pylist()
    [[{'start': 4, 'end': 7, 'label': 'PER'}]]
    """
    splits, starts, ends, in_text = _offsets(rows, side)
    tags = _flat_tags(tags, splits)
    places = np.flatnonzero(in_text & (tags != IGNORED))
    tags, row = tags[places], np.searchsorted(splits, places, side="right") - 1
    names = tag_names(labels, scheme)
    if len(wrong := tags[(tags < 0) | (tags >= len(names))]):
        raise InputError(f"tag id {wrong[0]} is not one of the {len(names)} tags {names}")
    label = (tags - 1) // 2 if scheme == "bio" else tags - 1  # -1 outside a span
    opens = (np.diff(label, prepend=-1) != 0) | (np.diff(row, prepend=-1) != 0) | ((scheme == "bio") & (tags % 2 == 1))
    first = np.flatnonzero(opens)
    last = np.append(first[1:], len(tags))[: len(first)] - 1
    first, last = first[label[first] >= 0], last[label[first] >= 0]
    bounds = _trimmed(starts[places[first]], ends[places[last]], row[first], texts)
    spans = pa.StructArray.from_arrays(
        [*bounds, pa.array(labels, pa.string()).take(label[first])], ["start", "end", "label"]
    )
    return nest(splits_of(np.bincount(row[first], minlength=rows.num_rows)), spans)


def spans_from_positions(
    rows: pa.Table | pa.RecordBatch, start_positions: Any, end_positions: Any, *, texts: Any = None, side: int = 1
) -> pa.Array:
    """Turn the positions of an answer's first and last token into each row's `{start, end}` in characters.

    It is null where they point at a marker, at padding, into the question or backwards.

    Args:
        rows: Rows with `token_starts` and `token_ends`.
        start_positions: The place of the first token in each row.
        end_positions: The place of the last token in each row.
        texts: Each row's text. With it, answers lose the white space that tokens such as GPT-2's take in.
        side: In a pair, the text that holds the answer: 0 or 1.

    >>> rows = pa.table({"token_starts": [[0, 4]], "token_ends": [[3, 7]]})
    >>> spans_from_positions(rows, [1], [1]).to_pylist()
    [{'start': 4, 'end': 7}]
    """
    splits, starts, ends, in_text = _offsets(rows, side)
    first, last = (np.asarray(positions, np.int64) for positions in (start_positions, end_positions))
    if first.shape != (rows.num_rows,) or last.shape != first.shape:
        raise InputError(f"expected {rows.num_rows} start and end positions, not {first.shape} and {last.shape}")
    row = np.flatnonzero((first >= 0) & (first <= last) & (last < np.diff(splits)))
    row = row[in_text[splits[row] + first[row]] & in_text[splits[row] + last[row]]]
    bounds = np.zeros((2, rows.num_rows), np.int32)
    bounds[:, row] = _trimmed(starts[splits[row] + first[row]], ends[splits[row] + last[row]], row, texts)
    missing = pa.array(~np.isin(np.arange(rows.num_rows), row))
    return pa.StructArray.from_arrays(list(bounds), ["start", "end"], mask=missing)


def tags_by_word(rows: pa.Table | pa.RecordBatch, tags: Any, *, words: Any = None) -> list[list[int | None]]:
    """Map a tag id for each token back to one for each word: that of the word's first token.

    Args:
        rows: Rows with `word_ids`, as `words_column` gives them.
        tags: A list of tag ids for each row, or a matrix padded on the right.
        words: Each row's list of words. With it, there is an item for every word, even for those that were cut off.

    Returns:
        A list for each row. A word that has no token in the row gets None.

    >>> rows = pa.table({"word_ids": [[-1, 0, 0, 1, -1]]})
    >>> tags_by_word(rows, [[0, 1, 2, 0, 0]], words=[["Ada", "runs", "far"]])
    [[1, 0, None]]
    """
    if "word_ids" not in rows.schema.names:
        raise ConfigError(f"the rows need word_ids, but have only {rows.schema.names}")
    splits, items = list_items(as_array(rows["word_ids"]))
    word_ids, row = numbers(items), item_rows(splits)
    firsts = (word_ids >= 0) & ((np.diff(word_ids, prepend=-1) != 0) | (np.diff(row, prepend=-1) != 0))
    counts = np.zeros(rows.num_rows, np.int64)
    np.maximum.at(counts, row[firsts], word_ids[firsts] + 1)
    if words is not None:
        given = list_lengths(as_array(words))
        if len(given) != len(counts) or (given < counts).any():
            raise InputError("expected the words that each row was made from")
        counts = given
    bounds = splits_of(counts)
    found = np.full(bounds[-1], None, object)
    found[bounds[row[firsts]] + word_ids[firsts]] = _flat_tags(tags, splits)[firsts].tolist()
    return rows_of(found.tolist(), bounds)


def _offsets(
    rows: pa.Table | pa.RecordBatch, side: int
) -> tuple[Indices, NDArray[np.int32], NDArray[np.int32], NDArray[np.bool_]]:
    """Row splits, token spans, and which tokens stand for characters of the text that spans point into."""
    if not {"token_starts", "token_ends"} <= set(rows.schema.names):
        raise ConfigError(f"the rows need token_starts and token_ends, but have only {rows.schema.names}")
    splits, _ = list_items(as_array(rows["token_starts"]))
    starts, ends = (numbers(list_items(as_array(rows[name]))[1]) for name in ("token_starts", "token_ends"))
    in_text = ends > starts
    if "sequence_ids" in rows.schema.names:
        in_text &= numbers(list_items(as_array(rows["sequence_ids"]))[1]) == side
    return splits, starts, ends, in_text


def _flat_tags(tags: Any, splits: Indices) -> Indices:
    lengths = np.diff(splits)
    if getattr(tags, "ndim", 0) == 2:
        matrix = np.asarray(tags, np.int64)
        if len(matrix) == len(lengths) and matrix.shape[1] >= lengths.max(initial=0):
            padded: Indices = matrix[np.arange(matrix.shape[1]) < lengths[:, None]]
            return padded
    else:
        tag_splits, items = list_items(as_array(tags).cast(pa.list_(pa.int64())))
        if np.array_equal(tag_splits, splits):
            return numbers(items)
    raise InputError("expected one tag for each token of each row")


def _trimmed(starts: NDArray[np.int32], ends: NDArray[np.int32], rows: Indices, texts: Any) -> list[NDArray[np.int32]]:
    if texts is not None:
        strings = as_array(texts).to_pylist()
        for span, row in enumerate(rows.tolist()):
            covered = strings[row][starts[span] : ends[span]]
            if covered.strip():
                starts[span] += len(covered) - len(covered.lstrip())
                ends[span] -= len(covered) - len(covered.rstrip())
    return [starts, ends]
