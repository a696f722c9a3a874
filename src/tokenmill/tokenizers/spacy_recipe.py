"""Where spaCy's rule-based tokenizer lets a text be cut. Each distinct span then goes to spaCy once."""

from itertools import pairwise
from typing import Any

import numpy as np

from tokenmill.engine import characters
from tokenmill.engine.build import require
from tokenmill.engine.cut import CutRules, Rule, build_rules

# The bits of a class: it is a letter; it can go on a special case after a letter; it can after anything else.
_LETTER, _AFTER_LETTER, _AFTER_OTHER = 1, 2, 4
_SPACE, _WHITE = 8, 9


def cut_rules(library: Any) -> CutRules:
    """spaCy splits at white space first, and swallows one space after a word.

    Its last pass looks for the special cases as runs of tokens, across such a space too. A match there changes nothing
    itself, but can hide one that it overlaps.
    """
    from spacy.tokenizer import Tokenizer  # type: ignore[import-not-found]

    require(type(library) is Tokenizer)
    searches = ("prefix_search", "suffix_search", "infix_finditer", "token_match", "url_match")
    without_cases = Tokenizer(library.vocab, **{name: getattr(library, name) for name in searches})
    classes = characters.stored_set("letters", lambda character: character.isalpha()).astype(np.uint8)
    for case in library.rules or ():
        for left, right in pairwise(token.text for token in without_cases(case)):
            require(not left.isspace() and not right.isspace())
            classes[ord(right[0])] |= _AFTER_LETTER if classes[ord(left[-1])] & _LETTER else _AFTER_OTHER
    classes[characters.python_spaces()] = _WHITE
    classes[ord(" ")] = _SPACE
    solid, white = set(range(_SPACE)), {_SPACE, _WHITE}

    def without(bit: int) -> set[int]:
        return {found for found in solid if not found & bit}

    return build_rules(
        classes,
        [
            Rule({_SPACE}, without(_AFTER_LETTER) | white, before_left=solid - without(_LETTER)),
            Rule({_SPACE}, without(_AFTER_OTHER) | white, before_left=without(_LETTER)),
            Rule(solid, {_WHITE}),
            Rule({_WHITE}, solid),
            Rule({_SPACE}, solid, before_left=white),
        ],
    )
