"""GPT-2's printable spelling of bytes."""

_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_MOVED = iter(range(0x100, 0x200))
ALPHABET = "".join(chr(byte if byte in _PRINTABLE else next(_MOVED)) for byte in range(256))
"""By byte. A printable one stands for itself, and the others take the characters from U+0100 on, in order."""
