"""Code points and their byte positions from CPython's codecs, which define the right result."""

import codecs
import functools
import re
from itertools import accumulate
from typing import cast

from tokenmill.errors import ConfigError

ILL_FORMED = -1
UNITS = {"utf-8": 1, **{f"utf-{8 * unit}{order}": unit for unit in (2, 4) for order in ("", "-be", "-le")}}
# Encodings in which a character's width does not depend on what came before it.
_STATELESS = re.compile(r"ascii|iso8859-\d+|cp(125\d|437|850|866|932|949)|koi8-.|mac-roman|shift_jis|gbk|gb2312|big5")
_SURROGATE = 0xD800


def _mark_ill_formed(error: UnicodeError) -> tuple[str, int]:
    """No valid text holds a lone surrogate, so one can stand for an ill-formed piece and carry its length."""
    piece = cast(UnicodeDecodeError, error)
    return chr(_SURROGATE + piece.end - piece.start), piece.end


codecs.register_error("tokenmill.mark", _mark_ill_formed)


def codec_name(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        name = ""
    if name not in UNITS and not _STATELESS.fullmatch(name):
        raise ConfigError(
            f"cannot decode the encoding {encoding!r} with offsets; expected UTF-8, UTF-16 or UTF-32 (plain, BE or "
            "LE), US-ASCII, ISO-8859-N, a Windows code page, SHIFT-JIS, GBK or Big5"
        )
    return name


def decode_pieces(data: bytes, codec: str) -> tuple[list[int], list[int]]:
    """Each character's code point, or `ILL_FORMED`, and the byte positions before, between and after them."""
    skipped = 0
    if codec in ("utf-16", "utf-32"):
        codec += "-le" if data.startswith("\ufeff".encode(f"{codec}-le")) else "-be"
        skipped = UNITS[codec] if data.startswith("\ufeff".encode(codec)) else 0
    text = data[skipped:].decode(codec, "tokenmill.mark")
    edges = list(accumulate(map(_widths(codec).__getitem__, text), initial=skipped))
    edges[0] = 0
    return [ILL_FORMED if _SURROGATE <= point < 0xE000 else point for point in map(ord, text)], edges


class _Widths(dict[str, int]):
    def __init__(self, codec: str) -> None:
        self._codec = codec

    def __missing__(self, character: str) -> int:
        is_mark = _SURROGATE <= ord(character) < 0xE000
        self[character] = ord(character) - _SURROGATE if is_mark else len(character.encode(self._codec))
        return self[character]


_widths = functools.cache(_Widths)
