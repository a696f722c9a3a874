"""YouTokenToMe's model files. The library is no longer kept, so its rules are carried out here."""

import random
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import CODE_POINTS, Wanted
from tokenmill.errors import ModelError
from tokenmill.tokenizers.base import Common, FastPath, Tokenizer, check_probability
from tokenmill.tokenizers.columns import Pieces
from tokenmill.tokenizers.files import FilePath, read_model_text
from tokenmill.tokenizers.merging import merge
from tokenmill.tokenizers.state import derived
from tokenmill.vocab.vocab import Vocab

_MARK = "▁"
_SEPARATORS = " \t\n\v\f\r▁"
_WORD = re.compile(f"[^{_SEPARATORS}]+")
_SPECIAL = {"unk_token": "<UNK>", "pad_token": "<PAD>", "bos_token": "<BOS>", "eos_token": "<EOS>"}
_UNKNOWN = -1
_MOST_IDS = 2**21 - 1  # what the merge kernel can number
_MOST_SPELLED = 2**26  # characters in all tokens: each rule can double a length


class YTTMTokenizer(Tokenizer):
    """Character BPE in which each word starts with `▁`."""

    _library_limit = 4 * 2**20

    def __init__(self, model_path: FilePath, bpe_dropout: float = 0.0, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        check_probability("bpe_dropout", bpe_dropout)
        self.name, self.bpe_dropout = str(model_path), bpe_dropout
        text = read_model_text(model_path, "a YouTokenToMe model")
        try:
            self._characters, self._rules, self._special_ids = _parse(text)
            _ = self.vocab
        except ValueError as error:
            raise ModelError(f"{model_path} is not a whole, valid YouTokenToMe model: {error}") from None

    @derived
    def _tokens(self) -> dict[int, str]:
        tokens = {index: character for character, index in self._characters.items()}
        spelled = 0
        for number, (left, right, result) in enumerate(self._rules, 1):
            if left not in tokens or right not in tokens:
                raise ValueError(f"rule {number} uses an id that no character or earlier rule makes")
            tokens[result] = tokens[left] + tokens[right]
            if (spelled := spelled + len(tokens[result])) > _MOST_SPELLED:
                raise ValueError(f"its tokens spell over {_MOST_SPELLED:,} characters")
        tokens |= {index: _SPECIAL[role] for role, index in self._special_ids.items()}
        if len(tokens) != len(self._characters) + len(self._rules) + len(self._special_ids):
            raise ValueError("an id is given twice")
        return tokens

    @derived
    def vocab(self) -> Vocab:
        ids: dict[str, int] = {}
        for index, token in reversed(self._tokens.items()):
            # Two rules can spell one string, and text can teach a model the token <UNK>.
            ids[f"{token} (id {index})" if token in ids else token] = index
        return Vocab.from_ids(ids, {role: _SPECIAL[role] for role in self._special_ids})

    @derived
    def _ranked_rules(self) -> dict[tuple[int, int], tuple[int, int]]:
        return {rule[:2]: (rank, rule[2]) for rank, rule in reversed(list(enumerate(self._rules)))}

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.models.yttm import YttmEngine

        unk_id = self._special_ids["unk_token"]
        return YttmEngine(self._characters, _SEPARATORS, self._rules, unk_id, self.bpe_dropout, self._word_seeds)

    def _word_seeds(self, text: str, words: int) -> NDArray[np.uint64]:
        return np.frombuffer(random.Random(self._seed_for(text)).randbytes(8 * words), "<u8")

    def _split(self, text: str, wanted: Wanted) -> Pieces:
        words = list(_WORD.finditer(text))
        seeds = self._word_seeds(text, len(words)).tolist() if self.bpe_dropout else None
        tokens, ids, spans, word_ids = [], [], [], []
        for number, word in enumerate(words):
            symbols, starts = [self._characters[_MARK]], [word.start() - (number > 0)]
            for at, character in enumerate(word[0], word.start()):
                symbol = self._characters.get(character, _UNKNOWN)
                if symbol != _UNKNOWN or symbols[-1] != _UNKNOWN:
                    symbols.append(symbol)
                    starts.append(at)
            is_dropped = None if seeds is None else _dropper(seeds[number], self.bpe_dropout)
            pieces = merge(symbols, self._ranked_rules, in_rounds=False, is_dropped=is_dropped)
            edges = [*(starts[at] for at, _ in pieces), word.end()]
            for (_, symbol), start, end in zip(pieces, edges, edges[1:], strict=False):
                tokens.append(text[start:end] if symbol == _UNKNOWN else self._tokens[symbol])
                ids.append(self._special_ids["unk_token"] if symbol == _UNKNOWN else symbol)
                spans.append((start, end))
                word_ids.append(number)
        return Pieces(tokens, ids, spans, word_ids)

    def ids_spelled_by_text(self) -> Collection[int]:
        return [self._special_ids["unk_token"]]

    def _to_tokens(self, ids: Sequence[int]) -> list[str]:
        return [self._tokens.get(index, token) for index, token in zip(ids, self.vocab.to_tokens(ids), strict=True)]

    def _join(self, tokens: Sequence[str]) -> str:
        return "".join(tokens).replace(_MARK, " ").removeprefix(" ")

    def is_first_subword(self, tokens: Any) -> Any:
        return self._test_each(tokens, lambda token: token.startswith(_MARK))


def _dropper(state: int, dropout: float) -> Callable[[], bool]:
    """The merge kernel's random numbers, so that a seed gives one result with and without the engine."""

    def is_dropped() -> bool:
        nonlocal state
        state = (state + 0x2D358DCCAA6C78A5) % 2**64
        high, low = divmod(state * (state ^ 0x4B33A62ED433D4A3), 2**64)
        return ((high ^ low) >> 11) * 2.0**-53 < dropout

    return is_dropped


def _parse(text: str) -> tuple[dict[str, int], list[tuple[int, int, int]], dict[str, int]]:
    fields = text.split()
    if wrong := next((field for field in fields if not re.fullmatch("[0-9]{1,10}|-1", field)), None):
        raise ValueError(f"expected whole numbers, found {wrong[:40]!r}")
    numbers = list(map(int, fields))
    characters, rules = [*numbers, 0, 0][:2]
    if len(numbers) != (expected := 2 + 2 * characters + 3 * rules + 4) or min(numbers[:-4]) < 0:
        raise ValueError(f"it has {len(numbers)} numbers, where its first line calls for {expected} from 0 up")
    pairs, triples = numbers[2 : 2 + 2 * characters], numbers[2 + 2 * characters : -4]
    if max(pairs[::2], default=0) >= CODE_POINTS or max(pairs[1::2] + triples + numbers[-4:]) >= _MOST_IDS:
        raise ValueError(f"a code point is past U+10FFFF, or an id past {_MOST_IDS - 1}")
    ids = dict(zip(map(chr, pairs[::2]), pairs[1::2], strict=True))
    if _MARK not in ids or len(ids) != characters or any("\ud800" <= character <= "\udfff" for character in ids):
        raise ValueError(f"its characters must be distinct and include {_MARK}")
    special = {role: index for role, index in zip(_SPECIAL, numbers[-4:], strict=True) if index >= 0}
    if "unk_token" not in special:
        raise ValueError("it has no id for unknown text")
    return ids, list(zip(triples[::3], triples[1::3], triples[2::3], strict=True)), special
