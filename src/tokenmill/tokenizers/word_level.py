"""Tokenizers that make strings, and take their ids from whichever vocabulary is attached."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Unpack

from tokenmill.arrays.batch import Encoded, Texts, Wanted
from tokenmill.arrays.lists import row_of
from tokenmill.errors import ConfigError, InputError, RowError
from tokenmill.tokenizers.base import Common, FastPath, Tokenizer
from tokenmill.tokenizers.columns import Pieces, Span
from tokenmill.tokenizers.state import derived
from tokenmill.vocab.terms import PLAIN
from tokenmill.vocab.vocab import Vocab, VocabSource
from tokenmill.vocab.word_vocab import MissingTokenError, load_for_words

if TYPE_CHECKING:
    from tokenmill.tokenizers.lookup import Lookup


class WordTokenizer(Tokenizer):
    """The base of your own tokenizer: define `find_tokens`, and `find_spans` if tokens are not slices of the text.

    Args:
        vocab: A `Vocab` or its file. Without one, the tokenizer gives token strings and no ids.
        **common: The options of `Tokenizer`.

    >>> class Fields(WordTokenizer):
    ...     def find_tokens(self, text):
    ...         return text.split(";")
    >>> Fields().encode_with_offsets("oats;rye")
    (['oats', 'rye'], [(0, 4), (5, 8)])
    """

    _vocab: Vocab | None = None

    def __init__(self, vocab: VocabSource | None = None, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        self.set_vocab(vocab)

    def find_tokens(self, text: str) -> list[str]:
        raise NotImplementedError

    def find_spans(self, text: str) -> tuple[list[str], list[Span]]:
        """The tokens, and where each is in the text."""
        tokens = self.find_tokens(text)
        return tokens, locate(tokens, text)

    def _word_ids(self, tokens: list[str], spans: list[Span] | None) -> Sequence[int]:
        return range(len(tokens))

    def _join(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    @property
    def vocab(self) -> Vocab | None:
        return self._vocab

    def set_vocab(self, vocab: VocabSource | None) -> None:
        """Attach a `Vocab` or a vocabulary file. In a file that records no roles, `<unk>` is the unknown token."""
        loaded = None if vocab is None else load_for_words(vocab)
        if loaded is not None and loaded.terms != PLAIN:
            raise ConfigError(
                f"this vocabulary holds {loaded.terms}, which the tokenizer itself does not give: apply it with "
                "--vocab, with the vocab option of Tokenize or Mapper, or with ApplyVocab"
            )
        self._vocab = loaded

    def _split_to_strings(self, text: str) -> list[str]:
        return self.find_tokens(text)

    def _split(self, text: str, wanted: Wanted) -> Pieces:
        tokens, spans = (self.find_tokens(text), None) if wanted.offsets == "none" else self.find_spans(text)
        word_ids = self._word_ids(tokens, spans) if wanted.word_ids else None
        return Pieces(tokens, self._ids_of(tokens) if self._vocab is not None else None, spans, word_ids)

    @derived
    def _text_ids(self) -> Mapping[str, int]:
        """The ids that text can get: a word that spells a special token is unknown, unless asked."""
        vocab = self._required_vocab()
        hidden = set() if self.match_special_tokens else set(vocab.special_tokens)
        return {token: index for token, index in vocab.token_to_idx.items() if token not in hidden}

    def _ids_of(self, tokens: list[str]) -> list[int]:
        ids, unknown = self._text_ids, self._role_id("unk_token")
        found = [ids.get(token, unknown) for token in tokens]
        if unknown is None and None in found:
            raise MissingTokenError(tokens[found.index(None)], found.index(None))
        return found  # type: ignore[return-value]

    def _encode_with_engine(self, engine: FastPath, texts: Texts, wanted: Wanted) -> Encoded:
        if self._vocab is None:
            return engine.encode(texts, wanted)
        encoded = engine.encode(texts, wanted._replace(tokens=True))
        assert encoded.tokens is not None
        try:
            ids = self._lookup.ids(encoded.tokens)
        except MissingTokenError as error:
            raise RowError(row_of(encoded.row_splits, error.args[1]), str(error)) from None
        return encoded._replace(ids=ids, tokens=encoded.tokens if wanted.tokens else None)

    @derived
    def _lookup(self) -> "Lookup":
        from tokenmill.tokenizers.lookup import Lookup

        return Lookup(self._required_vocab(), match_special_tokens=self.match_special_tokens)


def locate(tokens: Sequence[str], text: str) -> list[Span]:
    """The spans of tokens that occur in the text as they are, in order."""
    spans, end = [], 0
    for token in tokens:
        start = text.find(token, end)
        if start < 0:
            raise InputError(
                f"the token {token[:60]!r} is not in the text, so it has no offsets: "
                "have the tokenizer give spans, or turn offsets off"
            )
        end = start + len(token)
        spans.append((start, end))
    return spans
