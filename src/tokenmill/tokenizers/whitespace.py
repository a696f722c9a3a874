"""Splitting as `str.split()` does."""

import math

from tokenmill.tokenizers.base import FastPath
from tokenmill.tokenizers.word_level import WordTokenizer


class WhitespaceTokenizer(WordTokenizer):
    """The runs between white space, U+001C to U+001F included."""

    _library_limit = 16 * 2**20
    _worth_calling = math.inf  # nothing makes Python strings faster than `str.split`

    def find_tokens(self, text: str) -> list[str]:
        return text.split()

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.slices import Slices
        from tokenmill.engine.words import split_whitespace

        return Slices(split_whitespace)
