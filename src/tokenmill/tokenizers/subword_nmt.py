"""subword-nmt's codes files. Its package draws on the global random state, so the merging is done here."""

import functools
import random
import re
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from tokenmill.arrays.batch import Wanted
from tokenmill.errors import ConfigError, ModelError
from tokenmill.tokenizers.base import Common, FastPath, check_probability
from tokenmill.tokenizers.columns import Pieces, Span, number_words
from tokenmill.tokenizers.files import FilePath
from tokenmill.tokenizers.merging import merge, read_merges
from tokenmill.tokenizers.state import derived
from tokenmill.tokenizers.word_level import WordTokenizer
from tokenmill.vocab.vocab import VocabSource

END = "</w>"  # how a codes file spells the end of a word, whatever the tokens' suffix is
_WORD = re.compile("[^ ]+")


class SubwordNMTTokenizer(WordTokenizer):
    """Character BPE whose tokens mark the last piece of a word with `suffix`."""

    _library_limit = 4 * 2**20

    def __init__(
        self,
        model_path: FilePath,
        vocab: VocabSource | None = None,
        bpe_dropout: float | None = 0.0,
        suffix: str = END,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(vocab, **common)
        check_probability("bpe_dropout", bpe_dropout)
        if not suffix:
            raise ConfigError("suffix cannot be empty: decoding finds the ends of words by it")
        self.name, self.bpe_dropout, self.suffix = str(model_path), bpe_dropout or 0.0, suffix
        version, self._merges = read_merges(model_path)
        self.version = "0.1" if version is None else version.removesuffix(".0")
        if self.version not in ("0.1", "0.2"):
            raise ModelError(f"{model_path} has version {version!r}; expected subword-nmt codes of version 0.1 or 0.2")

    @derived
    def rules(self) -> dict[tuple[str, str], tuple[int, str]]:
        """Each pair's rank and result. Of two equal lines, the first counts."""
        return {pair: (rank, "".join(pair)) for rank, pair in reversed(list(enumerate(self._merges)))}

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.build import build_tables
        from tokenmill.engine.spelled import SpelledEngine, Spelling
        from tokenmill.tokenizers.subword_nmt_recipe import read_codes

        if self.bpe_dropout:
            return None
        codes = build_tables(
            self.fingerprint, lambda: read_codes(self._merges, END, self.version == "0.2", self.suffix)
        )
        if codes is None:
            return None
        return SpelledEngine(codes.rules, functools.partial(Spelling, codes.spell), self.encode_with_library, True)

    @derived
    def _cut_known(self) -> Callable[[str], list[str]]:
        return functools.lru_cache(maxsize=2**16)(functools.partial(_cut, self.rules, self.version, None))

    def find_tokens(self, text: str) -> list[str]:
        return self.find_spans(text)[0]

    def find_spans(self, text: str) -> tuple[list[str], list[Span]]:
        cut = self._cut_known
        if self.bpe_dropout:
            draw = random.Random(self._seed_for(text)).random
            cut = functools.partial(_cut, self.rules, self.version, lambda: draw() < self.bpe_dropout)
        tokens, spans = [], []
        for word in _WORD.finditer(text, len(text) - len(text.lstrip(" \r\n")), len(text.rstrip(" \r\n"))):
            start = word.start()
            for piece in cut(word[0]):
                tokens.append(piece)
                spans.append((start, start := start + len(piece)))
            tokens[-1] += self.suffix
        return tokens, spans

    def _split(self, text: str, wanted: Wanted) -> Pieces:
        return super()._split(text, wanted._replace(offsets="char") if wanted.word_ids else wanted)

    def _word_ids(self, tokens: list[str], spans: list[Span] | None) -> Sequence[int]:
        assert spans is not None
        return number_words(at == 0 or spans[at - 1][1] != spans[at][0] for at in range(len(spans)))

    def _join(self, tokens: Sequence[str]) -> str:
        return "".join(tokens).replace(self.suffix, " ").strip()

    def is_last_subword(self, tokens: Any) -> Any:
        return self._test_each(tokens, lambda token: token.endswith(self.suffix))


def _cut(
    rules: dict[tuple[str, str], tuple[int, str]], version: str, is_dropped: Callable[[], bool] | None, word: str
) -> list[str]:
    symbols = [*word, END] if version == "0.1" else [*word[:-1], word[-1] + END]
    starts = [at for at, _ in merge(symbols, rules, in_rounds=True, is_dropped=is_dropped) if at < len(word)]
    return [word[start:end] for start, end in zip(starts, [*starts[1:], len(word)], strict=True)]
