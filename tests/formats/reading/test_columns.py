"""Parquet and Arrow input."""

import gzip
import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.reading import damaged, json_lines, read, save

from tokenmill.arrays.batch import Texts
from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import is_utf8
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.reading.utf8_scan import are_utf8


@pytest.fixture(params=["a.parquet", "a.arrow", "a.feather"])
def write(request, tmp_path):
    def write(columns, prefix=""):
        table, path = pa.table(columns), tmp_path / (prefix + request.param)
        if path.suffix == ".parquet":
            pq.write_table(table, path)
        else:
            with (pa.ipc.new_stream if path.suffix == ".arrow" else pa.ipc.new_file)(path, table.schema) as writer:
                writer.write_table(table, 2)
        return path

    return write


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())]
)
def test_any_kind_of_string_with_a_null(write, kind):
    path = write({"text": pa.array(["a", None, "", "水", "a"], kind)})
    result = read(path, on_error="skip")
    assert (result.texts, result.values("source_position")) == (["a", "", "水", "a"], [0, 2, 3, 4])
    with pytest.raises(InputError, match="record 2: 'text' is null"):
        read(path)


@pytest.mark.parametrize("kind", [pa.string(), pa.binary()])
def test_invalid_utf8_never_reaches_the_tokenizer(write, kind):
    texts = pa.array([b"a", b"\xc3", b"\xa9", b"b", b"c"]).view(kind)
    tags = pa.ListArray.from_arrays([0, 0, 0, 0, 1, 2], pa.array([b"\xff", b"ok"]).view(pa.string()))
    result = read(write({"text": texts, "tags": tags}), keep=("tags",), on_error="skip")
    assert (result.texts, result.values("tags")) == (["a", "c"], [[], ["ok"]])
    assert [(reject.position, reject.raw) for reject in result.rejects] == [(1, b"\xc3"), (2, b"\xa9"), (3, b"\xff")]


def test_bytes_and_lists_as_the_text(write):
    assert read(write({"text": [b"\xff"]}), binary=True).texts == [b"\xff"]
    result = read(write({"text": pa.array([[1], [None], [], [2, 3]], pa.large_list(pa.int16()))}), on_error="skip")
    assert result.texts == [[1], [], [2, 3]]


def test_a_nested_text(write):
    result = read(write({"meta": [{"body": "a", "n": 1}, None]}), text_column="meta.body", on_error="skip")
    assert (result.texts, result.counts.rejected) == (["a"], 1)


def test_kept_columns_get_one_type_across_files_and_formats(write, tmp_path):
    write({"text": ["a"], "n": pa.array([1], pa.int8()), "spans": [[{"start": 0, "end": 1}]], "url": [None]}, "1")
    write({"text": ["b"], "n": pa.array([2], pa.uint32()), "spans": pa.array([[]])}, "2")
    save(tmp_path / "3.jsonl", json_lines({"text": "c", "spans": [{"label": "x"}], "url": "u"}))
    result = read(tmp_path, keep=("n", "spans", "url"))
    assert (result.values("n"), result.values("url")) == ([1, 2, None], [None, None, "u"])
    assert result.values("spans") == [
        [{"start": 0, "end": 1, "label": None}],
        [],
        [{"start": None, "end": None, "label": "x"}],
    ]


def test_types_that_clash_name_both_files(write, tmp_path):
    write({"text": ["a"], "id": [1]}, "1")
    write({"text": ["b"], "id": ["x"]}, "2")
    with pytest.raises(InputError, match=r"1a\.\w+ and .*2a\.\w+: column 'id' holds both int64 and string"):
        read(tmp_path, keep=("id",))
    assert read(tmp_path, keep=("id",), keep_type=("id=string",)).values("id") == ["1", "x"]


def test_a_file_without_the_text_is_an_error_even_when_skipping(write, tmp_path):
    write({"text": ["a"]}, "1")
    for columns, cause in (({"body": ["b"]}, "no column 'text'"), ({"text": [1]}, "holds int64, not text")):
        write(columns, "2")
        with pytest.raises(InputError, match=cause):
            read(tmp_path, on_error="skip")


def test_a_file_cut_anywhere_is_an_error(write):
    path = write({"text": list("abcde")})
    content = path.read_bytes()
    for size in range(0, len(content), 8):
        with pytest.raises(InputError, match=path.name):
            read(save(path, content[:size]), on_error="skip")


def test_random_damage_gives_valid_rows_or_a_clear_error(write):
    path, chooser = write({"text": ["alpha", "β", None] * 3, "spans": [[1], [], [2, 3]] * 3}), random.Random(0)
    content, errors = path.read_bytes(), 0
    for _ in range(150):
        damaged = bytearray(content)
        damaged[chooser.randrange(len(content))] = chooser.randrange(256)
        try:
            read(save(path, damaged), keep=("spans",), on_error="skip")
        except InputError:
            errors += 1
    assert errors > 10


def test_compression_around_or_inside_the_file(write, tmp_path):
    path = write({"text": ["a", "b"]})
    assert read(save(tmp_path / f"{path.name}.gz", gzip.compress(path.read_bytes()))).texts == ["a", "b"]
    pq.write_table(pa.table({"text": ["c"]}), tmp_path / "b.parquet.gzip", compression="gzip")
    assert read(tmp_path / "b.parquet.gzip").texts == ["c"]


def test_a_repeated_value_is_expanded_in_small_batches(tmp_path):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 100_000), pa.array(["x" * 500_000]))
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", store_schema=False)
    plan = plan_chunks(tmp_path, ReadOptions())
    assert 0 < next(read_chunk(plan.chunks[0], plan.reading)).records.nbytes < 20_000_000


def test_the_quick_check_for_utf8_agrees_with_arrows():
    chooser, verdicts = random.Random(0), []
    for _ in range(3000):
        text = "".join(chooser.choices("aé水😀", k=chooser.randrange(1, 110))).encode()
        data = np.frombuffer(damaged(chooser, text, [b"\x80", b"\xe6", b"\xf0\x9f", b"", b"", b""]), np.uint8)
        texts = Texts(data, np.array(sorted([0, chooser.choice([0, 0, chooser.randint(0, len(data))]), len(data)])))
        verdicts.append(all(is_utf8(data[start:end]) for start, end in pairwise(texts.bounds)))
        assert are_utf8(texts) == verdicts[-1]
    assert 500 < sum(verdicts) < 2500


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_the_views_and_categories_that_polars_writes(tmp_path, suffix):
    import polars as pl

    rows = [{"text": "a", "one": "x", "many": ["y", "x"], "inner": {"name": "z" * 20, "kind": "y"}}] * 2
    inner = pl.Struct({"name": pl.String, "kind": pl.Enum(["x", "y"])})
    frame = pl.DataFrame(
        rows, {"text": pl.Categorical, "one": pl.Categorical, "many": pl.List(pl.Categorical), "inner": inner}
    )
    (frame.write_ipc if suffix == "arrow" else frame.write_parquet)(tmp_path / f"a.{suffix}")
    assert read(tmp_path, keep=("one", "many", "inner")).table.select(list(rows[0])).to_pylist() == rows


def test_invalid_utf8_in_a_parquet_list_is_found_by_the_quick_check(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill.formats.reading.plan._BYTES_WORTH_COMPILED_CODE", 0)
    words = pa.array([b"a", b"\xc3", b"\xa9", b"b"]).view(pa.string())
    pq.write_table(pa.table({"text": pa.ListArray.from_arrays([0, 1, 3, 4], words)}), path := tmp_path / "a.parquet")
    assert read(path, on_error="skip").texts == [["a"], ["b"]]
