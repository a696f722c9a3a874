"""Unicode decoding and two tokenizers over bytes, as in TensorFlow and TensorFlow Text."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NoReturn, Unpack

import numpy as np
import pyarrow as pa

from tokenmill.arrays.batch import CODE_POINTS, Encoded, OffsetUnit, Texts, Wanted
from tokenmill.errors import ConfigError, InputError, RowError
from tokenmill.tokenizers import columns
from tokenmill.tokenizers.base import Common, FastPath, Tokenizer
from tokenmill.tokenizers.columns import Pieces
from tokenmill.tokenizers.decoding import ILL_FORMED, UNITS, codec_name, decode_pieces
from tokenmill.tokenizers.word_level import WordTokenizer

WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_WORD = re.compile(f"[^{WHITE_SPACE}]+")
_REPLACEMENT = 0xFFFD


class _OverBytes(Tokenizer):
    """The Python forms take bytes, or a string for its UTF-8, in lists nested to any depth, or an Arrow column."""

    takes = "bytes"
    _matches_special_itself = True  # as whole words, by the vocabulary

    def _split_bytes(self, data: bytes, unit: OffsetUnit) -> Pieces:
        raise NotImplementedError

    def _split(self, text: str | bytes, wanted: Wanted) -> Pieces:
        return self._split_bytes(text.encode() if isinstance(text, str) else text, wanted.offsets)

    def _values(self, encoded: Encoded) -> list[Any]:
        raise NotImplementedError

    def tokenize(self, strings: Any) -> Any:
        """The tokens, nested as the input is and one level more."""
        return self._nested(strings, "none")[0]

    def tokenize_with_offsets(self, strings: Any) -> tuple[Any, Any, Any]:
        """The tokens, their starts and their ends, in bytes."""
        tokens, starts, ends = self._nested(strings, "byte")
        return tokens, starts, ends

    def _nested(self, strings: Any, unit: OffsetUnit) -> list[Any]:
        if isinstance(strings, pa.Array | pa.ChunkedArray | np.ndarray):
            strings = columns.as_array(strings).to_pylist() if not isinstance(strings, np.ndarray) else strings.tolist()
        leaves: list[bytes] = []
        _map_strings(strings, lambda leaf: leaves.append(leaf.encode() if isinstance(leaf, str) else bytes(leaf)))
        texts = Texts(np.frombuffer(b"".join(leaves), np.uint8), np.cumsum([0, *map(len, leaves)], dtype=np.int64))
        wanted = Wanted(unit, tokens=isinstance(self, WordTokenizer))
        encoded = (self.encode_flat if self._engine_pays(len(texts.data)) else self.encode_with_library)(texts, wanted)
        flat = [self._values(encoded), *(part.tolist() for part in (encoded.starts, encoded.ends) if part is not None)]
        return [_refill(strings, iter(columns.rows_of(values, encoded.row_splits))) for values in flat]


class _CodePoints(_OverBytes):
    encoding, errors, replacement_char, replace_control_characters = "utf-8", "replace", _REPLACEMENT, False

    @property
    def max_id(self) -> int:
        return CODE_POINTS - 1

    def _split_bytes(self, data: bytes, unit: OffsetUnit) -> Pieces:
        points, edges = decode_pieces(data, self.encoding)
        if self.errors == "strict" and ILL_FORMED in points:
            raise InputError(self._invalid_at(edges[points.index(ILL_FORMED)]))
        spans = list(pairwise(edges if unit == "byte" else range(len(edges))))
        first_kept = 0x20 if self.replace_control_characters else 0
        if self.errors == "ignore":
            spans = [span for point, span in zip(points, spans, strict=True) if point >= first_kept]
            points = [point for point in points if point >= first_kept]
        else:
            points = [point if point >= first_kept else self.replacement_char for point in points]
        return Pieces(self._to_tokens(points), points, spans, range(len(points)))

    def _build_engine(self) -> FastPath | None:
        if self.encoding not in UNITS:
            return None
        from tokenmill.engine.unicode import DROP, FAIL, Decoder, Decoding

        replacement = DROP if self.errors == "ignore" else self.replacement_char
        decoding = Decoding(
            unit=UNITS[self.encoding],
            big_endian=not self.encoding.endswith("le"),
            reads_mark=self.encoding in ("utf-16", "utf-32"),
            for_ill_formed=FAIL if self.errors == "strict" else replacement,
            for_controls=replacement,
            first_kept=0x20 if self.replace_control_characters else 0,
        )
        return Decoder(decoding, self._refuse)

    def _refuse(self, texts: Texts, row: int) -> NoReturn:
        points, edges = decode_pieces(texts.data[texts.bounds[row] : texts.bounds[row + 1]].tobytes(), self.encoding)
        raise RowError(row, self._invalid_at(edges[points.index(ILL_FORMED)]))

    def _invalid_at(self, position: int) -> str:
        return f"the bytes at position {position} are not valid {self.encoding}"

    def _values(self, encoded: Encoded) -> list[Any]:
        assert encoded.ids is not None
        return list(encoded.ids.tolist())

    def _to_tokens(self, ids: Sequence[int]) -> list[str]:
        return [chr(point if 0 <= point < 0xD800 or 0xE000 <= point < CODE_POINTS else _REPLACEMENT) for point in ids]

    def _join(self, tokens: Sequence[str]) -> str:
        return "".join(tokens)

    def detokenize(self, points: Any) -> Any:
        """The UTF-8 of each innermost list of code points, with U+FFFD for a value that is not a character."""
        points = points.tolist() if hasattr(points, "tolist") else points
        if points is None:
            return None
        if all(isinstance(point, Integral) for point in points):
            return self._join_ids(points).encode()
        return [self.detokenize(row) for row in points]


class UnicodeCharTokenizer(_CodePoints):
    """Each code point of UTF-8 text is a token, and is its own id."""

    def __init__(self, **common: Unpack[Common]) -> None:
        super().__init__(**common)


class UnicodeDecoder(_CodePoints):
    """Code points from bytes in `encoding`. `errors` is replace, ignore or strict."""

    _ALWAYS_IN_FINGERPRINT = (
        *Tokenizer._ALWAYS_IN_FINGERPRINT,
        *("encoding", "errors", "replacement_char", "replace_control_characters"),
    )

    def __init__(
        self,
        encoding: str = "UTF-8",
        errors: str = "replace",
        replacement_char: int = _REPLACEMENT,
        replace_control_characters: bool = False,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(**common)
        if errors not in ("replace", "ignore", "strict"):
            raise ConfigError(f"errors must be replace, ignore or strict, not {errors!r}")
        if not 0 <= replacement_char < CODE_POINTS:
            raise ConfigError(f"replacement_char must be a code point from 0 to 0x10FFFF, not {replacement_char}")
        self.encoding, self.errors = codec_name(encoding), errors
        self.replacement_char, self.replace_control_characters = int(replacement_char), replace_control_characters

    def decode(self, tokens: Any, skip_special_tokens: bool | None = None) -> Any:
        """The code points of encoded strings. Code points, given instead, come back as text."""
        first = tokens
        while isinstance(first, list | tuple):
            first = next((item for item in first if item != []), None)
        return super().decode(tokens) if isinstance(first, Integral) else self.tokenize(tokens)

    def decode_with_offsets(self, strings: Any) -> tuple[Any, Any]:
        """The code points, and the byte at which each starts."""
        return self.tokenize_with_offsets(strings)[:2]


def unicode_decode(strings: Any, encoding: str, *args: Any, **options: Any) -> Any:
    """The code points of bytes, or of lists of them nested to any depth. The options are `UnicodeDecoder`'s."""
    return UnicodeDecoder(encoding, *args, **options).tokenize(strings)


