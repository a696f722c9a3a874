"""The Moses tokenizer, run by `sacremoses`, with the offsets that it does not give."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any, Unpack

from tokenmill.errors import ConfigError
from tokenmill.tokenizers.base import Common, FastPath
from tokenmill.tokenizers.columns import Span
from tokenmill.tokenizers.state import derived
from tokenmill.tokenizers.word_level import WordTokenizer, locate
from tokenmill.vocab.vocab import VocabSource

# Besides spacing and escaping, Moses deletes these characters and reads its own marker for dots in the text.
_DELETED = re.compile(r"[\x00-\x08\x0e-\x1b]")
_DOTS_MARKER = re.compile(r"DOT(?<!DOTDOT)(?:DOT)*MULTI")  # tried only at the start of a run, so in linear time


class MosesTokenizer(WordTokenizer):
    """Words and punctuation by the rules for `lang`, with XML's reserved characters escaped."""

    def __init__(self, lang: str = "en", vocab: VocabSource | None = None, **common: Unpack[Common]) -> None:
        from sacremoses.corpus import NonbreakingPrefixes

        super().__init__(vocab, **common)
        # sacremoses would take any other name for English, without its apostrophe rules.
        codes = {**NonbreakingPrefixes().available_langs, "ja": "ja", "ko": "ko", "cjk": "cjk"}
        if lang.lower() not in codes:
            raise ConfigError(
                f"Moses has no language {lang!r}; expected one of {', '.join(sorted(set(codes.values())))}"
            )
        self.lang = codes[lang.lower()]

    @derived
    def library(self) -> Any:
        import sacremoses

        library = sacremoses.MosesTokenizer(self.lang)
        # Its own forms of these two tests build the sets again for every word that ends in a full stop.
        lower, letters = frozenset(library.IsLower), frozenset(library.IsAlpha)
        library.islower, library.isanyalpha = lower.issuperset, lambda text: not letters.isdisjoint(text)
        library.MULTIDOT_MARKER = _DOTS_MARKER
        if library.IsAlnum != sacremoses.MosesTokenizer.IsAlnum:
            # `re` goes through a set's characters past U+FFFF one by one, and Chinese adds tens of thousands.
            padding, replacement = library.PAD_NOT_ISALNUM
            shorter = padding.pattern.replace(library.IsAlnum, _as_ranges(library.IsAlnum))
            library.PAD_NOT_ISALNUM = re.compile(shorter), replacement
        return library

    @derived
    def _detokenizer(self) -> Any:
        import sacremoses

        return sacremoses.MosesDetokenizer(self.lang)

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.spelled import SpelledEngine, Spelling
        from tokenmill.tokenizers.moses_recipe import Asking, cut_rules

        rules = cut_rules(self.library)
        return SpelledEngine(rules, partial(Spelling, Asking(rules, self.find_spans).spell), self.encode_with_library)

    def find_tokens(self, text: str) -> list[str]:
        tokens: list[str] = self.library.tokenize(text)
        return tokens

    def find_spans(self, text: str) -> tuple[list[str], list[Span]]:
        spaced = self.library.tokenize(text, return_str=True, escape=False)
        tokens = self.library.escape_xml(spaced).split()
        if "MULTI" not in text and not _DELETED.search(text):
            return tokens, locate(spaced.split(), text)
        rewritten, sources = _as_moses_reads(text)
        return tokens, [(sources[start][0], sources[end - 1][1]) for start, end in locate(spaced.split(), rewritten)]

    def _join(self, tokens: Sequence[str]) -> str:
        return str(self._detokenizer.detokenize(tokens))


def _as_ranges(characters: str) -> str:
    """The same members of a regular expression's set."""
    runs = (list(run) for _, run in groupby(enumerate(sorted(set(characters))), lambda item: ord(item[1]) - item[0]))
    return "".join(f"{re.escape(run[0][1])}-{re.escape(run[-1][1])}" for run in runs)


def _as_moses_reads(text: str) -> tuple[str, list[Span]]:
    """The text that the tokens are slices of, and the source of each of its characters."""
    kept = [(at, at + 1) for at, character in enumerate(text) if not _DELETED.match(character)]
    cleaned = _DELETED.sub("", text)
    parts, sources, done = [], [], 0
    for marker in _DOTS_MARKER.finditer(cleaned):
        dots = marker[0].count("DOT")
        parts += [cleaned[done : marker.start()], "." * dots]
        sources += kept[done : marker.start()] + [(kept[marker.start()][0], kept[marker.end() - 1][1])] * dots
        done = marker.end()
    return "".join(parts) + cleaned[done:], sources + kept[done:]
