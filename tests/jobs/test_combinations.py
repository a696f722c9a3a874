"""Where features meet: outputs as inputs, splits beside other outputs, streams, and what release 0.2 rejected."""

import io
import json
import os
import shutil
import sys

import datasets
import pytest
from support.jobs import SAMPLE_TOKENIZER, checksums, documents, manifest, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.reading import json_files
from tokenmill.formats.reading.json_layout import JsonLayout
from tokenmill.storage import standard_input
from tokenmill.storage.files import Storage

TEXTS = [f"{number} {text}" for number, text in enumerate(documents(40))]
CHAT = ["--chat-column", "messages", "--chat-template", SAMPLE_TOKENIZER.parent / "chats" / "template.jinja"]
WORDS = ["--words-column", "words", "--tags-column", "tags", "--labels", "O,B-LOC"]
PAD = ["--max-length", 30, "--pad", "--pad-token", "<|endoftext|>"]


def table(folder):
    return tokenmill.read_output(folder).read_all()


def ids(folder):
    return table(folder)["input_ids"].to_pylist()


def from_ids(folder, output, *flags):
    return run(["tokenize", *map(str, [folder, "--output", output, *flags])])


@pytest.fixture
def corpus(tmp_path):
    records = [
        {
            "text": text,
            "target": "flour",
            "messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "Bread"}],
            "words": ["the", "mill"],
            "tags": ["O", "B-LOC"],
        }
        for text in TEXTS
    ]
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("kind", [CHAT, WORDS, ["--target-column", "target"]])
def test_stored_rows_of_any_kind_pack_as_their_records_do(corpus, out, kind):
    assert tokenize(corpus, out / "direct", *kind, "--pack", 256, "--pack-whole") == 0
    assert tokenize(corpus, out / "rows", *kind) == from_ids(out / "rows", out / "copy") == 0
    assert from_ids(out / "copy", out / "packed", "--pack", 256, "--pack-whole") == 0
    columns = ["input_ids", "labels", "seq_lengths"]
    assert table(out / "packed").select(columns) == table(out / "direct").select(columns)
    assert manifest(out / "packed")["label_names"] == manifest(out / "direct")["label_names"]


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        ([*PAD, "--format", "megatron"], ["--pack", 32], "which ids are the padding"),
        (["--target-column", "target", "--target-style", "labels", *PAD], [], "do not line up"),
        (CHAT, ["--format", "bin"], "labels, which would be lost"),
        ([], ["--pack", 32, "--pad"], "name its --tokenizer"),
        ([], ["--offsets", "byte"], "no byte offsets"),
        ([], ["--split", "test=0.5", "--split-key", "site"], "no column 'site'"),
        ([], ["--text-column", "body", "--tokenizer", SAMPLE_TOKENIZER], "no column 'body'"),
        ([], [SAMPLE_TOKENIZER.parent / "corpus"], "make each a source"),
        (["--split", "test=0.5"], [], "name its own folder"),
    ],
)
def test_stored_ids_that_cannot_give_what_is_asked_are_refused(corpus, out, first, then, message, capsys):
    assert tokenize(corpus, out / "first", *first) == 0
    assert from_ids(out / "first", out / "then", *then) in (2, 3)
    assert message in capsys.readouterr().err


def test_stored_offsets_can_be_left_out(corpus, out):
    assert tokenize(corpus, out / "first") == from_ids(out / "first", out / "then", "--offsets", "none") == 0
    assert table(out / "then") == table(out / "first").drop_columns(["token_starts", "token_ends"])


def test_a_corpus_folder_that_once_took_an_output_gives_its_corpus(corpus, out, tmp_path):
    assert tokenize(write_jsonl(tmp_path / "other.jsonl", ["flour"]), corpus, "--overwrite") == 0
    assert tokenize(corpus, out) == 0
    assert ids(out) == reference_ids(TEXTS)


def test_an_empty_input_of_words_gives_an_empty_output(out, tmp_path):
    assert tokenize(write_jsonl(tmp_path / "empty.jsonl", []), out, *WORDS) == 0
    assert ids(out) == []


def test_an_empty_split_is_told_and_the_others_still_open(corpus, out, tmp_path, capsys):
    assert tokenize(corpus, out, "--split", "test=0.000001", "--split", "validation=0.5") == 0
    assert "the split test got no rows" in capsys.readouterr().out
    assert list(datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))) == ["train", "validation"]


def test_old_splits_are_not_left_beside_an_output_without_any(corpus, out, capsys):
    assert (tokenize(corpus, out, "--split", "test=0.5"), tokenize(corpus, out, "--overwrite")) == (0, 5)
    assert "holds the splits of another job" in capsys.readouterr().err


