"""What each character means for the end of a passage."""

import functools
import unicodedata

import numpy as np
from numpy.typing import NDArray

# From PUNCTUATION on, a character can make the place after it better than any other inside a word.
OTHER, LOWER, UPPER, MARK, JOINER, LEADING_VOWEL, FLAG = range(7)
PUNCTUATION, CLOSER, COMMA, STOP, WIDE_COMMA, WIDE_STOP, WHITE, NEWLINE = range(7, 15)

_LISTED = {
    MARK: "\u200c\u0e30\u0e32\u0e33\u0eb0\u0eb2\u0eb3\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff",
    JOINER: "\u200d\u094d\u09cd\u17d2",  # these hold to the characters on both sides
    LEADING_VOWEL: "เแโใไເແໂໃໄ",
    PUNCTUATION: "/\\-_&|=+>\u200b",
    CLOSER: "\"')]}*»”’」』）】》〉〕］",
    COMMA: ",;:–،؛",
    STOP: ".!?…‼؟۔։።",
    WIDE_COMMA: "，、；：—",  # the wide ones need no space after them
    WIDE_STOP: "。！？｡．।॥။។།",
    NEWLINE: "\n\v\f\r\x85\u2028\u2029",
}
_BY_CATEGORY = {"Ll": LOWER, "Lu": UPPER, "Mn": MARK, "Mc": MARK, "Me": MARK}


@functools.cache
def classes() -> NDArray[np.uint8]:
    """The class of each code point. White space is what `str.strip` removes."""
    table = np.zeros(0x110000, np.uint8)
    for first, stop in ((0, 0x3100), (0xFE00, 0xFE30)):
        characters = map(chr, range(first, stop))
        table[first:stop] = [
            WHITE if character.isspace() else _BY_CATEGORY.get(unicodedata.category(character), OTHER)
            for character in characters
        ]
    table[0x1F1E6:0x1F200] = FLAG  # two of these make one flag
    table[0xE0020:0xE01F0] = MARK  # tags and variation selectors
    for kind, listed in _LISTED.items():
        table[list(map(ord, listed))] = kind
    return table
