"""Folders that some tool manages."""

import io
import sys
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.reading import json_lines, read, save

from tokenmill.errors import InputError
from tokenmill.storage import standard_input
from tokenmill.storage.files import Storage


def make(folder, *names):
    for name in names:
        save(folder / name, json_lines(name))


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("named", ["", "/*/*.parquet", "/lang=en", "/lang=en/a.parquet"])
@pytest.mark.parametrize(
    ("log", "table"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_is_refused_by_name(tmp_path, remote, named, log, table):
    folder = f"memory://{uuid.uuid4().hex}/t" if remote else str(tmp_path)
    for name in (log, "lang=en/a.parquet"):
        Storage().write(f"{folder}/{name}", b"{}")
    with pytest.raises(InputError, match=table):
        read(folder + named)


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001.jsonl", "data/test-00000-of-00001.jsonl"),
        ("data/sft-00000-of-00001.jsonl", "data/held_out-00000-of-00001.jsonl"),
        ("split=train/a.jsonl", "split=test/a.jsonl"),
        ("train/a.jsonl", "dev/a.jsonl"),
        ("en/c4-train.0.jsonl", "en/c4-validation.0.jsonl"),
    ],
)
def test_splits_are_joined_only_when_each_is_named(tmp_path, names):
    make(tmp_path, *names)
    for inputs in (tmp_path, tmp_path / "*/*.jsonl"):
        with pytest.raises(InputError, match="several splits") as refusal:
            read(inputs)
        assert all(name in str(refusal.value) for name in names)
    assert read([tmp_path / name for name in names]).texts == sorted(names)


def test_a_card_declares_splits_of_any_name(tmp_path):
    make(tmp_path, "a.jsonl", "b.jsonl")
    files = "  - {split: fit, path: a.*}\n  - {split: held, path: [b.jsonl]}"
    save(tmp_path / "README.md", f"---\nconfigs:\n- config_name: default\n  data_files:\n{files}\n---\n# A: title: x")
    with pytest.raises(InputError, match=r"fit \(a.jsonl\), held \(b.jsonl\)"):
        read(tmp_path)


def test_chance_names_are_no_splits(tmp_path):
    make(tmp_path, "contest.jsonl", "restraint.jsonl", "a.jsonl", "train/b.jsonl", "test/c.jsonl")
    assert len(read(tmp_path).texts) == 5


def test_partition_folders_are_columns(tmp_path):
    table = pa.table({"text": ["a", "b", "c"], "lang": ["en", "f/r", None], "year": [2024, 2025, 2026]})
    pq.write_to_dataset(table, tmp_path, ["year", "lang"])
    make(tmp_path, "year=2027/lang=de/a.jsonl")
    result = read(tmp_path, keep=("lang", "year"), keep_type=("year=int64",))
    assert (result.values("lang"), result.values("year")) == (["en", "f/r", None, "de"], [2024, 2025, 2026, 2027])
    assert {piece.form for piece in result.plan.chunks[0].pieces} == {"partition"}


def test_only_a_notice_is_left_out_for_its_name(tmp_path):
    make(tmp_path, "j/a.jsonl", "j/license.jsonl", "j/README.jsonl", "j/LICENSE", "j/readme.txt", "j/README.md")
    assert read(tmp_path / "j").texts == ["j/README.jsonl", "j/a.jsonl", "j/license.jsonl"]
    make(tmp_path, "t/a.txt", "t/license.txt", "t/README.txt")
    assert read(tmp_path / "t").values("source_file") == [f"{tmp_path}/t/a.txt", f"{tmp_path}/t/license.txt"]


def test_a_folder_that_took_an_output_stands_for_its_corpus(tmp_path):
    make(tmp_path, "part-00000-000.jsonl", "__meta__/plan.json")
    assert read(tmp_path).texts == ["part-00000-000.jsonl"]
    make(tmp_path, "a.jsonl")
    assert read(tmp_path).texts == ["a.jsonl"]


def test_a_misplaced_setting_is_not_echoed():
    with pytest.raises(InputError, match=r"^secret=\*\*\*: .*--storage-option") as error:
        read("secret=hunter/2*")
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize("packing", [None, "gzip", "zstd", "bz2"])
def test_standard_input_is_known_by_its_content(monkeypatch, packing):
    def piped(*texts):
        sink = pa.BufferOutputStream()
        with pa.output_stream(sink, packing) as stream:
            stream.write(json_lines(*texts))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(sink.getvalue().to_pybytes())))
        try:
            result = read("-")
        finally:
            standard_input.discard()
        assert result.texts == list(texts) and result.values("source_file")[0].startswith("<stdin>.json")
        return result.plan.chunks[0].identity

    assert piped("a", "b") == piped("a", "b") != piped("a", "c")


def test_markdown_is_text_only_as_whole_documents(tmp_path):
    for name in ("guide.md", "README.md"):
        save(tmp_path / name, f"# {name}\n\ntext")
    assert read(tmp_path, text_unit="file").texts == ["# guide.md\n\ntext"]
    with pytest.raises(InputError, match="--text-unit file"):
        read(tmp_path)
