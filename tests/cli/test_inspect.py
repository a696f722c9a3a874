import json
import shutil
from collections import Counter
from html.parser import HTMLParser

import pytest
from support.jobs import SAMPLE_TOKENIZER, documents, reference_ids, tokenize, write_jsonl

from tokenmill.cli import inspect
from tokenmill.cli.main import run

TEXTS = documents(300)
IDS = reference_ids(TEXTS)


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in.jsonl", TEXTS)


@pytest.fixture
def report(tmp_path, capsys):
    def get(*flags, folder="out"):
        capsys.readouterr()
        for form in (["--html", str(tmp_path / "page.html")], ["--json"]):
            assert run(["inspect", str(tmp_path / folder), *form, *map(str, flags)]) == 0
            printed = capsys.readouterr().out
        return json.loads(printed)

    return get


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "megatron"])
def test_figures_are_those_of_the_librarys_ids(format, corpus, tmp_path, report):
    assert tokenize(corpus, tmp_path / "out", "--format", format, "--chunk-size", "2kB", "--workers", 1) == 0
    found, counts = report("--rows", 1), Counter(id for ids in IDS for id in ids)
    assert (found["rows"], found["tokens"], found["unknown_rate"]) == (300, counts.total(), 0)
    assert (found["lengths"]["least"], found["lengths"]["most"]) == (0, max(map(len, IDS)))
    assert sum(one["count"] for one in found["lengths"]["bins"]) == 300
    assert found["frequencies"]["distinct"] == len(counts)
    assert all(counts[one["id"]] == one["count"] for one in found["frequencies"]["commonest"])
    assert found["frequencies"]["curve"][0]["share"] == max(counts.values()) / counts.total()
    assert found["text_bytes_per_token"] == pytest.approx(len("".join(TEXTS).encode()) / counts.total(), rel=0.05)
    assert [token["id"] for token in found["samples"][0]["decoded"]["tokens"]] == IDS[0][:100]
    assert TEXTS[0].startswith(found["samples"][0]["decoded"]["text"].rstrip("\ufffd"))


def test_padding_is_not_counted_and_packed_rows_are_taken_apart(corpus, tmp_path, report):
    assert tokenize(corpus, tmp_path / "out", "--max-length", 500, "--pad", "--pad-token", "<|endoftext|>") == 0
    found = report()
    assert (found["frequencies"]["tokens"], found["lengths"]["most"]) == (sum(map(len, IDS)), max(map(len, IDS)))
    assert found["samples"][0]["length"] == len(IDS[0])
    assert tokenize(corpus, tmp_path / "out", "--pack", 100_000, "--overwrite") == 0
    found = report()
    assert (found["rows"], found["lengths"]["most"], found["unknown_rate"]) == (1, max(map(len, IDS)) + 1, 0)


def test_a_large_output_is_sampled_and_says_so(corpus, tmp_path, report, monkeypatch):
    monkeypatch.setattr(inspect, "_MOST_TOKENS", 2000)
    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "8kB", "--workers", 1) == 0
    some, every = report(), report("--all")
    assert 2000 <= some["frequencies"]["tokens"] < 3000 and "--all" in some["notes"][0]
    assert (every["frequencies"]["tokens"], every["notes"]) == (sum(map(len, IDS)), [])


@pytest.mark.parametrize("flags", [(), ("--hash-buckets", "1000000000")])
def test_the_unknown_rate_is_the_vocabularys_own(flags, corpus, tmp_path, report):
    words = [str(corpus), "--tokenizer", "whitespace", "--output"]
    assert run(["vocab", *words, str(tmp_path / "vocab"), "--max-size", "4"]) == 0
    assert run(["tokenize", *words, str(tmp_path / "ids"), "--vocab", str(tmp_path / "vocab/vocab.json"), *flags]) == 0
    assert run(["tokenize", *words, str(tmp_path / "words")]) == 0
    counts = Counter(" ".join(TEXTS).split())
    rate = 1 - sum(sorted(counts.values())[-4:]) / counts.total()
    assert report(folder="vocab")["unknown_rate"] == pytest.approx(rate) == report(folder="ids")["unknown_rate"]
    assert report(folder="words")["frequencies"]["curve"] == report(folder="vocab")["frequencies"]["curve"]


def test_ids_are_never_decoded_by_another_tokenizer(corpus, tmp_path, report, capsys):
    model = shutil.copy(SAMPLE_TOKENIZER, tmp_path)
    assert tokenize(corpus, tmp_path / "out", "--tokenizer", model) == 0
    expected = report()["samples"]
    assert (
        run(["train", str(corpus), "--algorithm", "byte-bpe", "--vocab-size", "270", "--output", str(tmp_path / "new")])
        == 0
    )
    assert report(folder="new")["vocabulary_size"] == 270
    shutil.copy(tmp_path / "new" / "tokenizer.json", model)
    found = report()
    assert "not the one that the job used" in found["notes"][0]
    assert found["samples"][0]["decoded"]["text"] == " ".join(map(str, IDS[0][:100]))
    assert report("--tokenizer", SAMPLE_TOKENIZER)["samples"] == expected
    assert run(["inspect", str(tmp_path / "out"), "--tokenizer", model]) == 4


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("tokenizer", ["whitespace", SAMPLE_TOKENIZER])
def test_corpus_text_and_file_names_stay_text(tokenizer, tmp_path, capsys):
    text = '</script><script>alert(1)</script> "onclick="x" \x1b[2J\u202e'
    corpus = write_jsonl(tmp_path / "<img src=x>\x1b[1m.jsonl", [text, None, text])
    folder, page = tmp_path / "<iframe>", tmp_path / "page.html"
    assert tokenize(corpus, folder, "--tokenizer", tokenizer, "--on-error", "skip", "--dry-run") == 0
    assert tokenize(corpus, folder, "--tokenizer", tokenizer, "--on-error", "skip") == 0
    assert run(["inspect", str(folder), "--html", str(page)]) == run(["inspect", str(folder), "--json"]) == 0
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable() and "Rejected    1: " in printed
    elements = Elements(page.read_text(encoding="utf-8"))
    assert not elements.names & {"script", "img", "iframe", "onclick", "src", "href", "link"}
    assert r'</script><script>alert(1)</script> "onclick="x" \x1b[2J\u202e' in elements.text


@pytest.mark.parametrize("texts", [[], [""], ["a"]])
def test_outputs_with_next_to_nothing(texts, tmp_path, report):
    assert tokenize(write_jsonl(tmp_path / "in.jsonl", texts), tmp_path / "out") == 0
    assert (report()["rows"], report()["tokens"]) == (len(texts), len("".join(texts)))


def test_refusals(corpus, tmp_path, capsys):
    folder = tmp_path / "out"
    assert run(["inspect", str(folder)]) == 5
    assert tokenize(corpus, folder) == 0
    assert run(["inspect", str(folder), "--html", str(corpus)]) == 2
    assert run(["inspect", str(folder), "--html", str(folder / "page.html")]) == 2
    next(folder.glob("part-*")).unlink()
    assert run(["inspect", str(folder)]) == 5
    assert "part-00000-000.parquet is missing" in capsys.readouterr().err


def test_shards_beside_a_vocabulary_are_not_overlooked(tmp_path, capsys):
    corpus, out = write_jsonl(tmp_path / "in.jsonl", ["a b", "c"]), tmp_path / "out"
    assert run(["vocab", str(corpus), "--tokenizer", "whitespace", "--output", str(out), "--quiet"]) == 0
    assert tokenize(corpus, out, "--overwrite", "--quiet") == 0
    assert run(["inspect", str(out), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 2
