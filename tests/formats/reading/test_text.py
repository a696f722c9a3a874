import pytest
from support.reading import read, save

from tokenmill.errors import InputError

CONTENT = "\ufeff one \r\ntwo\u2028\x0b\rstill\r\n \t\r\n\r\nthree"


@pytest.mark.parametrize(
    ("options", "texts", "blank_lines"),
    [
        ({}, [" one ", "two\u2028\x0b\rstill", "three"], 2),
        ({"keep_blank_lines": True}, [" one ", "two\u2028\x0b\rstill", " \t", "", "three"], 0),
        ({"text_unit": "paragraph"}, [" one \r\ntwo\u2028\x0b\rstill", "three"], 2),
        ({"text_unit": "file"}, [CONTENT[1:]], 0),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-32-be", "gb18030"])
def test_documents_are_as_stored(tmp_path, options, texts, blank_lines, encoding):
    result = read(save(tmp_path / "a.txt", CONTENT.encode(encoding)), encoding=encoding, **options)
    assert (result.texts, result.counts.blank_lines) == (texts, blank_lines)


def test_an_empty_file_has_no_lines_but_is_a_document(tmp_path):
    path = save(tmp_path / "a.txt", "")
    assert (read(path).texts, read(path, text_unit="file").texts) == ([], [""])


@pytest.mark.parametrize(("encoding", "first"), [("utf-8", b"caf\xc3\xa9"), ("cp1252", b"caf\xe9")])
def test_a_byte_that_the_encoding_lacks_spoils_one_line(tmp_path, encoding, first):
    result = read(save(tmp_path / "a.txt", first + b"\nbad \x81\nlast\n"), encoding=encoding, on_error="skip")
    assert (result.texts, [reject.line for reject in result.rejects]) == (["café", "last"], [2])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("one\ntwo\n".encode("utf-16"), "--encoding utf-16"),
        ("one\ntwo\n".encode("utf-16-be"), "UTF-16"),
        (b"one\rtwo\r", "carriage return alone"),
        (b"\x1f\x8b\x08\0abc", "--input-compression gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(save(tmp_path / "a.txt", content), on_error="skip")
