"""How each algorithm cuts text into words: as the model that it trains will."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from tokenmill.engine import patterns
from tokenmill.engine.batch import Texts, Words
from tokenmill.engine.patterns import PATTERNS, Pattern
from tokenmill.engine.words import split_bert, split_whitespace
from tokenmill.errors import ConfigError
from tokenmill.examples.lists import splits_of
from tokenmill.vocab.count_file import Origin
from tokenmill.vocab.counters import add_words
from tokenmill.vocab.counts import Int64s
from tokenmill.vocab.options import TrainOptions
from tokenmill.vocab.tally import Tally
from tokenmill.vocab.training.rewrite import rewrite

_EXPRESSIONS = {pattern: expression for expression, pattern in PATTERNS.items()}
_NAMED = {
    "gpt2": _EXPRESSIONS[Pattern(patterns.GPT2)],
    "llama3": _EXPRESSIONS[Pattern(patterns.CL100K, 3)],
    "cl100k": _EXPRESSIONS[Pattern(patterns.CL100K, 3)],
    "qwen": _EXPRESSIONS[Pattern(patterns.CL100K, 1)],
    "o200k": _EXPRESSIONS[Pattern(patterns.O200K, 3)],
}


def split_expression(options: TrainOptions) -> str:
    pattern = "gpt2" if options.split_pattern is None else options.split_pattern
    if pattern.lower() in _NAMED:
        return _NAMED[pattern.lower()]
    if not pattern or pattern.replace("-", "_").isidentifier():
        raise ConfigError(f"--split-pattern is one of {', '.join(_NAMED)} or a regular expression, not {pattern!r}")
    try:
        tokenizers.Regex(pattern)
    except Exception as error:
        raise ConfigError(f"--split-pattern {pattern!r} is not a regular expression: {error}") from None
    return pattern


def normalizer(options: TrainOptions) -> Any:
    """The library's normalizer, or None. Unigram's belongs to sentencepiece, which applies it to the words."""
    if options.algorithm in ("bpe", "wordpiece"):
        return normalizers.BertNormalizer(lowercase=options.lowercase)
    return normalizers.Lowercase() if options.lowercase and options.algorithm == "byte-bpe" else None


def byte_pre_tokenizer(options: TrainOptions) -> Any:
    expression = split_expression(options)
    if expression == _NAMED["gpt2"]:
        return pre_tokenizers.ByteLevel(add_prefix_space=False)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([_splitter(expression), as_bytes])


def _splitter(expression: str) -> Any:
    return pre_tokenizers.Split(tokenizers.Regex(expression), "isolated")


@dataclass(frozen=True)
class WordCounter:
    """Counts the words that a model with these options is trained on."""

    options: TrainOptions
    binary = False

    def __post_init__(self) -> None:
        split_expression(self.options)

    @property
    def origin(self) -> Origin:
        if self.options.algorithm == "unigram":
            return Origin("words between white space", "words/whitespace")
        case = "lowercased " if self.options.lowercase else ""
        if self.options.algorithm != "byte-bpe":
            return Origin(f"BERT's {case}words", f"words/{case}bert")
        name = f"the {case}words of the pattern {self.options.split_pattern or 'gpt2'}"
        return Origin(name, f"words/{case}pattern/{split_expression(self.options)}")

    def add(self, tally: Tally, texts: Texts, documents: Int64s) -> int:
        if (library := normalizer(self.options)) is not None:
            texts = rewrite(texts, library.normalize_str)
        if self.options.algorithm == "unigram":
            words = split_whitespace(texts)
        elif self.options.algorithm != "byte-bpe":
            words = split_bert(texts)
        elif (expression := split_expression(self.options)) in PATTERNS:
            words = patterns.split_pattern(texts, PATTERNS[expression])
        else:
            texts, words = _split_with_library(texts, expression)
        return add_words(tally, texts, words, documents)


def _split_with_library(texts: Texts, expression: str) -> tuple[Texts, Words]:
    split = _splitter(expression).pre_tokenize_str
    rows = [[word for word, _ in split(text)] for text in texts.to_arrow().to_pylist()]
    found = Texts.from_strings([word for row in rows for word in row])
    return found, Words(splits_of(np.array(list(map(len, rows)))), found.bounds[:-1], found.bounds[1:])
