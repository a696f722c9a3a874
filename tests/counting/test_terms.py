"""N-grams, lowercasing, keys, weights and growing, in the job and in Beam, against Counters."""

import json
from collections import Counter

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to
from support.counting import command, count_words, in_vocab_order, prose, saved_counts, visible_files
from support.jobs import write_jsonl

import tokenmill
from tokenmill import Vocab, VocabJob, run_vocab
from tokenmill.errors import ConfigError, InputError, ModelError
from tokenmill.transforms import ApplyVocab, BuildVocab, CountTokens, Tokenize, WriteVocab

TEXTS = [*prose(7, 60), "", "one", "ΟΔΟΣ İstanbul ΣΑΣ a/b"]
KEYS = ["en", "../up", "é 1"]
RECORDS = [{"text": text, "lang": KEYS[number % 3]} for number, text in enumerate(TEXTS)]


def terms(text, shortest=1, longest=2):
    words = text.lower().split()
    runs = ((start, start + size) for start in range(len(words)) for size in range(shortest, longest + 1))
    return [" ".join(words[start:end]) for start, end in runs if end <= len(words)]


@pytest.fixture
def vocab(tmp_path):
    (corpus := tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in RECORDS))

    def run(name, **options):
        run_vocab(VocabJob(**{"inputs": corpus, "tokenizer": "whitespace", **options}, output=tmp_path / name))
        return tmp_path / name

    return run


@pytest.mark.parametrize(("ngrams", "lengths"), [("1", (1, 1)), (2, (1, 2)), ("2-3", (2, 3))])
def test_terms_are_counted_and_applied_alike(vocab, tmp_path, ngrams, lengths):
    out, rows = vocab("out", lowercase=True, ngrams=ngrams, min_documents=2), [terms(text, *lengths) for text in TEXTS]
    counts, documents = (
        Counter(term for row in rows for term in row),
        Counter(term for row in rows for term in set(row)),
    )
    assert saved_counts(out) == in_vocab_order(counts)
    made = Vocab.load(out)
    assert made.all_tokens == Vocab({term: counts[term] for term in counts if documents[term] > 1}).all_tokens
    assert Vocab.load(vocab("again", inputs=out, tokenizer="", from_counts=True, min_documents=2)) == made

    flags = ["--tokenizer", "whitespace", "--vocab", out, "--output", tmp_path / "ids"]
    assert command("tokenize", tmp_path / "in.jsonl", *flags) == 0
    for text, row, found in zip(TEXTS, rows, pq.read_table(tmp_path / "ids").to_pylist(), strict=True):
        assert found["input_ids"] == made[row]
        assert [text[a:b].lower() for a, b in zip(found["token_starts"], found["token_ends"], strict=True)] == row
    with pytest.raises(ConfigError, match="holds lowercased"):
        tokenmill.load("whitespace", vocab=made)

    with beam.Pipeline("FnApiRunner") as p:
        words = p | beam.Create(RECORDS) | Tokenize("whitespace")
        built = (
            words | CountTokens(lowercase=True, ngrams=ngrams, document_frequency=True) | BuildVocab(min_documents=2)
        )
        assert_that(built, equal_to([made]))
        ids = words | ApplyVocab(built) | beam.Map(lambda row: row["input_ids"])
        assert_that(ids, equal_to([made[row] for row in rows]), label="ids")


def test_a_vocabulary_for_each_key(vocab, tmp_path):
    expected = {key: count_words(TEXTS[number::3]) for number, key in enumerate(KEYS)}
    out = vocab("out", by="lang", min_count=2, chunk_size="2kB", count_memory="20kB")
    for key, name in zip(KEYS, ["en", "..%2Fup", "é%201"], strict=True):
        assert saved_counts(out / f"lang={name}") == in_vocab_order(expected[key])
        assert Vocab.load(out / f"lang={name}") == Vocab(expected[key], min_freq=2)
    assert command("verify", out) == command("inspect", out) == 0

    pairs = [(key, Vocab(counts, min_freq=2)) for key, counts in expected.items()]
    with beam.Pipeline("FnApiRunner") as p:
        records = p | beam.Create([*RECORDS[:30], pa.RecordBatch.from_pylist(RECORDS[30:])])
        built = records | CountTokens("whitespace", by="lang") | BuildVocab(per_key=True, min_count=2)
        assert_that(built | WriteVocab(tmp_path / "beam"), equal_to(pairs))
        words = p | "Words" >> beam.Create([(one["lang"], word) for one in RECORDS for word in one["text"].split()])
        counts = words | beam.combiners.Count.PerElement()
        assert_that(counts | "Pairs" >> BuildVocab(per_key=True, min_count=2), equal_to(pairs), label="pairs")
    assert Vocab.load(tmp_path / "beam/key=en") == pairs[0][1]


