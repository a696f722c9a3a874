"""Decoding by joining each id's text, found on first use. That is faster than the decoders of `tokenizers`.

`token_of` gives an empty string for an id that is left out.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tokenmill.tokenizers.byte_alphabet import ALPHABET

T = TypeVar("T")
Decode = Callable[[Sequence[int]], str]


class _ById(dict[int, T]):
    def __init__(self, find: Callable[[int], T]) -> None:
        self._find = find

    def __missing__(self, index: int) -> T:
        self[index] = self._find(index)
        return self[index]


def joining_bytes(token_of: Callable[[int], str]) -> Decode:
    """For tokens in GPT-2's spelling of bytes."""

    def as_bytes(index: int) -> bytes:
        token = token_of(index)
        spelled = [ALPHABET.find(character) for character in token]
        return token.encode() if -1 in spelled else bytes(spelled)  # an added token can be plain text

    find = _ById(as_bytes).__getitem__
    return lambda ids: b"".join(map(find, ids)).decode(errors="replace")


def joining_text(token_of: Callable[[int], str], decode: Callable[[list[str]], str]) -> Decode:
    """For a decoder in which a token's text depends only on whether it is the first."""
    first = _ById(lambda index: decode([token]) if (token := token_of(index)) else None)
    later = _ById(lambda index: decode(["", token]) if (token := token_of(index)) else "").__getitem__

    def join(ids: Sequence[int]) -> str:
        for at, index in enumerate(ids):
            if (text := first[index]) is not None:
                return text + "".join(map(later, ids[at + 1 :]))
        return ""

    return join
