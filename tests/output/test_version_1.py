"""Outputs that release 0.2.0 wrote. They stand for users' data: never write them again to make these tests pass."""

import json
import shutil
from pathlib import Path

import pytest
from support.jobs import checksums, documents, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.jobs import sources
from tokenmill.storage.files import local_file

STORED = Path(__file__).parent / "version_1"
A = '{"id": 1, "text": "The mill"}\n{broken\n{"id": 2, "text": "naïve 🦊"}\n'
FLAGS = {
    "parquet": ["--on-error", "skip"],
    "tfrecord": ["--on-error", "skip", "--format", "tfrecord"],
    "megatron": ["--on-error", "skip", "--format", "megatron"],
    "packed": ["--chunk-size", 600, "--pack", 32],
    "unfinished": ["--chunk-size", 600],
}


@pytest.fixture
def output(name, tmp_path, monkeypatch, repo_root):
    """A copy of a stored output, whose input is listed under the name and the time that it had then."""
    copy = Path(shutil.copytree(STORED / name, tmp_path / "out"))
    [[recorded]] = json.loads((copy / "__meta__" / "plan.json").read_text())["arrivals"]
    path = write_jsonl(tmp_path / "in.jsonl", documents(12))
    if recorded["name"].endswith("a.jsonl"):
        path.write_text(A, encoding="utf-8")
    files = [local_file(str(path)).known_as(recorded["name"], recorded["version"])]
    monkeypatch.setattr(
        sources, "list_inputs", lambda *_, **__: [*files, *map(local_file, map(str, tmp_path.glob("new*")))]
    )
    monkeypatch.chdir(repo_root)
    return copy


def ids(folder):
    return tokenmill.read_output(folder).read_all()["input_ids"].to_pylist()


def contents(folder):
    return {name: digest for name, digest in checksums(folder).items() if "locks" not in name}


@pytest.mark.parametrize("name", ["parquet", "tfrecord", "megatron"])
def test_it_opens_and_takes_more_input(name, output, tmp_path):
    assert ids(STORED / name) == reference_ids(["The mill", "naïve 🦊"])
    write_jsonl(tmp_path / "new.jsonl", ["flour"])
    assert tokenize("in", output, *FLAGS[name]) == run(["verify", str(output)]) == 0
    assert ids(output) == reference_ids(["The mill", "naïve 🦊", "flour"])


@pytest.mark.parametrize("name", ["parquet", "tfrecord", "megatron", "packed"])
def test_it_counts_as_done_and_is_sampled_and_inspected(name, output, capsys):
    before = contents(output)
    assert tokenize("in", output, *FLAGS[name]) == 0
    assert "already done" in capsys.readouterr().out and contents(output) == before
    assert run(["verify", str(output), "--sample", "2"]) == 0
    assert "the library gives the same" in capsys.readouterr().out
    assert run(["inspect", str(output)]) == 0
    assert "mill" in (shown := capsys.readouterr().out) and "not decoded" not in shown


@pytest.mark.parametrize("name", ["unfinished"])
def test_an_unfinished_one_is_resumed(name, output, capsys):
    assert tokenize("in", output, *FLAGS[name]) == run(["verify", str(output)]) == 0
    assert "4 of 5 chunks already done" in capsys.readouterr().out
    assert ids(output) == reference_ids(documents(12))


@pytest.mark.parametrize("name", ["packed"])
def test_old_short_rows_are_not_mixed_with_new_packing(name, output, tmp_path):
    write_jsonl(tmp_path / "new.jsonl", documents(3, 1))
    assert tokenize("in", output, *FLAGS[name]) == run(["verify", str(output)]) == 0
    assert {len(row) for row in ids(output)[:-1]} == {32}
