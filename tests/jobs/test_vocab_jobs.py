"""The vocabulary jobs in configs/ and pipelines/, run as they are on the sample corpus."""

import json
import runpy

import pyarrow.parquet as pq
import pytest
from support.counting import command, count_words, saved_counts, visible_files
from support.jobs import reference

import tokenmill
from tokenmill import Vocab


@pytest.fixture
def texts(repo_root, sample_corpus, tmp_path, monkeypatch):
    (tmp_path / "samples").symlink_to(repo_root / "samples")
    (tmp_path / "configs").symlink_to(repo_root / "configs")
    monkeypatch.chdir(tmp_path)
    return [
        json.loads(line)["text"] for path in sorted(sample_corpus.iterdir()) for line in path.read_bytes().splitlines()
    ]


@pytest.fixture
def run_pipeline(repo_root, monkeypatch):
    monkeypatch.syspath_prepend(repo_root / "pipelines")
    return lambda name: runpy.run_path(str(repo_root / "pipelines" / name))["main"]([])


def test_count_config(texts, tmp_path):
    assert command("run", "configs/count_tokens.yaml") == 0
    assert dict(saved_counts(tmp_path / "out/counts")) == count_words(" ".join(row.tokens) for row in reference(texts))


def test_build_and_apply_configs(texts):
    assert command("run", "configs/build_vocab.yaml") == command("run", "configs/apply_vocab.yaml") == 0
    vocab, ids = Vocab.load("out/vocab/vocab.json"), pq.read_table("out/word-ids")["input_ids"].to_pylist()
    assert vocab.all_tokens == ["<pad>", *Vocab(count_words(texts), min_freq=2)]
    for text, row in zip(texts, ids, strict=True):
        for word, found in zip(text.split(), row, strict=True):
            assert found == vocab[word] if word in vocab else len(vocab) <= found < len(vocab) + 100


def test_train_config(texts):
    assert command("run", "configs/train_tokenizer.yaml") == 0
    tokenizer = tokenmill.load("out/trained")
    assert (len(tokenizer.vocab), tokenizer.eos_id, tokenizer.pad_id, tokenizer.path_used) == (500, 0, 1, "engine")
    assert tokenizer.decode(tokenizer.encode(texts, int)) == texts


def test_count_pipeline(texts, run_pipeline):
    run_pipeline("count_tokens.py")
    rows = pq.read_table("out/token-counts").to_pylist()
    assert sorted((row["token"], row["count"]) for row in rows) == sorted(count_words(texts).items())


def test_build_and_apply_pipeline(texts, run_pipeline):
    run_pipeline("build_and_apply_vocab.py")
    vocab = Vocab(count_words(texts), min_freq=2)
    assert Vocab.load("out/words/vocab.json") == vocab
    assert pq.read_table("out/words/shards")["input_ids"].to_pylist() == [vocab[text.split()] for text in texts]


def test_train_pipeline_gives_what_the_command_does(texts, run_pipeline, tmp_path):
    run_pipeline("train_tokenizer.py")
    flags = ["--algorithm", "wordpiece", "--vocab-size", 400, "--lowercase"]
    assert command("train", "samples/corpus", "--output", "same", *flags) == 0
    assert visible_files(tmp_path / "out/wordpiece") == visible_files(tmp_path / "same")
