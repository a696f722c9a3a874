"""Sets of characters as the `tokenizers` library sees them, whose Unicode version is not Python's."""

import functools
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import pre_tokenizers

from tokenmill.arrays.batch import CODE_POINTS
from tokenmill.kernels import store

Classes = NDArray[np.uint8]
"""A small number for each code point."""
CharacterSet = NDArray[np.bool_]

# The classes of pre-tokenizers that need no pattern. An opener starts a word, and punctuation is a word alone.
WORD, OPENER, PUNCTUATION, WHITE = range(4)


def from_library(name: str, compute: Callable[[], Any], *key: object) -> Any:
    """Asking the library about every character takes a second or more, so keep the answer."""
    return store.stored(name, (tokenizers.__version__, unicodedata.unidata_version, key), compute)


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def text_of(points: NDArray[Any]) -> str:
    return points.astype(np.uint32).tobytes().decode("utf-32-le")


@functools.cache
def every_character() -> str:
    """Character `i` is code point `i`, but a private-use character stands in for each surrogate."""
    points = np.arange(CODE_POINTS)
    points[0xD800:0xE000] = 0xE000
    return text_of(points)


def stored_set(name: str, test: Callable[[str], object]) -> CharacterSet:
    """The characters that pass a test."""
    key = store.source_digest(test.__code__.co_filename)
    found: CharacterSet = from_library(name, lambda: np.fromiter(map(test, every_character()), np.bool_), key)
    return found


@functools.cache
def python_spaces() -> CharacterSet:
    return stored_set("spaces", lambda character: character.isspace())


def _pieces(splitter: Any) -> list[tuple[int, int]]:
    return [span for _, span in splitter.pre_tokenize_str(every_character())]


def _covered(spans: list[tuple[int, int]]) -> CharacterSet:
    found = np.zeros(CODE_POINTS, np.bool_)
    for start, end in spans:
        found[start:end] = True
    return found


def _isolated(splitter: Any, candidates: CharacterSet) -> CharacterSet:
    """The candidates that the splitter parts from a letter."""
    points = np.flatnonzero(candidates)
    probe = text_of(np.column_stack([np.full_like(points, ord("a")), points]).ravel()) + "a"
    found = np.zeros(CODE_POINTS, np.bool_)
    found[[ord(piece) for piece, (start, _) in splitter.pre_tokenize_str(probe) if start % 2]] = True
    return found


def _alone(splitter: Any) -> CharacterSet:
    """The characters that the splitter makes pieces of their own."""
    return _isolated(splitter, _covered([(start, end) for start, end in _pieces(splitter) if end == start + 1]))


@functools.cache
def bert_classes() -> Classes:
    def compute() -> Classes:
        splitter = pre_tokenizers.BertPreTokenizer()
        classes = np.where(_covered(_pieces(splitter)), WORD, WHITE).astype(np.uint8)
        classes[_alone(splitter)] = PUNCTUATION
        return classes

    classes: Classes = from_library("bert-classes", compute)
    return classes
