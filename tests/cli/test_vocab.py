import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.counting import command, count_words, in_vocab_order, prose, saved_counts, visible_files
from support.jobs import write_jsonl

from tokenmill import Vocab
from tokenmill.cli.main import run
from tokenmill.jobs.vocab_stages import CountText

TEXTS = prose(3, 300)
WORDS = count_words(TEXTS)


@pytest.fixture
def corpus(tmp_path):
    write_jsonl(tmp_path / "corpus" / "a.jsonl", TEXTS[:100])
    return write_jsonl(tmp_path / "corpus" / "b.jsonl", TEXTS[100:]).parent


def vocab(source, output, *flags, tokenizer="whitespace"):
    return command("vocab", source, "--tokenizer", tokenizer, "--output", output, "--workers", 1, *flags)


def summary(output):
    return json.loads((output / "__meta__" / "summary.json").read_text())


def test_counts_vocabulary_and_summary(corpus, tmp_path, capsys):
    out = tmp_path / "out"
    assert (
        vocab(corpus, out, "--max-size", 50, "--special-token", "pad=<pad>", "--vocab-txt", "--document-frequency") == 0
    )
    expected = Vocab(WORDS, 50, pad_token="<pad>")
    assert saved_counts(out) == in_vocab_order(WORDS)
    assert dict(saved_counts(out, "documents")) == Counter(word for text in TEXTS for word in set(text.split()))
    assert Vocab.load(out / "vocab.json") == expected
    assert Vocab.load(out / "vocab.txt").all_tokens == expected.all_tokens
    covered = sum(WORDS[token] for token in expected) / WORDS.total()
    assert f"coverage {covered:.4%}, unknown rate {1 - covered:.4%}" in capsys.readouterr().out
    assert summary(out)["result"]["distinct_tokens"] == len(WORDS)
    assert not (out / "__meta__" / "counting").exists()


def test_tokenize_applies_the_vocabulary_at_the_stated_unknown_rate(corpus, tmp_path):
    assert vocab(corpus, tmp_path / "words", "--coverage", 0.8) == 0
    built, out = tmp_path / "words" / "vocab.json", tmp_path / "ids"
    assert command("tokenize", corpus, "--tokenizer", "whitespace", "--vocab", built, "--output", out) == 0
    ids, words = pq.read_table(out)["input_ids"].to_pylist(), Vocab.load(built)
    assert ids == [words[text.split()] for text in TEXTS]
    unknown = sum(row.count(words.unk_id) for row in ids)
    assert unknown / WORDS.total() == summary(tmp_path / "words")["result"]["unknown_rate"] <= 0.2


@pytest.mark.parametrize(
    "job",
    [
        ["vocab", "--tokenizer", "whitespace", "--document-frequency"],
        ["train", "--algorithm", "wordpiece", "--vocab-size", 300, "--save-counts"],
        ["train", "--algorithm", "unigram", "--vocab-size", 300],
    ],
)
def test_same_bytes_for_any_workers_chunks_and_memory(corpus, tmp_path, job, monkeypatch):
    monkeypatch.setattr("tokenmill.runners.pool.SMALL_JOB_BYTES", 0)
    assert command(*job, corpus, "--output", tmp_path / "one", "--workers", 1) == 0
    flags = ["--workers", 2, "--chunk-size", "20kB", "--count-memory", "100kB"]
    assert command(*job, corpus, "--output", tmp_path / "many", *flags) == 0
    assert visible_files(tmp_path / "one") == visible_files(tmp_path / "many")


def test_runs_merge_and_rebuild_from_counts(corpus, tmp_path):
    for name in "ab":
        assert vocab(corpus / f"{name}.jsonl", tmp_path / name, "--max-size", 5, "--document-frequency") == 0
    limits = ["--min-count", 3, "--document-frequency"]
    assert command("vocab", tmp_path / "a", tmp_path / "b", "--from-counts", "--output", tmp_path / "sum", *limits) == 0
    assert vocab(corpus, tmp_path / "whole", *limits) == 0
    assert visible_files(tmp_path / "sum") == visible_files(tmp_path / "whole")
    assert vocab(tmp_path / "sum", tmp_path / "sum", "--from-counts", "--max-size", 4, "--overwrite") == 0
    assert Vocab.load(tmp_path / "sum" / "vocab.json") == Vocab(WORDS, 4)


