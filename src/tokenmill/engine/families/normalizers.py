"""The normalizers of a tokenizer.json that work a character at a time, as tables read from the library."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.engine import characters
from tokenmill.engine.batch import CODE_POINTS
from tokenmill.engine.build import require
from tokenmill.engine.characters import CharacterSet
from tokenmill.tokenizers.hf_config import Config, normalize_with

_COMPOSING = {"NFC", "NFKC"}
_BY_CHARACTER = {*_COMPOSING, "NFD", "NFKD", "BertNormalizer", "Lowercase", "StripAccents", "Nmt"}
# Beyond marks and format characters, what can join the character before or after it in a grapheme cluster.
_ALSO_CLUSTERING = "\u0d4e\u0e33\u0eb3\uff9e\uff9f\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"


class Normalization(NamedTuple):
    replacements: dict[str, str]
    contextual: CharacterSet
    """Characters whose result, or whose neighbour's, depends on what they stand beside."""
    clustering: CharacterSet | None = None


def read_normalizers(steps: Sequence[Config]) -> Normalization:
    kinds = {step["type"] for step in steps}
    nothing = np.zeros(CODE_POINTS, np.bool_)
    if not steps:
        return Normalization({}, nothing)
    precompiled = len(steps) == 1 and kinds == {"Precompiled"}
    require(precompiled or kinds <= _BY_CHARACTER)
    replacements: dict[str, str] = characters.from_library("replacements", lambda: _replacements(steps), steps)
    if precompiled:
        require(replacements.get("\r", "\r") == normalize_with(list(steps))("\r\n"))
        return Normalization(replacements, nothing, _clustering())
    if kinds & _COMPOSING:
        return Normalization(replacements, _non_starters() | _second_halves())
    if not any(map(_decomposes, steps)):
        return Normalization(replacements, nothing)
    # Decomposing sorts the marks, which matters only for those that are kept.
    contextual = _non_starters().copy()
    contextual[[ord(source) for source, target in replacements.items() if not target]] = False
    return Normalization(replacements, contextual)


def _decomposes(step: Config) -> bool:
    if step["type"] == "BertNormalizer":
        return bool(step["lowercase"] if step.get("strip_accents") is None else step["strip_accents"])
    return step["type"] in ("NFD", "NFKD")


def _replacements(steps: Sequence[Config]) -> dict[str, str]:
    normalize, everything = normalize_with(list(steps)), characters.every_character()
    found = {}
    for first in range(0, CODE_POINTS, 256):
        page = everything[first : first + 256]
        if normalize(page) != page:
            found.update({source: target for source in page if (target := normalize(source)) != source})
    return found


def _first_part(character: str) -> str:
    return unicodedata.normalize("NFKD", character)[0]


@functools.cache
def _non_starters() -> CharacterSet:
    return characters.stored_set("non-starters", lambda character: unicodedata.combining(_first_part(character)))


@functools.cache
def _second_halves() -> CharacterSet:
    """Characters that can compose with the one before them."""

    @functools.cache
    def halves() -> set[str]:
        parts = (unicodedata.normalize("NFD", character) for character in characters.every_character())
        return {half for decomposed in parts for half in decomposed[1:]}

    return characters.stored_set("second-halves", lambda character: _first_part(character) in halves())


@functools.cache
def _clustering() -> CharacterSet:
    def clusters(character: str) -> bool:
        return unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf", "Cn") or character in _ALSO_CLUSTERING

    return characters.stored_set("clustering", clusters)
