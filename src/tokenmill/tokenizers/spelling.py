"""The token strings of the engine's ids. Most are in a table; an unknown piece keeps the text it was made from."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.engine.batch import Encoded, OffsetUnit, Texts, Wanted
from tokenmill.engine.strings import StringTable
from tokenmill.formats.lists import Indices, to_arrow
from tokenmill.tokenizers.columns import RowError, in_bytes

if TYPE_CHECKING:
    from tokenmill.tokenizers.base import Tokenizer


class _Needed(NamedTuple):
    """Tokens whose strings the library must supply, in order. Positions are in `Texts.data`."""

    rows: Indices
    lows: Indices  # the passage that the library is shown for each
    highs: Indices


def spell(tokenizer: "Tokenizer", texts: Texts, encoded: Encoded, unit: OffsetUnit) -> pa.Array:
    """`encoded` must have offsets in `unit` if the tokenizer spells any id by the text."""
    assert encoded.ids is not None
    pool, places = [tokenizer.token_table], encoded.ids - np.int32(tokenizer.min_id)
    at = np.flatnonzero(np.isin(encoded.ids, list(tokenizer.ids_spelled_by_text())))
    if not len(at):
        return pool[0].take(to_arrow(places))
    assert encoded.starts is not None and encoded.ends is not None
    rows = np.searchsorted(encoded.row_splits, at, "right") - 1
    spans = np.stack([encoded.starts[at], encoded.ends[at]])
    if unit == "char":
        spans = in_bytes(spans, texts, np.searchsorted(at, encoded.row_splits))
    starts, ends = spans + texts.bounds[rows]

    # Words repeat and are short, so ask about the word around each token. The answer counts if it has the same span.
    strings, numbers, found_spans = _ask(tokenizer, texts, _words_around(texts, rows, starts, ends))
    places[at] = len(pool[0]) + numbers
    pool.append(strings)
    # An added token can take in white space beyond its span, which a word does not show.
    unknown = tokenizer.token_id(tokenizer.roles.get("unk_token", ""))
    unsure = (found_spans != (starts, ends)).any(axis=0) | (encoded.ids[at] != unknown)
    if (again := np.isin(rows, rows[unsure])).any():
        rows = rows[again]
        strings, numbers, _ = _ask(tokenizer, texts, _Needed(rows, texts.bounds[rows], texts.bounds[rows + 1]))
        places[at[again]] = sum(map(len, pool)) + numbers
        pool.append(strings)
    return pa.concat_arrays(pool).take(to_arrow(places))


def _words_around(texts: Texts, rows: Indices, starts: Indices, ends: Indices) -> _Needed:
    first, last = texts.bounds[0], texts.bounds[-1]
    spaces = np.concatenate([[first - 1], first + np.flatnonzero(texts.data[first:last] == ord(" ")), [last]])
    lows = np.maximum(spaces[np.searchsorted(spaces, starts) - 1] + 1, texts.bounds[rows])
    return _Needed(rows, lows, np.minimum(spaces[np.searchsorted(spaces, ends)], texts.bounds[rows + 1]))


def _ask(tokenizer: "Tokenizer", texts: Texts, needed: _Needed) -> tuple[pa.Array, Indices, Indices]:
    """Some strings, which of them is each needed token's, and the span it had: (-1, -1) if the library found none."""
    opens = np.diff(needed.lows, prepend=-1) != 0
    firsts, passages = np.flatnonzero(opens), np.cumsum(opens) - 1
    lows, highs = needed.lows[firsts], np.maximum.reduceat(needed.highs, firsts)
    for too_long in np.flatnonzero(highs - lows > tokenizer.max_library_bytes):
        raise RowError(
            int(needed.rows[firsts[too_long]]),
            f"the strings of its unknown or added tokens need the library, which has a limit of "
            f"{tokenizer.max_library_bytes:,} bytes: split the text, or raise the tokenizer option max_text_bytes",
        )
    distinct = StringTable()
    asked = distinct.intern(texts.data, lows, highs)[passages]
    found = tokenizer.encode_with_library(distinct.strings(), Wanted("byte", tokens=True))
    assert found.ids is not None and found.tokens is not None and found.starts is not None and found.ends is not None
    spelled = np.flatnonzero(np.isin(found.ids, list(tokenizer.ids_spelled_by_text())))
    splits = np.searchsorted(spelled, found.row_splits)
    numbers = splits[asked] + np.arange(len(asked)) - firsts[passages]
    exists = numbers < splits[asked + 1]
    spans = np.full((2, len(asked)), -1)
    spans[:, exists] = np.stack([found.starts, found.ends])[:, spelled[numbers[exists]]] + needed.lows[exists]
    return found.tokens.take(to_arrow(spelled)), numbers, spans