def unicode_decode_with_offsets(strings: Any, encoding: str, *args: Any, **options: Any) -> tuple[Any, Any]:
    """As `unicode_decode`, with the byte at which each code point starts."""
    return UnicodeDecoder(encoding, *args, **options).decode_with_offsets(strings)


class WhitespaceTokenizer(_OverBytes, WordTokenizer):
    """The runs between Unicode's White_Space characters. In a token, ill-formed bytes show as U+FFFD."""

    def find_tokens(self, text: str) -> list[str]:
        return _WORD.findall(text)

    def _split_bytes(self, data: bytes, unit: OffsetUnit) -> Pieces:
        text = data.decode(errors="replace")
        tokens = self.find_tokens(text)
        spans = None if unit == "none" else [word.span() for word in _WORD.finditer(text)]
        if spans and unit == "byte" and not data.isascii():
            edges = decode_pieces(data, "utf-8")[1]
            spans = [(edges[start], edges[end]) for start, end in spans]
        return Pieces(tokens, None if self.vocab is None else self._ids_of(tokens), spans, range(len(tokens)))

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.unicode import WhiteSpaceSplitter

        return WhiteSpaceSplitter()

    def _values(self, encoded: Encoded) -> list[Any]:
        assert encoded.tokens is not None
        return list(encoded.tokens.cast(pa.large_binary()).to_pylist())


def _map_strings(nested: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(nested, str | bytes | bytearray):
        return convert(nested)
    if nested is None:
        return None
    if not isinstance(nested, list | tuple):
        raise TypeError(f"expected bytes, strings or lists of them, found {type(nested).__name__}")
    return [_map_strings(item, convert) for item in nested]


def _refill(nested: Any, rows: Iterator[list[Any]]) -> Any:
    return _map_strings(nested, lambda _: next(rows))