def test_no_split_is_replaced_unless_all_are(corpus, out):
    flags = [*WORDS, "--overwrite", "--split-key", "text", "--split"]
    assert tokenize(corpus, out, *flags, "test=0.5") == 0
    before = ids(out / "train")
    with (corpus / "a.jsonl").open("a") as file:
        file.write('{"text": "bad", "words": ["a"], "tags": []}\n')
    assert tokenize(corpus, out, *flags, "test=0.999") == 3
    assert ids(out / "train") == before != []


def test_an_overwrite_that_failed_does_not_hide_a_lost_input(corpus, out, tmp_path, capsys):
    write_jsonl(corpus / "b.jsonl", ["flour"])
    (tmp_path / "bad.jsonl").write_text("{\n")
    assert (tokenize(corpus, out), tokenize(tmp_path / "bad.jsonl", out, "--overwrite")) == (0, 3)
    (corpus / "a.jsonl").unlink()
    assert tokenize(corpus, out) == 5 and "no longer among the inputs" in capsys.readouterr().err
    assert len(ids(out)) == len(TEXTS) + 1


def test_a_blend_follows_its_output_when_that_moves(corpus, out, tmp_path):
    def blend(folder):
        sources = [{"name": "a", "inputs": str(corpus), "weight": 1}]
        options = {"sources": sources, "format": "megatron", "chunk_size": "4kB", "workers": 1}
        tokenmill.run_tokenize(tokenmill.TokenizeJob(tokenizer=SAMPLE_TOKENIZER, output=folder, **options))
        return (folder / "blend.txt").read_text()

    assert blend(out) == f"1 {out}/part-00000-000\n"
    shutil.move(out, moved := tmp_path / "moved")
    assert blend(moved) == f"1 {moved}/part-00000-000\n"
    assert run(["verify", str(moved)]) == 0


def test_another_stream_does_not_replace_the_rows_of_the_last(out, monkeypatch):
    def piped(content, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        try:
            return tokenize("-", out, *flags)
        finally:
            standard_input.discard()

    first, second = b'{"text": "mill"}\n', b'{"text": "flour"}\n'
    assert [piped(first + b"{\n"), piped(first), piped(first)] == [3, 0, 0]
    assert (piped(second), ids(out)) == (5, reference_ids(["mill"]))
    assert (piped(second, "--overwrite"), ids(out)) == (0, reference_ids(["flour"]))


@pytest.mark.parametrize("flags", [[], ["--shuffle", 1], ["--shards", 1]])
def test_json_documents_that_release_0_2_rejected_are_read_again(corpus, out, flags, monkeypatch):
    (corpus / "b.json").write_text('{\n "text": "flour"\n}\n')
    flags = ["--on-error", "skip", "--chunk-size", "4kB", *flags]
    with monkeypatch.context() as then:
        then.setattr(json_files, "layout_of", lambda source: JsonLayout("lines"))
        assert tokenize(corpus, out, *flags) == 0
    plan = json.loads((path := out / "__meta__" / "plan.json").read_text())
    del plan["reads_documents"]
    path.write_text(json.dumps(plan))
    assert manifest(out)["rejects"] and tokenize(corpus, out, *flags) == 0
    assert sorted(ids(out)) == sorted(reference_ids([*TEXTS, "flour"])) and not manifest(out)["rejects"]
    before = checksums(out)
    assert tokenize(corpus, out, *flags) == run(["verify", str(out)]) == 0 and checksums(out) == before


def test_a_source_in_a_config_is_read_as_strictly_as_the_job(corpus, out, monkeypatch, capsys):
    monkeypatch.chdir(corpus.parent)
    corpus.rename("010")
    config, start = corpus.with_name("mix.yaml"), f"tokenizer: {SAMPLE_TOKENIZER}\noutput: out\nsources:\n"
    config.write_text(start + "- {name: no, inputs: 010}")
    assert run(["run", str(config)]) == 0 and manifest(out)["sources"][0]["name"] == "no"
    config.write_text(start + "- name: a\n  inputs: 010\n  name: b\n  inputs: 010")  # the second dash is missing
    assert run(["run", str(config)]) == 2 and "'name' is given 2 times" in capsys.readouterr().err


def test_a_page_replaces_no_other_kind_of_file(corpus, tmp_path):
    assert run(["count", str(corpus), "--tokenizer", "whitespace", "--html", str(corpus / "a.jsonl")]) == 2
    os.mkfifo(pipe := tmp_path / "pipe.html")
    with pytest.raises(OutputError, match="a device or a pipe"):
        Storage().write(str(pipe), b"page")
    assert pipe.is_fifo()


def test_a_folder_named_like_a_kind_of_tokenizer_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("t5")
    with pytest.raises(ConfigError, match=r"write \./t5"):
        tokenmill.load("t5")
