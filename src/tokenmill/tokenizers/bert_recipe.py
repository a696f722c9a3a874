"""The tokenizers of the original BERT release, and ONNX Runtime's WordPiece, whose characters are Python's."""

import unicodedata
from collections.abc import Callable

import numpy as np

from tokenmill.arrays.batch import CODE_POINTS
from tokenmill.engine import characters
from tokenmill.engine.characters import PUNCTUATION, WHITE, WORD, Classes
from tokenmill.engine.normalize import Normalization
from tokenmill.kernels import store
from tokenmill.tokenizers.word_level_recipe import Splitting


def at_spaces(only_ascii_space: bool) -> Splitting:
    classes = np.full(CODE_POINTS, WORD, np.uint8)
    classes[ord(" ") if only_ascii_space else characters.python_spaces()] = WHITE
    return Splitting(Normalization.plain({}), classes)


def basic(rewrite: Callable[[str, bool], str], is_punctuation: Callable[[str], bool], lowercase: bool) -> Splitting:
    """`rewrite` gives what one character becomes, with a space wherever that ends a word."""

    def compute() -> Splitting:
        everything = characters.every_character()
        replacements = {source: target for source in everything if (target := rewrite(source, lowercase)) != source}
        classes: Classes = np.where(np.fromiter(map(is_punctuation, everything), np.bool_), PUNCTUATION, WORD).astype(
            np.uint8
        )
        classes[ord(" ")] = WHITE
        contextual, glued = np.zeros((2, CODE_POINTS), np.bool_)
        if lowercase:
            # Marks that are kept get sorted. A capital sigma is lowered by what is beside it, past some punctuation.
            for point, source in enumerate(everything):
                contextual[point] = any(map(unicodedata.combining, replacements.get(source, source)))
                glued[point] = f"aΣ{source}a".lower()[1] == "σ" and f"aΣ{source}".lower()[1] == "ς"
            contextual[ord("Σ")] = True
        return Splitting(Normalization(replacements, contextual), classes, glued)

    found: Splitting = characters.from_library(
        "bert-basic", compute, lowercase, store.source_digest(rewrite.__code__.co_filename)
    )
    return found
