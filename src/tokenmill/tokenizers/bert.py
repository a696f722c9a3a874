"""The tokenizers of the original BERT release, with offsets."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Unpack

from tokenmill.errors import ModelError
from tokenmill.tokenizers.base import Common, FastPath
from tokenmill.tokenizers.columns import Span
from tokenmill.tokenizers.markers import Marker, Markers, bert_markers
from tokenmill.tokenizers.word_level import WordTokenizer
from tokenmill.tokenizers.wordpiece import PieceMatcher, Word, as_vocab
from tokenmill.vocab.vocab import Vocab, VocabSource

if TYPE_CHECKING:
    from tokenmill.tokenizers.word_level_recipe import Splitting

_IDEOGRAPHS = [
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
]


class _Kinds(dict[int, str]):
    """For `str.translate`: each character as deleted, a space, an ideograph or part of a word."""

    def __missing__(self, point: int) -> str:
        character = chr(point)
        if character not in "\t\n\r" and (point == 0xFFFD or unicodedata.category(character) in ("Cc", "Cf")):
            kind = "d"
        elif character.isspace():
            kind = " "
        else:
            kind = "i" if any(low <= point <= high for low, high in _IDEOGRAPHS) else "w"
        self[point] = kind
        return kind


_KINDS = _Kinds()
_CHUNK = re.compile("i|w[wd]*")


def basic_words(text: str, lowercase: bool) -> Iterable[Word]:
    for chunk in _CHUNK.finditer(text.translate(_KINDS)):
        start, end = chunk.span()
        split = _split_short_chunk if end - start < 64 else _split_chunk
        for word, sources in split(text[start:end], lowercase):
            yield word, start, sources


def _split_chunk(chunk: str, lowercase: bool) -> list[tuple[str, Sequence[int]]]:
    """The words in a run without spaces, each with the index in `chunk` of each of its characters."""
    sources = [at for at, character in enumerate(chunk) if _KINDS[ord(character)] != "d"]
    cleaned = "".join(chunk[at] for at in sources)
    if lowercase:
        sources = [at for at in sources for _ in _folded(chunk[at])]
        cleaned = _folded(cleaned)  # as a whole, because a final sigma depends on its neighbours
    cuts = {0, len(cleaned)}
    for at, character in enumerate(cleaned):
        if _is_punctuation(character):
            cuts |= {at, at + 1}
    return [(cleaned[start:end], sources[start:end]) for start, end in pairwise(sorted(cuts))]


_split_short_chunk = functools.lru_cache(maxsize=2**16)(_split_chunk)


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" or ("!" <= character <= "~" and not character.isalnum())


def _basic_splitting(lowercase: bool) -> "Splitting":
    from tokenmill.tokenizers.bert_recipe import basic

    kind_of = _Kinds().__missing__

    def rewrite(character: str, lowercase: bool) -> str:
        kind, folded = kind_of(ord(character)), _folded(character) if lowercase else character
        return folded if kind == "w" else f" {folded} " if kind == "i" else kind.replace("d", "")

    return basic(rewrite, _is_punctuation, lowercase)


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return "".join(part for part in unicodedata.normalize("NFD", text.lower()) if unicodedata.category(part) != "Mn")


class BasicTokenizer(WordTokenizer):
    """Cleans the text and splits it into words, punctuation marks and ideographs."""

    def __init__(self, do_lower_case: bool = True, vocab: VocabSource | None = None, **common: Unpack[Common]) -> None:
        super().__init__(vocab, **common)
        self.do_lower_case = do_lower_case

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.spelled import SpelledEngine, WholeWords

        splitting = _basic_splitting(self.do_lower_case)
        return SpelledEngine(
            splitting.cut_rules(), lambda table: splitting.resolver(WholeWords(table)), self.encode_with_library
        )

    def tokenize(self, text: str | Sequence[str]) -> list[Any]:
        return self.encode(text)

    def find_tokens(self, text: str) -> list[str]:
        return [word for word, _, _ in basic_words(text, self.do_lower_case)]

    def find_spans(self, text: str) -> tuple[list[str], list[Span]]:
        words = list(basic_words(text, self.do_lower_case))
        return [word[0] for word in words], [(base + at[0], base + at[-1] + 1) for _, base, at in words]


class WordpieceTokenizer(PieceMatcher):
    """Longest-first matching of words that white space separates. A word that gets stuck is one unknown token."""

    def __init__(
        self,
        vocab: VocabSource | Sequence[str] | Mapping[str, int],
        unk_token: str = "[UNK]",
        max_input_chars_per_word: int = 200,
        **common: Unpack[Common],
    ) -> None:
        tokens = as_vocab(vocab)
        roles = {role: token for role, token in tokens.roles.items() if role != "unk_token" and token != unk_token}
        tokens = Vocab(tokens.all_tokens, None, None, unk_token=unk_token, **roles)
        super().__init__(tokens, "##", unk_token, tokens.unk_id, max_input_chars_per_word, common)

    def tokenize(self, text: str | Sequence[str]) -> list[Any]:
        return self.encode(text)


class FullTokenizer(WordpieceTokenizer):
    """`BasicTokenizer`, then `WordpieceTokenizer`."""

    def __init__(self, vocab_file: VocabSource, do_lower_case: bool = True, **common: Unpack[Common]) -> None:
        tokens = as_vocab(vocab_file)
        if "[UNK]" not in tokens:
            raise ModelError(f"{vocab_file} is not a BERT vocabulary: it has no [UNK]")
        roles = {
            f"{name.lower()}_token": f"[{name}]" for name in ("CLS", "SEP", "PAD", "MASK") if f"[{name}]" in tokens
        }
        super().__init__(Vocab(tokens.all_tokens, None, None, unk_token=None, **roles), **common)
        self.do_lower_case = do_lower_case

    def _words(self, text: str) -> Iterable[Word]:
        return basic_words(text, self.do_lower_case)

    def _splitting(self) -> "Splitting":
        return _basic_splitting(self.do_lower_case)

    @property
    def markers(self) -> Markers:
        found = [Marker(self.vocab[token], token) for token in ("[CLS]", "[SEP]") if token in self.vocab]
        return bert_markers(*found) if len(found) == 2 else Markers()

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        """Unlike `vocab[tokens]`, raises `KeyError` for a token that the vocabulary lacks."""
        return [self.vocab.token_to_idx[token] for token in tokens]

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        try:
            return self.vocab.to_tokens(ids)
        except IndexError as error:
            raise KeyError(str(error)) from None