def test_a_record_without_a_key_is_a_bad_record(vocab, tmp_path):
    (file := tmp_path / "gaps.jsonl").write_text('{"text": "a", "n": 1}\n{"text": "b", "n": null}\n')
    with pytest.raises(InputError, match=r"line 2.*the key is null"):
        vocab("out", inputs=file, by="n")
    assert saved_counts(vocab("out", inputs=file, by="n", on_error="skip") / "n=1") == [("a", 1)]


def test_growing_keeps_every_old_id(vocab, tmp_path):
    old = Vocab(["gone", "[UNK]", "one"], unk_token="[UNK]", pad_token="<pad>")
    old.save(tmp_path / "old.json")
    grown = Vocab.load(vocab("out", base=tmp_path / "old.json", max_size=5))
    new = [word for word, _ in in_vocab_order(count_words(TEXTS)) if word not in old]
    assert (grown.all_tokens, grown.roles) == ([*old, *new[:5]], old.roles)
    with pytest.raises(ConfigError, match="cannot grow"):
        vocab("lower", base=tmp_path / "old.json", lowercase=True)
    with beam.Pipeline("FnApiRunner") as p:
        counts = p | beam.Create(" ".join(TEXTS).split()) | beam.combiners.Count.PerElement()
        assert_that(counts | BuildVocab(base=old, max_size=5), equal_to([grown]))


def test_weights_are_shares_of_the_text_whatever_the_chunks(vocab, tmp_path):
    large, small = TEXTS[:50], TEXTS[50:]
    sources = [
        {"name": name, "inputs": str(write_jsonl(tmp_path / f"{name}.jsonl", texts)), "weight": weight}
        for name, texts, weight in [("large", large, 3), ("small", small, 2)]
    ]
    factor = 2 / 3 * len("".join(large).encode()) / len("".join(small).encode())
    scaled = Counter({word: round(count * factor) for word, count in count_words(small).items()})
    out = vocab("out", inputs=(), sources=sources)
    assert saved_counts(out) == in_vocab_order(count_words(large) + scaled)
    assert visible_files(vocab("cut", inputs=(), sources=sources, chunk_size="1kB")) == visible_files(out)
    unweighted = [{**source, "weight": None} for source in sources]
    apart = vocab("apart", inputs=(), sources=unweighted, by="source")
    assert saved_counts(apart / "source=small") == in_vocab_order(count_words(small))


def test_a_step_chooses_the_records(vocab):
    def english(batch):
        return batch.filter([key == "en" for key in batch["lang"].to_pylist()])

    assert saved_counts(vocab("out", steps=[english], keep=["lang"])) == in_vocab_order(count_words(TEXTS[::3]))


@pytest.mark.parametrize(
    "content",
    [
        "12 oats\n7 new york\n3 1984\n",
        "\ufeff     12 oats\r\n\r\n      7 new york\r\n3\t1984",
        "oats 12\nnew york\t7\n1984 3\n",
    ],
)
def test_lines_with_counts_load_as_their_tokens(vocab, tmp_path, content):
    (file := tmp_path / "counts.txt").write_bytes(content.encode())
    assert Vocab.load(file).all_tokens == ["oats", "new york", "1984"]
    out = vocab("out", inputs=file, tokenizer="", from_counts=True)
    assert saved_counts(out) == [("oats", 12), ("new york", 7), ("1984", 3)]
    file.write_bytes(f"{content.rstrip()}\nstray\n".encode())
    with pytest.raises(ModelError, match="stray"):
        Vocab.load(file)
    file.write_text("token,count\noats,12\nrye,7\n")
    with pytest.raises(ModelError, match="looks like CSV"):
        Vocab.load(file)
