"""The token strings of the engine's ids. Most are in a table; an unknown piece keeps the text it was made from."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Encoded, Int64s, OffsetUnit, Texts, Wanted
from tokenmill.engine.strings import StringTable
from tokenmill.engine.words import gather, join, take
from tokenmill.errors import RowError
from tokenmill.tokenizers.columns import in_bytes

if TYPE_CHECKING:
    from tokenmill.tokenizers.base import FastPath, Tokenizer


@runtime_checkable
class KnowsVerbatim(Protocol):
    def is_verbatim(self, data: NDArray[np.uint8], starts: Int64s, ends: Int64s, limits: Int64s) -> NDArray[np.bool_]:
        """Whether an unknown token with each of these spans is sure to be just that text, which ends at the limit."""


class _Places(NamedTuple):
    """Tokens, or the passages around them, in order. Positions are in `Texts.data`."""

    rows: Int64s
    starts: Int64s
    ends: Int64s

    def only(self, chosen: NDArray[np.bool_]) -> "_Places":
        return _Places(*(column[chosen] for column in self))


def spell(tokenizer: "Tokenizer", engine: "FastPath", texts: Texts, encoded: Encoded, unit: OffsetUnit) -> pa.Array:
    """`encoded` must have offsets in `unit` if the tokenizer spells any id by the text."""
    assert encoded.ids is not None
    pool, numbers = [Texts.from_arrow(tokenizer.token_table)], encoded.ids - np.int32(tokenizer.min_id)
    at = _spelled_by_text(tokenizer, encoded)
    if not len(at):
        return take(pool[0], numbers).to_strings()

    def use(tokens: Int64s, strings: Texts, which: Int64s) -> None:
        numbers[tokens] = sum(part.rows for part in pool) + which
        pool.append(strings)

    assert encoded.starts is not None and encoded.ends is not None
    firsts = np.searchsorted(at, encoded.row_splits)
    rows, spans = np.repeat(np.arange(texts.rows), np.diff(firsts)), np.stack([encoded.starts[at], encoded.ends[at]])
    places = _Places(rows, *(in_bytes(spans, texts, firsts) if unit == "char" else spans) + texts.bounds[rows])
    # An added token can take in white space beyond its span, which only its whole text shows.
    is_added = encoded.ids[at] != tokenizer.token_id(tokenizer.roles.get("unk_token", ""))

    verbatim = np.zeros(len(at), np.bool_)
    if isinstance(engine, KnowsVerbatim):
        verbatim = engine.is_verbatim(texts.data, places.starts, places.ends, texts.bounds[rows + 1]) & ~is_added
        use(at[verbatim], gather(texts.data, *places.only(verbatim)[1:]), np.arange(verbatim.sum()))
    if not verbatim.all():
        # Words repeat and are short, so ask about the word around each. The answer counts if it has the same span.
        words = _words_around(texts, places)
        asked = np.isin(words.starts, words.starts[~verbatim])
        strings, which, found_spans = _ask(tokenizer, texts, words.only(asked))
        use(at[asked], strings, which)
        unsure = (found_spans != places.only(asked)[1:]).any(axis=0) | is_added[asked]
        if (again := np.isin(rows, rows[asked][unsure])).any():
            whole = _Places(rows[again], texts.bounds[rows[again]], texts.bounds[rows[again] + 1])
            use(at[again], *_ask(tokenizer, texts, whole)[:2])
    return take(join(pool), numbers).to_strings()


def _spelled_by_text(tokenizer: "Tokenizer", encoded: Encoded) -> Int64s:
    assert encoded.ids is not None
    return np.flatnonzero(np.isin(encoded.ids, list(tokenizer.ids_spelled_by_text()), kind="sort"))


def _words_around(texts: Texts, tokens: _Places) -> _Places:
    """Each with the space before it, without which a mark at its start can normalise differently."""
    first, last = texts.bounds[0], texts.bounds[-1]
    spaces = np.concatenate([[first - 1], first + np.flatnonzero(texts.data[first:last] == ord(" ")), [last]])
    starts = np.maximum(spaces[np.searchsorted(spaces, tokens.starts) - 1], texts.bounds[tokens.rows])
    ends = np.minimum(spaces[np.searchsorted(spaces, tokens.ends)], texts.bounds[tokens.rows + 1])
    return _Places(tokens.rows, starts, ends)


def _ask(tokenizer: "Tokenizer", texts: Texts, around: _Places) -> tuple[Texts, Int64s, Int64s]:
    """Some strings, which of them is each token's, and the span it had: (-1, -1) if the library found none."""
    opens = np.diff(around.starts, prepend=-1) != 0
    firsts, passages = np.flatnonzero(opens), np.cumsum(opens) - 1
    distinct = StringTable()
    asked = distinct.intern(texts.data, around.starts[firsts], np.maximum.reduceat(around.ends, firsts))[passages]
    try:
        found = tokenizer.encode_with_library(distinct.strings(), Wanted("byte", tokens=True))
    except RowError as error:
        row = int(around.rows[np.argmax(asked == error.row)])
        raise RowError(row, f"the strings of its unknown or added tokens need the library: {error.reason}") from None
    assert found.tokens is not None and found.starts is not None and found.ends is not None
    spelled = _spelled_by_text(tokenizer, found)
    splits = np.searchsorted(spelled, found.row_splits)
    which = splits[asked] + np.arange(len(asked)) - firsts[passages]
    exists = which < splits[asked + 1]
    spans = np.full((2, len(asked)), -1)
    spans[:, exists] = np.stack([found.starts, found.ends])[:, spelled[which[exists]]] + around.starts[exists]
    return take(Texts.from_arrow(found.tokens), spelled), which, spans
