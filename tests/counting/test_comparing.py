"""`tokenmill count`, against the library and Python's own `len` and `split`."""

import json
import math
import random
from collections import Counter

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to
from support.jobs import SAMPLE_TOKENIZER, documents, reference_ids

import tokenmill
from tokenmill.arrays.batch import Texts
from tokenmill.cli.main import run
from tokenmill.counting.comparing import sums
from tokenmill.errors import InputError
from tokenmill.jobs import count_run
from tokenmill.transforms import CompareTokenizers

TEXTS = documents(300)
LANGUAGES = ["en", "<b>zh</b>", None]


@pytest.fixture
def corpus(tmp_path):
    lines = [json.dumps({"text": text, "lang": LANGUAGES[number % 3]}) for number, text in enumerate(TEXTS)]
    (path := tmp_path / "in.jsonl").write_text("\n".join(lines))
    return path


def count(inputs=(), **options):
    job = tokenmill.CountJob(inputs=inputs, **{"tokenizer": SAMPLE_TOKENIZER, "chunk_size": "8kB", **options})
    return tokenmill.run_count(job)


@pytest.mark.parametrize("seed", range(5))
def test_words_and_characters_are_pythons(seed, monkeypatch):
    monkeypatch.setattr(sums, "_BLOCK_BYTES", 7)
    chooser = random.Random(seed)
    alphabet = [*filter(str.isspace, map(chr, range(0x3001))), *"ab\x00\x08\x0e\x1b!©\u200b、ᚁ⁞水🦊" * 3]
    texts = ["".join(chooser.choices(alphabet, k=chooser.randrange(6))) for _ in range(400)]
    every = Texts.from_strings(texts)
    found, texts = sums.TextSums.of(Texts(every.data, every.bounds[9:])), texts[9:]
    assert (found.characters, found.words) == (sum(map(len, texts)), sum(len(text.split()) for text in texts))


def test_every_figure_is_exact_in_each_group(corpus):
    [found, words] = count(corpus, tokenizer=[SAMPLE_TOKENIZER, "whitespace"], by="lang").tokenizers
    groups = {language or "(none)": TEXTS[number::3] for number, language in enumerate(LANGUAGES)}
    assert found.groups.keys() == groups.keys()
    for figures, texts in [(found.total, TEXTS), *((found.groups[name], texts) for name, texts in groups.items())]:
        rows = reference_ids(texts)
        lengths, tokens = sorted(map(len, rows)), sum(map(len, rows))
        assert (figures.documents, figures.tokens, figures.unknown_tokens) == (len(texts), tokens, 0)
        assert figures.bytes_per_token == len("".join(texts).encode()) / tokens
        assert figures.characters_per_token == len("".join(texts)) / tokens
        assert figures.tokens_per_word == tokens / len(" ".join(texts).split())
        assert figures.vocabulary_used == len({token for row in rows for token in row}) / found.vocabulary_size
        percentiles = {f"p{p}": lengths[math.ceil(p * len(texts) / 100) - 1] for p in (50, 90, 99)}
        assert figures.lengths == {"min": lengths[0], **percentiles, "max": lengths[-1]}
    assert (words.total.tokens_per_word, words.total.unknown_rate, words.vocabulary_size) == (1, None, None)


@pytest.mark.parametrize("unknown", ["<unk>", None])
def test_a_word_vocabulary_lists_what_it_lacks(corpus, tmp_path, unknown):
    tokenmill.Vocab(["the", "mill"], unk_token=unknown).save(tmp_path / "vocab.json")
    [found] = count(corpus, tokenizer="whitespace", vocab=tmp_path / "vocab.json").tokenizers
    lacking = Counter(word for text in TEXTS for word in text.split() if word not in ("the", "mill"))
    assert dict(found.unknown_words) == lacking and found.unknown_words[0][1] == max(lacking.values())
    assert found.total.unknown_rate == lacking.total() / found.total.tokens


def test_it_counts_by_source_or_by_file(corpus, sample_corpus):
    sources = [{"name": "ours", "inputs": corpus}, {"name": "samples", "inputs": sample_corpus}]
    groups = count(sources=sources, by="source").tokenizers[0].groups
    assert {name: figures.documents for name, figures in groups.items()} == {"ours": 300, "samples": 30}
    assert list(count(sample_corpus, by="source").tokenizers[0].groups) == sorted(map(str, sample_corpus.iterdir()))


def test_a_record_that_one_tokenizer_refuses_is_a_bad_record(corpus):
    with pytest.raises(InputError, match=r"in\.jsonl, line \d+.*too long"):
        count(corpus, tokenizer_option="max_text_bytes=200")
    found = count(corpus, tokenizer_option="max_text_bytes=200", on_error="skip", by="lang")
    short = [text for text in TEXTS if len(text.encode()) <= 200]
    assert (found.records.tokenized, found.records.rejected) == (len(short), 300 - len(short))
    assert found.tokenizers[0].total.tokens == sum(map(len, reference_ids(short)))


def test_too_many_groups_and_a_missing_column_are_refused(corpus, monkeypatch):
    monkeypatch.setattr(count_run, "MOST_GROUPS", 2)
    with pytest.raises(InputError, match="more than 2 values"):
        count(corpus, by="lang")
    with pytest.raises(InputError, match="did you mean 'lang'"):
        count(corpus, by="lan")


def test_the_command_prints_a_table_or_json_and_draws_a_page(corpus, tmp_path, capsys):
    command = ["count", str(corpus), "--tokenizer", str(SAMPLE_TOKENIZER), "--tokenizer", "whitespace", "--by", "lang"]
    assert run([*command, "--html", str(page := tmp_path / "page.html")]) == 0
    tokens = sum(map(len, reference_ids(TEXTS)))
    assert f"{tokens:,}" in capsys.readouterr().out and sorted(tmp_path.iterdir()) == [corpus, page]
    assert "&lt;b&gt;zh" in page.read_text(encoding="utf-8") and "<b>zh" not in page.read_text(encoding="utf-8")
    assert run([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tokenizers"][0]["total"]["tokens"] == tokens


def test_beam_and_array_tasks_give_the_pools_figures(corpus, tmp_path):
    expected = count(corpus, by="lang")
    assert count(corpus, by="lang", output=tmp_path / "tasks", task="1/2") is None
    assert count(corpus, by="lang", output=tmp_path / "tasks") == expected
    job = tokenmill.CountJob(inputs=corpus, tokenizer=SAMPLE_TOKENIZER, by="lang", output=tmp_path / "beam")
    with beam.Pipeline("FnApiRunner") as p:
        assert_that(
            p | CompareTokenizers(job) | beam.Map(lambda found: found.tokenizers), equal_to([expected.tokenizers])
        )
