import codecs
import json
from decimal import Decimal

import pyarrow as pa
import pytest
from support.reading import json_lines, read, save

from tokenmill.errors import InputError
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks
from tokenmill.formats.reading.read import read_chunk

TEXTS = ["one", "", " two\r\nlines ", "\ufeff水车 🦊\u2028\x00"]
both_paths = pytest.mark.parametrize("compiled", [False, True])


@both_paths
@pytest.mark.parametrize(
    ("change", "blank_lines"),
    [
        (lambda data: codecs.BOM_UTF8 + data, 0),
        (lambda data: data.replace(b"\n", b"\n" + codecs.BOM_UTF8, 1), 0),
        (lambda data: data.replace(b"\n", b"\r\n"), 0),
        (lambda data: data.rstrip(), 0),
        (lambda data: b"\n" + data.replace(b"\n", b"\n \t\r\n"), 5),
        (lambda data: data.replace(b"{", b' \t{"score": NaN, '), 0),
    ],
)
def test_how_a_file_was_saved_changes_no_document(tmp_path, change, blank_lines, compiled):
    result = read(save(tmp_path / "a.JSONL", change(json_lines(*TEXTS))), compiled=compiled)
    assert (result.texts, result.counts.blank_lines) == (TEXTS, blank_lines)


@both_paths
def test_blank_lines_can_be_kept(tmp_path, compiled):
    path = save(tmp_path / "a.jsonl", b'{"text": "a", "n": 1}\n\n{"text": "b", "n": 2}\n')
    result = read(path, keep=("n",), keep_blank_lines=True, compiled=compiled)
    assert (result.texts, result.values("n")) == (["a", "", "b"], [1, None, 2])


@both_paths
def test_one_bad_byte_costs_one_record(tmp_path, compiled):
    lines = json_lines(*map(str, range(10_000))).splitlines(keepends=True)
    lines[5000] = b'{"text": "\xff"}\n'
    path = save(tmp_path / "a.jsonl", b"".join(lines))
    with pytest.raises(InputError, match=r"a\.jsonl, line 5001 .*not valid UTF-8"):
        read(path, compiled=compiled, chunk_size="20kB")
    result = read(path, on_error="skip", compiled=compiled, chunk_size="20kB")
    assert result.texts == [str(number) for number in range(10_000) if number != 5000]
    [reject] = result.rejects
    assert (reject.file, reject.line, reject.raw) == (str(path), 5001, b'{"text": "\xff"}')
    assert path.read_bytes()[reject.position :].startswith(reject.raw)


