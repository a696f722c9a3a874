import random

import pyarrow as pa
import pytest

import tokenmill
from tokenmill.errors import InputError
from tokenmill.tokenizers.unicode import WHITE_SPACE, unicode_decode, unicode_decode_with_offsets

UTF = ["UTF-8", "UTF-16", "UTF-16-BE", "UTF-16-LE", "UTF-32", "UTF-32-BE", "UTF-32-LE"]
EDGE_BYTES = bytes.fromhex(
    "00 00 01 10 11 1c 1f 20 41 7f 80 85 8f 90 9f a0 bf c0 c1 c2 d8 db dc df e0 e2 ed ef f0 f4 f5 fe ff"
)


def damaged_strings(encoding, count=400):
    rng = random.Random(encoding)
    whole = [
        text.encode(encoding, "ignore") for text in ["\ufeff", "é", "あ", "🦊", "\ufffd", "word " * 15, *WHITE_SPACE]
    ]
    parts = [*whole, *(bytes([byte]) for byte in EDGE_BYTES * 2)]
    return [b"".join(rng.choices(parts, k=rng.choice([0, 1, 2, 3, 5, 30]))) for _ in range(count)]


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16-BE", "UTF-32-LE", "US-ASCII", "ISO-8859-1", "SHIFT-JIS", "GBK"])
def test_each_start_is_where_python_decodes_that_character(encoding):
    for data in damaged_strings(encoding):
        points, starts = unicode_decode_with_offsets(data, encoding)
        assert points == list(map(ord, data.decode(encoding, "replace")))
        assert [ord(data[start:].decode(encoding, "replace")[0]) for start in starts] == points
        assert unicode_decode(data, encoding, "ignore") == list(map(ord, data.decode(encoding, "ignore")))


@pytest.mark.parametrize("encoding", UTF)
@pytest.mark.parametrize("options", [{}, {"errors": "ignore"}, {"replacement_char": 0xD800}])
@pytest.mark.parametrize("controls", [False, True])
def test_the_kernel_decodes_as_the_codecs_do(encoding, options, controls):
    column = pa.array(damaged_strings(encoding))
    fast, slow = (
        tokenmill.create("unicode_decode", encoding, replace_control_characters=controls, engine=engine, **options)
        for engine in (True, False)
    )
    assert fast.path_used == "engine"
    for wanted in [("byte", True, True), ("char",), ("none",)]:
        assert fast.encode_arrow(column, *wanted) == slow.encode_arrow(column, *wanted)


@pytest.mark.parametrize("engine", [True, False])
def test_strict_decoding_names_the_row_and_the_byte(engine):
    decoder = tokenmill.create("unicode_decode", errors="strict", engine=engine)
    with pytest.raises(InputError, match="row 1: the bytes at position 2 are not valid utf-8"):
        decoder.encode_arrow(pa.array([[b"ok", "\ufffd".encode()], [b"\xc3\xa9\xe2\x82"]]))


def test_a_byte_order_mark_serves_its_own_string_only():
    strings = [[b"\xff\xfea\0b\0", b"\0a"], [], [b""]]
    assert unicode_decode_with_offsets(strings, "utf-16") == ([[[97, 98], [97]], [], [[]]], [[[0, 4], [0]], [], [[]]])


def test_white_space_offsets_count_the_original_bytes():
    tokenizer = tokenmill.create("whitespace_bytes")
    assert tokenizer.tokenize_with_offsets(b"a\xe2\x82\xe3\x80\x80b\x1cc ") == (
        ["a\ufffd".encode(), b"b\x1cc"],
        [0, 6],
        [3, 9],
    )
    assert len(WHITE_SPACE) == 25


@pytest.mark.parametrize("valid_only", [True, False])
def test_the_white_space_kernel_splits_as_the_codecs_do(valid_only):
    strings = damaged_strings("UTF-8", 1500)
    column = pa.array([data.decode(errors="ignore").encode() for data in strings] if valid_only else strings)[7:]
    fast, slow = (tokenmill.create("whitespace_bytes", engine=engine) for engine in (True, False))
    assert fast.path_used == "engine"
    for unit in ("byte", "char", "none"):
        assert fast.encode_arrow(column, unit, word_ids=True) == slow.encode_arrow(column, unit, word_ids=True)


def test_characters_come_back_as_utf8():
    tokenizer = tokenmill.create("unicode_char")
    assert tokenizer.tokenize(pa.array([["é!"], None])) == [[[233, 33]], None]
    assert tokenizer.detokenize([[[233, -1], []], [[0xD800]]]) == [["é\ufffd".encode(), b""], ["\ufffd".encode()]]