def test_training_again_from_counts(corpus, tmp_path, capsys):
    def train(source, name, *flags):
        return command("train", source, "--output", tmp_path / name, "--workers", 1, *flags)

    assert train(corpus, "large", "--vocab-size", 500, "--save-counts") == 0
    assert train(tmp_path / "large", "again", "--vocab-size", 300, "--from-counts", "--min-count", 2) == 0
    assert "rarer than --min-count" in capsys.readouterr().out
    assert train(corpus, "small", "--vocab-size", 300, "--min-count", 2) == 0
    assert visible_files(tmp_path / "again") == visible_files(tmp_path / "small")
    assert train(tmp_path / "large", "other", "--vocab-size", 300, "--from-counts", "--lowercase") == 3
    assert "needs those from the lowercased words" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"word": ["a"], "count": [1]}, "no column 'token'"),
        ({"token": ["a"], "count": [1.5]}, "whole numbers"),
        ({"token": ["a"], "count": [-1]}, "negative"),
        ({"token": ["a", None], "count": [1, 1]}, "null"),
        ({"token": ["a", "a"], "count": [2**62, 2**62]}, "64 bits"),
    ],
)
def test_bad_counts(tmp_path, capsys, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "theirs.parquet")
    assert vocab(tmp_path / "theirs.parquet", tmp_path / "out", "--from-counts") == 3
    assert message in capsys.readouterr().err


def test_counts_of_different_tokenizers_do_not_merge(corpus, tmp_path, sample_tokenizer, capsys):
    assert vocab(corpus, tmp_path / "a") == vocab(corpus, tmp_path / "b", tokenizer=sample_tokenizer) == 0
    assert command("vocab", tmp_path / "a", tmp_path / "b", "--from-counts", "--output", tmp_path / "sum") == 3
    assert "those from whitespace" in capsys.readouterr().err


def test_line_breaks_are_tokens_in_json_and_refused_in_text(tmp_path, capsys):
    source = write_jsonl(tmp_path / "in.jsonl", ["a\nb\rc\n"])
    assert vocab(source, tmp_path / "out", "--vocab-txt", tokenizer="unicode_char") == 2
    assert r"cannot hold the token '\n'" in capsys.readouterr().err
    assert visible_files(tmp_path / "out") == {}
    assert vocab(source, tmp_path / "out", tokenizer="unicode_char") == 0
    assert Vocab.load(tmp_path / "out" / "vocab.json").all_tokens == ["\n", "c", "b", "a", "\r", "<unk>"]


@pytest.mark.parametrize("texts", [[], ["", ""]])
@pytest.mark.parametrize("job", [["vocab", "--tokenizer", "whitespace"], ["train", "--save-counts"]])
def test_empty_corpus(tmp_path, capsys, texts, job):
    assert command(*job, write_jsonl(tmp_path / "in.jsonl", texts), "--output", tmp_path / "out") == 3
    assert "holds no tokens" in capsys.readouterr().err
    assert visible_files(tmp_path / "out") == {}


def test_a_bad_record_stops_the_job_and_skipping_it_reuses_finished_chunks(corpus, tmp_path, capsys, monkeypatch):
    out, counted, count = tmp_path / "out", [], CountText.run
    (corpus / "c.jsonl").write_text('{"text": "extra"}\n{"text": 5}\n')
    assert vocab(corpus, out, "--chunk-size", "10kB") == 3
    assert "c.jsonl, line 2" in capsys.readouterr().err
    monkeypatch.setattr(CountText, "run", lambda *arguments: counted.append(1) or count(*arguments))
    assert vocab(corpus, out, "--chunk-size", "10kB", "--on-error", "skip") == 0
    assert len(counted) == 1
    assert dict(saved_counts(out)) == WORDS + Counter(extra=1)
    assert "302 read = 301 counted + 1 rejected" in capsys.readouterr().out
    assert json.loads((out / summary(out)["rejects"][0]["name"]).read_text())["line"] == 2


def test_an_output_is_replaced_only_on_request_and_only_by_a_whole_one(corpus, tmp_path):
    out = tmp_path / "out"
    assert vocab(corpus, out, "--vocab-txt") == 0
    first = visible_files(out)
    assert vocab(corpus, out, "--vocab-txt") == 0
    assert vocab(corpus, out, "--max-size", 3) == 5
    assert vocab(corpus, out, "--min-count", 10**6, "--overwrite") == 3
    assert visible_files(out) == first
    (out / "notes.md").write_text("mine")
    assert vocab(corpus, out, "--max-size", 3, "--overwrite") == 0
    assert sorted(visible_files(out)) == ["counts.parquet", "notes.md", "vocab.json"]


def test_files_of_others_are_never_replaced(corpus, tmp_path):
    out = tmp_path / "model"
    out.mkdir()
    (out / "vocab.json").write_text("mine")
    assert vocab(corpus, out) == vocab(corpus, out, "--overwrite") == 5
    assert command("train", corpus, "--vocab-size", 300, "--output", out) == 5
    assert visible_files(out) == {"vocab.json": b"mine"}


def test_an_input_linked_from_inside_the_output_is_refused(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "a.txt").write_text("a b\n")
    (tmp_path / "link.txt").symlink_to(tmp_path / "out" / "a.txt")
    flags = ["--tokenizer", "whitespace", "--output", str(tmp_path / "out"), "--overwrite"]
    assert run(["vocab", str(tmp_path / "link.txt"), *flags]) == 2
