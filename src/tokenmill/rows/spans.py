"""Character spans (entities, answers) as the tokens under them."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts
from tokenmill.arrays.lists import (
    Indices,
    is_list,
    item_rows,
    list_items,
    nest,
    null_rows,
    numbers,
    present,
    splits_of,
    to_arrow,
)
from tokenmill.errors import ConfigError
from tokenmill.rows.bad_rows import BadRows, refuse
from tokenmill.rows.layout import IGNORED

_SPAN_FIELDS = ("start", "end", "label")
_Number = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
_Triples = list[tuple[_Number, _Number, _Number | str]]


class Tokens(NamedTuple):
    """Text `i` has tokens `splits[i]:splits[i + 1]`, with these character spans."""

    splits: Indices
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]


def tag_names(labels: Sequence[str], scheme: str = "bio") -> list[str]:
    """The name of each tag id that `span_column` gives.

    Args:
        labels: The kinds of span, as given to the option `labels`.
        scheme: `bio` has a tag for a span's first token and one for the rest; `io` has one for both.

    >>> tag_names(["PER"]), tag_names(["PER"], "io")
    (['O', 'B-PER', 'I-PER'], ['O', 'PER'])
    """
    if scheme not in ("bio", "io"):
        raise ConfigError(f"the scheme must be bio or io, not {scheme!r}")
    return ["O", *(prefix + label for label in labels for prefix in (("B-", "I-") if scheme == "bio" else ("",)))]


def tag_tokens(
    tokens: Tokens, texts: pa.Array, column: pa.Array, labels: Sequence[str], scheme: str, stored: list[str] | None
) -> tuple[NDArray[np.int32], int]:
    """Each token's tag id, and how many spans have no token of their own. Tokens with empty spans are `IGNORED`.

    `stored` names the numbers in the column, if it is a `ClassLabel`.
    """
    tags = (tokens.ends == tokens.starts) * np.int32(IGNORED)
    rows, fields = _fields(_from_triples(column), "span_column", (*_SPAN_FIELDS, "text"), _SPAN_FIELDS)
    if not len(rows):
        return tags, 0
    starts, ends = _checked_bounds(fields["start"], fields["end"], rows, texts)
    label_ids = _label_ids(fields["label"], labels, stored, rows)
    if "text" in fields:
        _check_quotes(fields["text"], starts, ends, rows, texts)
    same_row = rows[1:] == rows[:-1]
    if (same_row & (starts[1:] < starts[:-1])).any():
        order = np.lexsort((starts, rows))
        starts, ends, label_ids = starts[order], ends[order], label_ids[order]
    refuse(
        same_row & (starts[1:] < ends[:-1]),
        lambda i: f"spans ({starts[i]}, {ends[i]}) and ({starts[i + 1]}, {ends[i + 1]}) overlap; a token has one tag",
        rows,
    )
    from tokenmill.rows.kernels import write_tags

    firsts, stops = _cover(tokens, rows, starts, ends)
    opening, inner = (2 * label_ids + 1, 2 * label_ids + 2) if scheme == "bio" else (label_ids + 1, label_ids + 1)
    write_tags(firsts, stops, opening, inner, tags)
    return tags, int(np.count_nonzero(firsts == stops))


def locate_answers(tokens: Tokens, texts: pa.Array, column: pa.Array) -> tuple[Indices, Indices, int]:
    """The range of tokens under each text's first answer (empty if it has none), and how many texts have one."""
    rows, fields = _fields(
        column, "answer_column", ("start", "end", "text"), ("start", "end"), ("answer_start", "text")
    )
    firsts, stops = np.zeros((2, len(texts)), np.int64)
    if not len(rows):
        return firsts, stops, 0
    leading = np.flatnonzero(np.diff(rows, prepend=-1))
    rows, fields = rows[leading], {name: values.take(to_arrow(leading)) for name, values in fields.items()}
    if "answer_start" in fields:
        starts, ends = _quoted_bounds(fields["answer_start"], fields["text"], rows, texts)
    else:
        starts, ends = _checked_bounds(fields["start"], fields["end"], rows, texts)
        if "text" in fields:
            _check_quotes(fields["text"], starts, ends, rows, texts)
    firsts[rows], stops[rows] = _cover(tokens, rows, starts, ends)
    return firsts, stops, len(rows)


def _cover(tokens: Tokens, rows: Indices, starts: Indices, ends: Indices) -> tuple[Indices, Indices]:
    from tokenmill.rows.kernels import cover_spans

    span_splits = splits_of(np.bincount(rows, minlength=len(tokens.splits) - 1))
    return cover_spans(tokens.splits, tokens.starts, tokens.ends, span_splits, starts, ends)


def _fields(column: pa.Array, option: str, *shapes: tuple[str, ...]) -> tuple[Indices, dict[str, pa.Array]]:
    """Each span's row and fields, from one struct, a list of structs or a struct of lists. A null is no span."""
    rows = np.arange(len(column))
    items = column
    if is_list(column.type):
        rows, items = _spread(column)
    if pa.types.is_null(items.type):
        return rows[:0], {}
    found = items.type.names if pa.types.is_struct(items.type) else []
    names = next((shape for shape in shapes if set(shape) <= set(found)), None)
    if names is None:
        wanted = " or ".join(", ".join(shape) for shape in shapes if shape[-1] != "text" or len(shape) == 2)
        raise ConfigError(f"{option} must hold objects with the fields {wanted}, but its type is {column.type}")
    if (valid := present(items)) is not None:
        rows, items = rows[valid], items.drop_null()
    fields = {name: items.field(name) for name in names}
    if not all(is_list(values.type) for values in fields.values()):
        return rows, fields
    sizes = np.array([np.diff(list_items(values)[0]) for values in fields.values()])
    refuse((sizes != sizes[0]).any(axis=0), lambda _: f"the lists {', '.join(names)} differ in length", rows)
    return np.repeat(rows, sizes[0]), {name: list_items(values)[1] for name, values in fields.items()}


