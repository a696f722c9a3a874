"""The normalizers of a tokenizer.json that work a character at a time, as tables read from the library."""

import base64
import functools
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from tokenmill.arrays.batch import CODE_POINTS
from tokenmill.engine import characters
from tokenmill.engine.build import require
from tokenmill.engine.characters import CharacterSet
from tokenmill.engine.neighbours import ANYTHING, Neighbours
from tokenmill.engine.normalize import Normalization
from tokenmill.engine.trie import build_trie
from tokenmill.tokenizers.huggingface.config import Config, normalize_with

_COMPOSING = {"NFC", "NFKC"}
_BY_CHARACTER = {*_COMPOSING, "NFD", "NFKD", "BertNormalizer", "Lowercase", "StripAccents", "Nmt"}
# Beyond marks and format characters, what can join the character before or after it in a grapheme cluster.
_ALSO_CLUSTERING = "\u0d4e\u0e33\u0eb3\uff9e\uff9f\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"
_SHORT_CLUSTER = 6  # `Precompiled` looks up a cluster of fewer bytes whole
_HANGUL_LETTERS = slice(0x1100, 0x1200)  # composed by arithmetic, so no table lists their pairs


def read_normalizers(steps: Sequence[Config]) -> Normalization:
    kinds = [step["type"] for step in steps]
    if not steps:
        return Normalization.plain({})
    require(kinds == ["Precompiled"] or set(kinds) <= _BY_CHARACTER)
    replacements: dict[str, str] = characters.from_library("replacements", lambda: _replacements(steps), steps)
    if kinds == ["Precompiled"]:
        require(replacements.get("\r", "\r") == normalize_with(list(steps))("\r\n"))
        return _precompiled(replacements, base64.b64decode(steps[0]["precompiled_charsmap"]))
    if kinds in (["NFC"], ["NFKC"]):
        composing: Normalization = characters.from_library("composing", lambda: _composing(replacements), kinds)
        return composing
    if _COMPOSING.intersection(kinds):
        return Normalization(replacements, _non_starters() | _second_halves())
    if not any(map(_decomposes, steps)):
        return Normalization.plain(replacements)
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


def _composing(replacements: dict[str, str]) -> Normalization:
    """NFC and NFKC leave marks alone if they are in order, and none of them composes with what it follows."""
    leaves, tolerates = np.zeros(CODE_POINTS, np.uint8), np.full(CODE_POINTS, ANYTHING, np.uint8)
    whole, pairs = np.ones(CODE_POINTS, np.bool_), []
    for point, character in enumerate(characters.every_character()):
        if rank := unicodedata.combining(character):
            leaves[point] = tolerates[point] = rank
        if parts := unicodedata.decomposition(character).split():
            whole[point], leaves[point] = False, unicodedata.combining(unicodedata.normalize("NFD", character)[-1])
            if len(parts) == 2 and not parts[0].startswith("<"):
                pairs.append("".join(chr(int(part, 16)) for part in parts))
    # A second half can reach past other marks, which a pair would not show.
    tolerates[_second_halves()] = 0
    leaves[characters.code_points("".join(replacements))] = ANYTHING
    whole[_HANGUL_LETTERS] = False
    contextual = (_non_starters() | _second_halves()) & ~whole
    return Normalization(replacements, contextual, Neighbours(leaves, tolerates, build_trie(dict.fromkeys(pairs, 0))))


def _precompiled(replacements: dict[str, str], charsmap: bytes) -> Normalization:
    """A short cluster that starts with some rule's key is replaced whole. Any other goes a character at a time."""
    widths = np.searchsorted([0, 0x80, 0x800, 0x10000], np.arange(CODE_POINTS), "right").astype(np.uint8)
    leaves, replaced = np.zeros(CODE_POINTS, np.uint8), characters.code_points("".join(replacements))
    leaves[replaced] = _SHORT_CLUSTER - widths[replaced]
    tolerates = np.where(_clustering(), widths, ANYTHING).astype(np.uint8)
    starts: Mapping[str, int] = characters.from_library("rule-starts", lambda: _rule_starts(charsmap), charsmap)
    neighbours = Neighbours(leaves, tolerates, build_trie(starts))
    return Normalization(replacements, np.zeros(CODE_POINTS, np.bool_), neighbours, precompiled=True)


def _rule_starts(charsmap: bytes) -> dict[str, int]:
    """The first two characters of each key that fits a short cluster."""
    from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2

    spec = sentencepiece_model_pb2.NormalizerSpec(precompiled_charsmap=charsmap)  # type: ignore[attr-defined]
    rules = SentencePieceNormalizer(normalizer_spec=spec).decompile()
    return {key[:2]: 0 for key, target in rules if len(key.encode()) < _SHORT_CLUSTER and (key[1:] or key == target)}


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
