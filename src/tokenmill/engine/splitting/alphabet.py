"""The classes of characters that a split tells apart, as the library's own regex engine sees them."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import normalizers, pre_tokenizers

from tokenmill.arrays.batch import CODE_POINTS, Int64s
from tokenmill.engine.characters import Classes, code_points, text_of
from tokenmill.engine.splitting.bimachine import number_rows
from tokenmill.engine.splitting.syntax import Character
from tokenmill.engine.unsupported import require

# What pre-tokenizers without a pattern look for. They go by other Unicode tables than the regex engine does.
DIGIT, PUNCTUATION, WHITE_SPACE, WORD = (Character(f"<{name}>") for name in ("digit", "mark", "space", "word"))
_MAX_CLASSES = 250
_FAR = re.compile(r"[\U00040000-\U0010ffff]|\\x\{0*[1-9a-fA-F][0-9a-fA-F]{4}|\\[0o]")


class Alphabet(NamedTuple):
    classes: Classes  # by code point
    size: int
    members: dict[Character, NDArray[np.bool_]]  # by class


def build_alphabet(characters: Collection[Character], pairs: Iterable[tuple[Character, Character]]) -> Alphabet:
    """`pairs` are matched in a row without regard to case."""
    points = _worth_asking(any(_FAR.search(character.source) for character in characters))
    text = text_of(points)
    matched = {character: _matched(character, text, points) for character in dict.fromkeys(characters)}
    table = np.array([np.zeros(len(points), np.bool_), *matched.values()])
    runs = np.flatnonzero(np.append(True, (table[:, 1:] != table[:, :-1]).any(axis=0)))
    numbers, firsts = number_rows(table[:, runs].T)
    require(len(firsts) <= _MAX_CLASSES, f"a split with more than {_MAX_CLASSES} classes of characters")
    classes = np.repeat(numbers.astype(np.uint8), np.diff(points[runs], append=CODE_POINTS))
    members = {character: found[runs[firsts]] for character, found in matched.items()}
    _refuse_long_foldings(classes, members, pairs)
    return Alphabet(classes, len(firsts), members)


def _worth_asking(everything: bool) -> Int64s:
    """Most planes are empty or private, and there each code point is like the last of these before it."""
    asked = np.full(CODE_POINTS, everything)
    asked[:0x40000] = asked[0xE0000:0xE1001] = asked[::0x10000] = asked[0xFFFE::0x10000] = True
    asked[0xD800:0xE000] = False
    return np.flatnonzero(asked)


def _matched(character: Character, text: str, points: Int64s) -> NDArray[np.bool_]:
    """Whether each character of `text` matches. They are distinct, with these code points."""
    if character == WORD:
        return _word_characters(text)
    if character == DIGIT:
        pieces = pre_tokenizers.Digits().pre_tokenize_str(text)
        others = "".join(piece for piece, _ in pieces[::2])  # digits and the rest take turns
    elif character in (PUNCTUATION, WHITE_SPACE):
        splitter = (
            pre_tokenizers.WhitespaceSplit() if character == WHITE_SPACE else pre_tokenizers.Punctuation("removed")
        )
        others = "".join(piece for piece, _ in splitter.pre_tokenize_str(text))
    else:
        expression = tokenizers.Regex(f"(?{'i' if character.any_case else ''}:{character.source})+")
        others = normalizers.Replace(expression, "").normalize_str(text)
    matched = np.ones(CODE_POINTS, np.bool_)
    matched[code_points(others)] = False
    return matched[points]


def _word_characters(text: str) -> NDArray[np.bool_]:
    """Those that the `Whitespace` pre-tokenizer keeps together with a letter."""
    splitter, words = pre_tokenizers.Whitespace(), np.zeros(len(text), np.bool_)
    for piece, (start, end) in splitter.pre_tokenize_str(text):
        words[start:end] = splitter.pre_tokenize_str("a" + piece[0])[0][1] == (0, 2)
    return words


@functools.cache
def _long_foldings() -> dict[str, str]:
    return {character: folded for character in map(chr, range(0x10000)) if len(folded := character.casefold()) > 1}


def _refuse_long_foldings(
    classes: Classes, members: dict[Character, NDArray[np.bool_]], pairs: Iterable[tuple[Character, Character]]
) -> None:
    """Without regard to case `ß` matches `ss` and the reverse, which tables over single characters cannot say."""

    def is_literal(character: Character) -> bool:
        return bool(re.fullmatch(r"[^.]|\[.\]|\\[xu].*", character.source))

    def fitting(character: Character, place: int | None) -> NDArray[np.bool_]:
        letters = (source if place is None else folded[place] for source, folded in _long_foldings().items())
        return members[character][classes[code_points("".join(letters))]]

    reason = "a case-insensitive {} in the split pattern, as one character can match two"
    for character in members:
        if character.any_case and (is_literal(character) or re.match(r"\[[^^]", character.source)):
            require(not fitting(character, None).any(), reason.format(character.source))
    for first, second in pairs:
        if is_literal(first) and is_literal(second):
            require(not (fitting(first, 0) & fitting(second, 1)).any(), reason.format(first.source + second.source))