def _from_triples(column: pa.Array) -> pa.Array:
    """Lists such as `[[0, 3, "PER"]]` as lists of structs. Any other column stays as it is.

    No Arrow type holds such a mix, so it comes as JSON text, as strings throughout, or with each item in JSON.
    """
    nested = is_list(column.type) and is_list(column.type.value_type)
    if not nested and column.type not in (pa.string(), pa.large_string()):
        return column
    items_in_json = nested and isinstance(column.type.value_type.value_type, pa.JsonType)
    records, reasons = [], {}
    for row, value in enumerate(column.to_pylist()):
        try:
            if value and items_in_json:
                value = [[msgspec.json.decode(item or "null") for item in span or ()] for span in value]
            elif value and not nested:
                value = msgspec.json.decode(value)
            records.append(msgspec.convert(value or [], _Triples, strict=False))
        except msgspec.DecodeError as error:
            reasons[row] = f"span_column must hold lists of [start, end, label]: {error}"
    if reasons:
        raise BadRows(reasons)
    starts, ends, labels = ([span[place] for spans in records for span in spans] for place in range(3))
    fields = [starts, ends, list(map(str, labels)) if str in map(type, labels) else labels]
    spans = pa.StructArray.from_arrays(list(map(pa.array, fields)), _SPAN_FIELDS)
    return nest(splits_of(np.array(list(map(len, records)), np.int64)), spans)


def _spread(lists: pa.Array) -> tuple[Indices, pa.Array]:
    splits, items = list_items(lists)
    return item_rows(splits), items


def _positions(values: pa.Array, rows: Indices) -> Indices:
    if (valid := present(values)) is not None:
        refuse(~valid, lambda _: "a span lacks its start or end", rows)
    if pa.types.is_floating(values.type):  # as pandas saves whole numbers beside nulls
        floats = values.to_numpy()
        refuse(~(np.abs(floats) < 2**31) | (floats != np.floor(floats)), lambda i: f"{floats[i]} is no position", rows)
        return np.array(floats, np.int64)
    if not pa.types.is_integer(values.type):
        raise ConfigError(f"a span's start and end must be whole numbers, not {values.type}")
    return numbers(values).astype(np.int64)


def _checked_bounds(first: pa.Array, stop: pa.Array, rows: Indices, texts: pa.Array) -> tuple[Indices, Indices]:
    starts, ends = _positions(first, rows), _positions(stop, rows)
    sizes = numbers(pc.utf8_length(texts))[rows]
    refuse(
        (starts < 0) | (ends <= starts) | (ends > sizes),
        lambda i: f"span ({starts[i]}, {ends[i]}) is empty or lies outside its text of {sizes[i]} characters",
        rows,
    )
    return starts, ends


def _quoted_bounds(first: pa.Array, quotes: pa.Array, rows: Indices, texts: pa.Array) -> tuple[Indices, Indices]:
    """SQuAD gives an answer's start and its text. One that is not at its place would teach the wrong tokens."""
    starts = _positions(first, rows)
    quotes = quotes.cast(pa.large_string())
    if quotes.null_count:
        quotes = quotes.fill_null("")
    ends = starts + numbers(pc.utf8_length(quotes))
    refuse(
        ~_found_at(quotes, starts, rows, texts) | (starts < 0) | (ends <= starts),
        lambda i: f"the answer's text is empty or is not found at its answer_start, character {starts[i]}",
        rows,
    )
    return starts, ends


def _check_quotes(quotes: pa.Array, starts: Indices, ends: Indices, rows: Indices, texts: pa.Array) -> None:
    """A span's own `text` shows up offsets that count bytes, or that were taken before the text was edited."""
    if quotes.type not in (pa.string(), pa.large_string()):
        return
    given = np.flatnonzero(~null_rows(quotes))
    given = given[np.lexsort((starts[given], rows[given]))]
    quotes, starts, ends, rows = quotes.take(to_arrow(given)), starts[given], ends[given], rows[given]

    def reason(i: int) -> str:
        covered = texts[rows[i]].as_py()[starts[i] : ends[i]]
        return f"span ({starts[i]}, {ends[i]}) covers {covered!r:.60}, but its text is {quotes[i].as_py()!r:.60}"

    wrong = (numbers(pc.utf8_length(quotes)) != ends - starts) | ~_found_at(quotes, starts, rows, texts)
    refuse(wrong, reason, rows)


def _found_at(quotes: pa.Array, starts: Indices, rows: Indices, texts: pa.Array) -> NDArray[np.bool_]:
    from tokenmill.rows.kernels import spelled_at

    text, quoted = Texts.from_arrow(texts), Texts.from_arrow(quotes)
    return spelled_at(text.data, text.bounds[rows], text.bounds[rows + 1], starts, quoted.data, quoted.bounds)


def _label_ids(values: pa.Array, labels: Sequence[str], stored: list[str] | None, rows: Indices) -> Indices:
    """A span gives its label by name, by its number in a `ClassLabel`, or else by its place in `labels`."""
    if stored and pa.types.is_integer(values.type):
        values = pa.array(stored).take(to_arrow(_label_ids(values, stored, None, rows)))
    known = pa.array(range(len(labels))) if pa.types.is_integer(values.type) else pa.array(labels)
    ids = pc.index_in(values.cast(known.type), known)
    if (valid := present(ids)) is not None:
        refuse(~valid, lambda i: f"the span label {values[i].as_py()!r} is not among the labels {list(labels)}", rows)
    return numbers(ids).astype(np.int64)
