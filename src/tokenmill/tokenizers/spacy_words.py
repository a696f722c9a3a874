"""spaCy's rule-based tokenizer."""

import importlib.metadata
import importlib.util
import json
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from tokenmill.arrays.batch import Encoded, Texts, Wanted
from tokenmill.errors import ConfigError, InputError, ModelError
from tokenmill.tokenizers.base import Common, FastPath
from tokenmill.tokenizers.files import FilePath, read_model
from tokenmill.tokenizers.state import derived
from tokenmill.tokenizers.word_level import WordTokenizer
from tokenmill.vocab.vocab import VocabSource

_MOST_WORDS_KEPT = 500_000
# spaCy searches a whole word again for each mark that it strips off an end, which takes a second for 3,000 marks.
_MOST_MARKS = 4_000
_WITHIN_MARKS = re.compile(r"[^\W_](?:.*[^\W_])?")


class SpacyTokenizer(WordTokenizer):
    """The rules for `lang`, or those saved in the pipeline `model`: an installed package or a folder."""

    _library_limit = 4 * 2**20

    _rules: bytes | None

    def __init__(
        self,
        lang: str | None = "en",
        model: FilePath | None = None,
        vocab: VocabSource | None = None,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(vocab, **common)
        if importlib.util.find_spec("spacy") is None:
            raise ConfigError("the spacy tokenizer needs spaCy: pip install 'tokenmill[spacy]'")
        self.lang, self._rules = (lang or "en", None) if model is None else _read_pipeline(model)
        self._version = importlib.metadata.version("spacy")  # the rules change between releases
        _ = self._segmenter

    @derived
    def _segmenter(self) -> "_Segmenter":
        return _Segmenter(self.lang, self._rules)

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.build import build_tables
        from tokenmill.engine.spelled import Declining, SpelledEngine
        from tokenmill.tokenizers.spacy_recipe import cut_rules

        rules = build_tables((self.lang, self._rules, self._version), lambda: cut_rules(self._segmenter.library))
        return rules and _OneAtATime(SpelledEngine(rules, Declining, self.encode_with_library))

    def find_tokens(self, text: str) -> list[str]:
        return [token for token, _ in self._segmenter.run(text)]

    def find_spans(self, text: str) -> tuple[list[str], list[tuple[int, int]]]:
        found = self._segmenter.run(text)
        return [token for token, _ in found], [(start, start + len(token)) for token, start in found]

    def decode(self, tokens: Sequence[Any], skip_special_tokens: bool | None = None) -> Any:
        raise NotImplementedError("spaCy's tokens do not record the spaces between them, so they cannot be decoded")


class _OneAtATime:
    """A second thread would only wait for spaCy, and ask it about the same words for a cache of its own."""

    def __init__(self, engine: FastPath) -> None:
        self._engine, self._lock = engine, threading.Lock()

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        with self._lock:
            return self._engine.encode(texts, wanted)


class _Segmenter:
    """spaCy remembers every word it sees, so it is used by one thread at a time and is renewed now and then."""

    def __init__(self, lang: str, rules: bytes | None) -> None:
        self._lang, self._rules, self._lock = lang, rules, threading.Lock()
        self._pipeline = self._load()

    @property
    def library(self) -> Any:
        return self._pipeline.tokenizer

    def _load(self) -> Any:
        import spacy

        try:
            pipeline: Any = spacy.blank(self._lang)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(
                f"spaCy cannot tokenize the language {self._lang!r} (a code such as en): {error}"
            ) from None
        try:
            if self._rules is not None:
                pipeline.tokenizer.from_bytes(self._rules)
        except Exception as error:
            raise ModelError(f"the spaCy pipeline's tokenizer file is not valid: {error}") from None
        pipeline.vocab.lex_attr_getters = {}  # a word's shape, norm and so on cost more than finding it
        return pipeline

    def run(self, text: str) -> list[tuple[str, int]]:
        for word in text.split() if len(text) > _MOST_MARKS else ():
            if len(word) > _MOST_MARKS:
                inner = _WITHIN_MARKS.search(word)
                marks = len(word) - (len(inner[0]) if inner else 0)
                if marks > 10 and marks * len(word) > _MOST_MARKS**2:
                    raise InputError(
                        f"spaCy cannot afford a word of {len(word):,} characters with {marks:,} marks at its ends"
                    )
        with self._lock:
            if len(self._pipeline.vocab) > _MOST_WORDS_KEPT:
                self._pipeline = self._load()
            return [(token.text, token.idx) for token in self._pipeline.tokenizer(text)]


def _read_pipeline(model: FilePath) -> tuple[str, bytes]:
    """The language and the rules. The package is found but not imported, so none of its code runs."""
    folder = Path(model)
    if not folder.is_dir():
        found = importlib.util.find_spec(str(model)) if str(model).isidentifier() else None
        if found is None or found.origin is None:
            raise ModelError(f"there is no spaCy pipeline {model}: install it with `python -m spacy download {model}`")
        folder = Path(found.origin).parent
    for rules in (folder / "tokenizer", *sorted(folder.glob("*/tokenizer"))):
        if rules.is_file():
            try:
                return json.loads(read_model(rules.with_name("meta.json")))["lang"], read_model(rules)
            except (ValueError, KeyError, TypeError) as error:
                raise ModelError(f"the meta.json of the spaCy pipeline {model} names no language: {error}") from None
    raise ModelError(f"{model} is not a spaCy pipeline with a rule-based tokenizer: use the option lang instead")
