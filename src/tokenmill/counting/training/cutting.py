"""How each algorithm cuts text into words: as the model that it trains will."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from tokenmill.arrays.batch import Int64s, Texts, Words
from tokenmill.arrays.lists import splits_of
from tokenmill.counting.count_file import Origin
from tokenmill.counting.counters import add_words
from tokenmill.counting.options import TrainOptions
from tokenmill.engine.split_patterns import PATTERNS as NAMED_PATTERNS
from tokenmill.engine.split_patterns import split_expression

if TYPE_CHECKING:
    from tokenmill.counting.tally import Tally
    from tokenmill.engine.splitting.splitter import Splitter


def _expression(options: TrainOptions) -> str:
    return split_expression("gpt2" if options.split_pattern is None else options.split_pattern, "--split-pattern")


def _pattern(options: TrainOptions) -> str:
    """The expression's name if it has one. Counts files record it."""
    expression = _expression(options)
    return {known: name for name, known in NAMED_PATTERNS.items()}.get(expression, expression)


def normalizer(options: TrainOptions) -> Any:
    """The library's normalizer, or None. Unigram's belongs to sentencepiece, which applies it to the words."""
    if options.algorithm in ("bpe", "wordpiece"):
        return normalizers.BertNormalizer(lowercase=options.lowercase)
    return normalizers.Lowercase() if options.lowercase and options.algorithm == "byte-bpe" else None


def byte_pre_tokenizer(options: TrainOptions) -> Any:
    if _pattern(options) == "gpt2":
        return pre_tokenizers.ByteLevel(add_prefix_space=False)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([_splitter(_expression(options)), as_bytes])


def _splitter(expression: str) -> Any:
    return pre_tokenizers.Split(tokenizers.Regex(expression), "isolated")


@dataclass(frozen=True)
class WordCounter:
    """Counts the words that a model with these options is trained on."""

    options: TrainOptions
    binary = False

    def __post_init__(self) -> None:
        _pattern(self.options)

    @property
    def origin(self) -> Origin:
        if self.options.algorithm == "unigram":
            return Origin("words between white space", "words/whitespace")
        case = "lowercased " if self.options.lowercase else ""
        if self.options.algorithm != "byte-bpe":
            return Origin(f"BERT's {case}words", f"words/{case}bert")
        name = f"the {case}words of the pattern {_pattern(self.options)}"
        return Origin(name, f"words/{case}pattern/{_pattern(self.options)}")

    def add(self, tally: "Tally", texts: Texts, documents: Int64s) -> int:
        from tokenmill.counting.training.rewrite import rewrite
        from tokenmill.engine.words import split_bert, split_whitespace

        if (library := normalizer(self.options)) is not None:
            texts = rewrite(texts, library.normalize_str)
        if self.options.algorithm == "unigram":
            words = split_whitespace(texts)
        elif self.options.algorithm != "byte-bpe":
            words = split_bert(texts)
        elif splitter := _compiled(expression := _expression(self.options)):
            words = splitter.split(texts)
        else:
            texts, words = _split_with_library(texts, expression)
        return add_words(tally, texts, words, documents)


@functools.cache
def _compiled(expression: str) -> "Splitter | None":
    from tokenmill.engine.build import build_tables
    from tokenmill.engine.splitting.matching import Step
    from tokenmill.engine.splitting.splitter import build_splitter, compile_steps
    from tokenmill.engine.splitting.syntax import parse

    return build_tables(("split", expression), lambda: build_splitter(*compile_steps([Step(parse(expression))])))


def _split_with_library(texts: Texts, expression: str) -> tuple[Texts, Words]:
    split = _splitter(expression).pre_tokenize_str
    rows = [[word for word, _ in split(text)] for text in texts.to_arrow().to_pylist()]
    found = Texts.from_strings([word for row in rows for word in row])
    return found, Words(splits_of(np.array(list(map(len, rows)))), found.bounds[:-1], found.bounds[1:])