@both_paths
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (rb'{"text": "a\ud83db"}', "lone surrogate, U+D83D"),
        (b'{"text": null}', "'text' is null or missing"),
        (b'{"body": "a"}', "'text' is null or missing"),
        (b'{"text": 5}', "is a number, not a string"),
        (b'{"text": ["a"]}', "is a list, not a string"),
        (b'{"text": "a", "other": "\xc3"}', "not valid UTF-8"),
        (b'{"text": "a"} {"text": "b"}', "Extra data"),
        (b'{"text": "a"}\r{"text": "b"}', "carriage return alone"),
        (b'{"text": "a', "Unterminated string"),
        (b'{"text": "a\tb"}', "control character"),
        (b"null", "not a JSON object"),
        (b'{"text": "a", "x": ' + b"[" * 128 + b"]" * 128 + b"}", "nested more than 128"),
        (b"[" * 2_000_000, "nested more than 128"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_record_leaves_its_neighbours_alone(tmp_path, line, reason, compiled):
    path = save(tmp_path / "a.jsonl", json_lines("first") + line + b"\n" + json_lines("last"))
    result = read(path, on_error="skip", compiled=compiled)
    assert result.texts == ["first", "last"]
    [reject] = result.rejects
    assert (reject.line, reject.raw) == (2, line)
    assert reason in reject.reason


@both_paths
def test_brackets_in_strings_are_not_depth(tmp_path, compiled):
    record = {"text": '\\"[{' * 500, "x": json.loads("[" * 127 + "]" * 127)}
    assert read(save(tmp_path / "a.jsonl", json_lines(record)), compiled=compiled).texts == [record["text"]]


@both_paths
def test_nested_and_several_text_columns(tmp_path, compiled):
    records = [{"old": {"body": "x"}, "meta": {"body": "a"}, "to": "b"}, {"meta.body": "c", "to": "d"}]
    path = save(tmp_path / "a.jsonl", json_lines(*records, {"meta": {"body": "e"}}))
    result = read(path, text_column="meta.body", texts=["to"], on_error="skip", compiled=compiled)
    assert (result.texts, result.values("to"), result.counts.rejected) == (["a", "c"], ["b", "d"], 1)


def test_a_text_column_of_lists(tmp_path):
    rows = ["stray", [1, 2], [], [3, None], [4]]
    result = read(save(tmp_path / "a.jsonl", json_lines(*({"text": row} for row in rows))), on_error="skip")
    assert (result.texts, [reject.line for reject in result.rejects]) == ([[1, 2], [], [4]], [1, 4])


def test_an_unknown_column_names_those_there_are(tmp_path):
    path = save(tmp_path / "a.jsonl", json_lines({"id": 1, "Text": "a"}))
    with pytest.raises(InputError, match=r"no column 'text'; the columns are 'id', 'Text'; did you mean 'Text'"):
        read(path)
    with pytest.raises(InputError, match="no column 'url'"):
        read(path, text_column="Text", keep=("url",))


def test_mostly_bad_input_stops_a_run_that_skips(tmp_path):
    path = save(tmp_path / "a.jsonl", json_lines("good") + b"{}\n" * 2000)
    with pytest.raises(InputError, match=r"2,000 of 2,001 records are bad.*null or missing"):
        read(path, on_error="skip")
    assert read(path, on_error="skip", max_rejected=1).texts == ["good"]


@both_paths
@pytest.mark.parametrize(
    ("first", "second", "kind", "values"),
    [
        (None, "u", pa.string(), None),
        ("2024-01-02", "x", pa.string(), None),
        (1, 2.5, pa.float64(), None),
        (-1, 2**64 - 1, pa.decimal128(38, 0), [Decimal(-1), Decimal(2**64 - 1)]),
        ([], [[0, 3]], pa.list_(pa.list_(pa.int64())), None),
        (
            [{"b": 1}],
            [{"a": True}],
            pa.list_(pa.struct({"a": pa.bool_(), "b": pa.int64()})),
            [[{"a": None, "b": 1}], [{"a": True, "b": None}]],
        ),
    ],
)
def test_kept_columns_have_one_type_in_either_file_order(tmp_path, first, second, kind, values, compiled):
    for step, names in ((1, "ab"), (-1, "ba")):
        for name, value in zip(names, (first, second), strict=True):
            save(tmp_path / f"{name}.jsonl", json_lines({"text": "t", "url": value}))
        result = read(tmp_path, keep=("url",), compiled=compiled)
        assert result.table["url"].type == kind
        assert result.values("url") == (values or [first, second])[::step]


def test_a_type_that_first_shows_late_in_a_file(tmp_path):
    path = save(tmp_path / "a.jsonl", json_lines("t") * 500 + json_lines({"text": "t", "n": 0.5}))
    assert read(path, keep=("n",)).values("n") == [None] * 500 + [0.5]


def test_types_that_clash_are_refused_until_declared(tmp_path):
    path = save(tmp_path / "a.jsonl", json_lines({"text": "t", "id": "a"}, {"text": "t", "id": 7}))
    with pytest.raises(InputError, match=r"line 2 .*both string and int64.*--keep-type id=json"):
        read(path, keep=("id",))
    assert read(path, keep=("id",), keep_type=("id=json",)).values("id") == ['"a"', "7"]
    assert read(path, keep=("id",), keep_type=("id=string",)).values("id") == ["a", "7"]
    assert read(path, keep=("id",), keep_type=("id=int64",), on_error="skip").values("id") == [7]


def test_an_integer_is_never_rounded_to_fit_among_floats(tmp_path):
    path = save(tmp_path / "a.jsonl", json_lines({"text": "t", "n": 0.5}, {"text": "t", "n": 2**53 + 1}))
    with pytest.raises(InputError, match=r"line 2 .*cannot hold exactly"):
        read(path, keep=("n",))


@pytest.mark.parametrize("step", [1, -1])
def test_a_reject_has_its_line_in_whatever_order_the_pieces_are_read(tmp_path, step):
    lines = [b"bad\n" if number % 7 == 3 else json_lines("x" * (number % 11)) for number in range(1, 400)]
    path = save(tmp_path / "a.jsonl", codecs.BOM_UTF8 + b"".join(lines))
    reading, chunks = plan_chunks(path, ReadOptions(on_error="skip", chunk_size="300"))
    rejects = [reject for chunk in chunks[::step] for batch in read_chunk(chunk, reading) for reject in batch.rejects]
    assert sorted(reject.line for reject in rejects) == list(range(3, 400, 7))


@pytest.mark.parametrize("chunk_size", ["1MB", "100MB"])
def test_a_kept_column_of_strings_is_not_searched_to_the_end(tmp_path, chunk_size):
    start = json_lines({"text": "x" * 10_000, "id": "a", "n": 1}) * 900
    path = save(tmp_path / "a.jsonl", start + json_lines({"text": "y", "id": 2, "n": 0.5}))
    with pytest.raises(InputError, match=r"line 901 .*'id' is a number, not a string; .*--keep-type id=string"):
        read(path, keep=("id",), chunk_size=chunk_size)
    assert read(path, keep=("n",), chunk_size=chunk_size).values("n") == [1.0] * 900 + [0.5]


def test_a_number_too_long_for_python_in_a_column_that_is_not_read(tmp_path):
    assert read(save(tmp_path / "a.jsonl", '{"text": "a", "n": ' + "9" * 5000 + "}")).texts == ["a"]
