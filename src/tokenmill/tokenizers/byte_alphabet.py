"""GPT-2's printable spelling of bytes."""

from collections.abc import Callable, Iterable

from tokenmill.vocab.vocab import IdRangeError

_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_MOVED = iter(range(0x100, 0x200))
ALPHABET = "".join(chr(byte if byte in _PRINTABLE else next(_MOVED)) for byte in range(256))
"""By byte. A printable one stands for itself, and the others take the characters from U+0100 on, in order."""


class TokenBytes(dict[int, bytes]):
    """What each id decodes to, found on first use. Joining these is several times faster than the library's decoder."""

    def __init__(self, token_of: Callable[[int], str | None], max_id: int, omitted: Iterable[int]) -> None:
        super().__init__(dict.fromkeys(omitted, b""))
        self._token_of, self._max_id = token_of, max_id

    def __missing__(self, index: int) -> bytes:
        if not 0 <= index <= self._max_id:
            raise IdRangeError(index, self._max_id + 1)
        token = self._token_of(index) or ""
        spelled = [ALPHABET.find(character) for character in token]
        self[index] = token.encode() if -1 in spelled else bytes(spelled)  # an added token can be plain text
        return self[index]
