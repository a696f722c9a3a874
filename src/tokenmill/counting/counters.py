"""What turns a batch of texts into counts."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa

from tokenmill.arrays.batch import Int64s, Texts, Wanted, Words
from tokenmill.arrays.lists import is_list, null_rows, row_of
from tokenmill.counting.count_file import Origin
from tokenmill.errors import ConfigError, RowError
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.columns import as_array, as_texts, unnest
from tokenmill.tokenizers.state import Portable, derived
from tokenmill.tokenizers.whitespace import WhitespaceTokenizer
from tokenmill.tokenizers.word_level import WordTokenizer
from tokenmill.vocab.terms import PLAIN, Terms

if TYPE_CHECKING:
    from tokenmill.counting.tally import Tally


class Counter(Protocol):
    @property
    def origin(self) -> Origin: ...

    @property
    def binary(self) -> bool:
        """Whether a text may be bytes that are not UTF-8."""

    def add(self, tally: "Tally", texts: Texts, documents: Int64s) -> int:
        """Count the tokens and return their number, or count none and raise `RowError` for a text.

        Document `i` is the texts `documents[i]:documents[i + 1]`.
        """


def count_column(counter: Counter, tally: "Tally", column: pa.Array, refuse: Callable[[int, str], None]) -> int:
    """Count a column of texts, or of lists of them. A row that cannot be counted goes to `refuse`, with the reason."""
    column = as_array(column)
    tokens, waiting = 0, [(0, len(column))]
    while waiting:
        start, stop = waiting.pop()
        rows = column[start:stop]
        documents, leaves = np.arange(len(rows) + 1), rows
        while is_list(leaves.type):
            bounds, leaves = unnest(leaves)
            documents = bounds[documents]
        if rows.null_count:
            bad, reason = int(null_rows(rows).argmax()), "the text is null"
        else:
            try:
                tokens += counter.add(tally, as_texts(leaves, binary=counter.binary), documents)
                continue
            except RowError as error:
                bad, reason = row_of(documents, error.row), error.reason
        refuse(start + bad, reason)
        waiting += [(start + bad + 1, stop), (start, start + bad)]
    return tokens


def text_bytes(column: pa.Array) -> int:
    """The size of a column of texts, or of lists of them."""
    column = as_array(column)
    while is_list(column.type):
        column = unnest(column)[1]
    bounds = as_texts(column, binary=True).bounds
    return int(bounds[-1] - bounds[0])


class TokenCounter(Portable):
    """Counts a tokenizer's tokens, or the `terms` that they make, without its markers."""

    def __init__(self, tokenizer: Tokenizer, terms: Terms = PLAIN) -> None:
        if tokenizer.takes == "integers":
            raise ConfigError(f"{tokenizer.name} turns integers into ids, so it has no tokens to count")
        self.tokenizer, self.terms = tokenizer, terms

    @property
    def origin(self) -> Origin:
        name = self.tokenizer.name or type(self.tokenizer).__name__
        return Origin(name, self.tokenizer.fingerprint).of_terms(self.terms)

    @property
    def binary(self) -> bool:
        return self.tokenizer.takes == "bytes"

    def add(self, tally: "Tally", texts: Texts, documents: Int64s) -> int:
        is_plain = self.terms == PLAIN
        if is_plain and type(self.tokenizer) is WhitespaceTokenizer and self.tokenizer.path_used == "engine":
            from tokenmill.engine.words import split_whitespace

            return add_words(tally, texts, split_whitespace(texts), documents)  # in place, with no token strings
        if is_plain and self._spellings is not None and not self._met_unknown.is_set():
            encoded = self.tokenizer.encode_flat(texts, Wanted())
            assert encoded.ids is not None
            if not np.isin(encoded.ids, list(self.tokenizer.ids_spelled_by_text())).any():
                tally.add_ids(encoded.ids, encoded.row_splits[documents], self._spellings)
                return len(encoded.ids)
            self._met_unknown.set()
        encoded = self.tokenizer.encode_flat(texts, Wanted(tokens=True))
        if encoded.tokens is None:
            raise ConfigError(f"{self.tokenizer.name} gives no token strings to count")
        return _add_terms(tally, encoded.tokens, encoded.row_splits, documents, self.terms)

    @derived
    def _met_unknown(self) -> threading.Event:
        """Once a batch has needed strings the next will too, and should not be tokenized twice."""
        return threading.Event()

    @derived
    def _spellings(self) -> Texts | None:
        """Each id's token, if counting ids gives the same result as counting strings."""
        tokenizer = self.tokenizer
        if tokenizer.vocab is None or isinstance(tokenizer, WordTokenizer):
            return None
        table = tokenizer.token_table
        return Texts.from_arrow(table) if table.to_pylist() == tokenizer.vocab.all_tokens else None


@dataclass(frozen=True)
class ReadyTokens:
    """Counts a column that holds tokens already."""

    terms: Terms = PLAIN
    binary = False

    @property
    def origin(self) -> Origin:
        return Origin("tokens", "tokens").of_terms(self.terms)

    def add(self, tally: "Tally", texts: Texts, documents: Int64s) -> int:
        return _add_terms(tally, texts.to_arrow(), documents, np.arange(len(documents)), self.terms)


def add_words(tally: "Tally", texts: Texts, words: Words, documents: Int64s) -> int:
    tally.add_words(texts.data, words._replace(row_splits=words.row_splits[documents]))
    return len(words.starts)


def _add_terms(tally: "Tally", tokens: pa.Array, row_splits: Int64s, documents: Int64s, terms: Terms) -> int:
    """An n-gram stays within one row of tokens, and a document is a run of rows."""
    if terms != PLAIN:
        from tokenmill.tokenizers.terms import find_terms

        tokens, row_splits, _, _ = find_terms(tokens, row_splits, terms)
    data, bounds = Texts.from_arrow(tokens)
    tally.add_words(data, Words(row_splits[documents], bounds[:-1], bounds[1:]))
    return len(tokens)
