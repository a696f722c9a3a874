"""Longest-first matching, as BERT and ONNX Runtime do it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Unpack

from tokenmill.arrays.batch import Wanted
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.base import Common, FastPath, Tokenizer
from tokenmill.tokenizers.columns import Pieces
from tokenmill.tokenizers.state import derived
from tokenmill.vocab.vocab import Vocab, VocabSource, load_vocab

if TYPE_CHECKING:
    from tokenmill.tokenizers.word_level_recipe import Splitting

Word = tuple[str, int, Sequence[int]]
"""A word, a position in the text, and how far from there each of its characters came from."""


def as_vocab(vocab: VocabSource | Sequence[str] | Mapping[str, int]) -> Vocab:
    if isinstance(vocab, Mapping):
        return Vocab.from_ids(vocab)
    if isinstance(vocab, Sequence) and not isinstance(vocab, str):
        return Vocab(vocab, unk_token=None)
    return load_vocab(vocab)


class PieceMatcher(Tokenizer):
    _WORD: ClassVar[re.Pattern[str]] = re.compile(r"\S+")
    _keeps_matched_start: ClassVar[bool] = False

    def __init__(
        self, vocab: Vocab, prefix: str, unk_token: str, unk_id: int, longest_word: int, common: Common
    ) -> None:
        super().__init__(**common)
        if longest_word < 0:
            raise ConfigError(f"max_input_chars_per_word cannot be negative, not {longest_word}")
        self._vocab, self.prefix, self.unk_token, self.unk_id = vocab, prefix, unk_token, unk_id
        self.max_input_chars_per_word = longest_word

    @property
    def vocab(self) -> Vocab:
        return self._vocab

    def _words(self, text: str) -> Iterable[Word]:
        return ((word[0], word.start(), range(len(word[0]))) for word in self._WORD.finditer(text))

    def _splitting(self) -> "Splitting":
        """What `_words` does, for the engine."""
        from tokenmill.tokenizers.bert_recipe import at_spaces

        return at_spaces(only_ascii_space=bool(self._WORD.match("\t")))

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.build import build_engine
        from tokenmill.engine.models.wordpiece import build_wordpiece
        from tokenmill.tokenizers.word_level_recipe import recipe

        settings = self.prefix, self.unk_id, self.max_input_chars_per_word, self._keeps_matched_start
        return build_engine(
            self.fingerprint,
            lambda: recipe(self._splitting(), build_wordpiece(self._vocab.token_to_idx, *settings)),
            self.encode_with_library,
        )

    @derived
    def _longest_token(self) -> int:
        return max(map(len, self._vocab), default=0)

    def _match(self, word: str) -> list[tuple[str, int, int]]:
        """Each piece's token, id and end in the word."""
        unknown = (self.unk_token, self.unk_id, len(word))
        if len(word) > self.max_input_chars_per_word:
            return [unknown]
        pieces: list[tuple[str, int, int]] = []
        ids, start, prefix = self._vocab.token_to_idx, 0, ""
        while start < len(word):
            for end in range(min(len(word), start + self._longest_token), start, -1):
                if (token := prefix + word[start:end]) in ids:
                    break
            else:
                return [*pieces, unknown] if self._keeps_matched_start else [unknown]
            pieces.append((token, ids[token], end))
            start, prefix = end, self.prefix
        return pieces

    def _split(self, text: str, wanted: Wanted) -> Pieces:
        tokens, ids, spans, word_ids = [], [], [], []
        for number, (word, base, sources) in enumerate(self._words(text)):
            start = 0
            for token, index, end in self._match(word):
                tokens.append(token)
                ids.append(index)
                spans.append((base + sources[start], base + sources[end - 1] + 1))
                word_ids.append(number)
                start = end
        return Pieces(tokens, ids, spans, word_ids)

    def _join(self, tokens: Sequence[str]) -> str:
        parts = (token.removeprefix(self.prefix) if token.startswith(self.prefix) else f" {token}" for token in tokens)
        return "".join(parts).removeprefix(" ")

    def is_first_subword(self, tokens: Any) -> Any:
        return self._test_each(tokens, lambda token: not token.startswith(self.prefix))


class RaggedTokens(NamedTuple):
    """Row `i` is `tokens[row_splits[i]:row_splits[i + 1]]`."""

    tokens: list[str]
    ids: list[int]
    row_splits: list[int]


class OrtWordpieceTokenizer(PieceMatcher):
    """WordPiece as in onnxruntime-extensions: a word that gets stuck keeps its pieces, and the unknown id is -1."""

    _WORD = re.compile("[^ ]+")
    _keeps_matched_start = True
    min_id = -1

    def __init__(
        self,
        vocab: VocabSource | Sequence[str] | Mapping[str, int],
        suffix_indicator: str = "##",
        unk_token: str = "[UNK]",
        max_input_chars_per_word: int = 200,
        existing_rows: Sequence[int] | None = None,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(as_vocab(vocab), suffix_indicator, unk_token, -1, max_input_chars_per_word, common)
        self.existing_rows = None if existing_rows is None else list(existing_rows)

    @classmethod
    def split_words(cls, text: str) -> list[str]:
        return cls._WORD.findall(text)

    def tokenize(self, texts: Sequence[str], existing_rows: Sequence[int] | None = None) -> RaggedTokens:
        """Flat tokens and ids. Each text is a row, unless `existing_rows` lists the text that starts each row."""
        texts = [texts] if isinstance(texts, str) else texts
        rows = self.existing_rows if existing_rows is None else list(existing_rows)
        if not rows:
            rows = list(range(len(texts) + 1))
        if rows[0] != 0 or rows[-1] != len(texts) or any(first >= second for first, second in pairwise(rows)):
            raise ConfigError(f"existing_rows must rise strictly from 0 to {len(texts)}, the number of texts: {rows}")
        ids = self.encode(texts, int)
        splits = [0, *accumulate(map(len, ids))]
        flat = [index for row in ids for index in row]
        return RaggedTokens(self._to_tokens(flat), flat, [splits[row] for row in rows])

    def _to_tokens(self, ids: Sequence[int]) -> list[str]:
        known = iter(self.vocab.to_tokens([index for index in ids if index != -1]))
        return [self.unk_token if index == -1 else next(known) for index in ids]
