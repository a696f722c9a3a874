"""Decoding by joining each id's text, found on first use. That is several times faster than the libraries' decoders."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tokenmill.tokenizers.byte_alphabet import ALPHABET
from tokenmill.vocab.vocab import IdRangeError

T = TypeVar("T")
Decode = Callable[[Sequence[int]], str]


class _ById(dict[int, T]):
    def __init__(self, find: Callable[[int], T]) -> None:
        self._find = find

    def __missing__(self, index: int) -> T:
        self[index] = self._find(index)
        return self[index]


def check_range(ids: Sequence[int], size: int) -> None:
    if ids and not 0 <= min(ids) <= max(ids) < size:
        raise IdRangeError(next(index for index in ids if not 0 <= index < size), size)


def joining_bytes(token_of: Callable[[int], str]) -> Decode:
    """For tokens in GPT-2's spelling of bytes."""

    def as_bytes(index: int) -> bytes:
        token = token_of(index)
        spelled = [ALPHABET.find(character) for character in token]
        return token.encode() if -1 in spelled else bytes(spelled)  # an added token can be plain text

    find = _ById(as_bytes).__getitem__
    return lambda ids: b"".join(map(find, ids)).decode(errors="replace")


def joining_text(decode: Decode, later_text: Callable[[int], str | None]) -> Decode:
    """For a decoder in which a token's text depends only on whether it is the first.

    `later_text` gives that of one that is not, or None if its neighbours matter, as they do to a byte.
    """
    first, later = _ById(lambda index: decode([index])), _ById(later_text)

    def join(ids: Sequence[int]) -> str:
        texts = list(map(later.__getitem__, ids))
        for at, index in enumerate(ids):
            if first[index] and texts[at] is not None:
                texts[at] = first[index]
                break
            if texts[at] != "":  # a space that is dropped, perhaps with the next
                return decode(ids)
        try:
            return "".join(texts)  # type: ignore[arg-type]
        except TypeError:
            return decode(ids)

    return join
