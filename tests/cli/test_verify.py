import json

import pytest
from support.jobs import documents, manifest, tokenize, write_jsonl

from tokenmill.cli.main import run
from tokenmill.tokenizers.base import Tokenizer

SHARD = "part-00001-000.parquet"


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in.jsonl", [*documents(100), None])


@pytest.fixture
def out(corpus, tmp_path):
    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "4kB", "--shards", 4, "--on-error", "skip") == 0
    return tmp_path / "out"


def edit_manifest(out, edit):
    content = manifest(out)
    edit(content)
    (out / "__meta__" / "manifest.json").write_text(json.dumps(content))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)


def miscount_throughout(content):
    content["shards"][1]["tokens"] += 1
    content["totals"]["tokens"]["made"] += 1
    content["totals"]["tokens"]["written"] += 1


@pytest.mark.parametrize(
    ("damage", "line"),
    [
        (lambda out: (out / SHARD).unlink(), f"missing: {SHARD}"),
        (lambda out: (out / "part-00099-000.parquet").touch(), "extra: part-00099-000.parquet"),
        (lambda out: flip_a_bit(out / SHARD), f"altered: {SHARD}"),
        (lambda out: next((out / "__meta__" / "rejects").iterdir()).unlink(), "missing: __meta__/rejects"),
        (
            lambda out: edit_manifest(out, lambda content: content["totals"]["records"].update(read=5)),
            "counts: records",
        ),
        (lambda out: edit_manifest(out, miscount_throughout), f"counts: {SHARD}"),
    ],
)
def test_each_kind_of_damage_is_found(out, capsys, damage, line):
    assert run(["verify", str(out)]) == 0
    capsys.readouterr()
    damage(out)
    assert run(["verify", str(out)]) == 5
    [found] = capsys.readouterr().out.splitlines()
    assert found.startswith(line)


def test_a_newer_or_damaged_or_missing_manifest_is_refused(corpus, out, capsys):
    edit_manifest(out, lambda content: content.update(format_version=2, shards="anything"))
    assert run(["verify", str(out)]) == tokenize(corpus, out, "--chunk-size", "4kB") == 5
    assert capsys.readouterr().err.count("format version 2") == 2
    (out / "__meta__" / "manifest.json").write_text("{")
    assert run(["verify", str(out)]) == run(["verify", str(out / "nothing")]) == 5
    assert (
        tokenize(corpus, out, "--chunk-size", "4kB", "--shards", 4, "--on-error", "skip")
        == run(["verify", str(out)])
        == 0
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--keep", "id"],
        ["--pack", "40", "--shuffle", "1"],
        ["--format", "megatron"],
        ["--format", "tfrecord", "--max-length", "16", "--overlap", "4"],
    ],
)
def test_a_sample_finds_an_engine_that_differs_from_the_library(corpus, tmp_path, monkeypatch, capsys, flags):
    flags = [*flags, "--chunk-size", "4kB", "--on-error", "skip"]
    assert tokenize(corpus, tmp_path / "right", *flags) == 0
    assert run(["verify", str(tmp_path / "right"), "--sample", "20"]) == 0
    assert "the library gives the same for" in capsys.readouterr().out

    def wrong(self, engine, texts, wanted):
        encoded = engine.encode(texts, wanted)
        return encoded._replace(ids=encoded.ids ^ 1)

    monkeypatch.setattr(Tokenizer, "_encode_with_engine", wrong)
    assert tokenize(corpus, tmp_path / "wrong", *flags) == run(["verify", str(tmp_path / "wrong")]) == 0
    assert run(["verify", str(tmp_path / "wrong"), "--sample", "20"]) == 5
    assert "differs: " in capsys.readouterr().out


def test_a_sample_of_a_changed_input_is_refused(corpus, out, capsys):
    write_jsonl(corpus, documents(5))
    assert run(["verify", str(out), "--sample", "5"]) == 3
    assert "has changed since the job ran" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("job", "name"),
    [
        (["vocab", "--tokenizer", "whitespace"], "vocab.json"),
        (["train", "--algorithm", "bpe", "--vocab-size", "60"], "tokenizer.json"),
    ],
)
def test_a_vocabulary_or_a_model_is_checked_too(job, name, corpus, tmp_path, capsys):
    out = tmp_path / "out"
    assert run([*job, str(corpus), "--output", str(out), "--on-error", "skip", "--quiet"]) == 0
    assert run(["verify", str(out)]) == 0
    assert capsys.readouterr().out == "OK: 3 files match the summary\n"
    assert run(["verify", str(out), "--sample", "5"]) == 2
    flip_a_bit(out / name)
    (out / "__meta__/rejects/00000.jsonl").unlink()
    assert run(["verify", str(out)]) == 5
    assert capsys.readouterr().out == f"missing: __meta__/rejects/00000.jsonl\naltered: {name}\n"
