"""Passages through the command, Beam and datasets. The cutting itself is tested with the tokenizers."""

import json
import random
import runpy

import apache_beam as beam
import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from apache_beam.testing.util import assert_that, equal_to
from support.passages import mixed_text

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import ConfigError
from tokenmill.transforms import CutPassages, TokenizeFn

OPTIONS = {"max_tokens": 32, "overlap": 8, "markdown": True}
FLAGS = ["--max-tokens", "32", "--overlap", "8", "--markdown"]
RECORDS = [{"id": n, "text": " \n" if n == 3 else mixed_text(random.Random(n), 1 + n % 12)} for n in range(30)]
COLUMNS = ["id", "text", "start", "end", "token_count"]


@pytest.fixture(scope="module")
def expected(sample_tokenizer):
    cut = tokenmill.load(sample_tokenizer).passages
    return [{"id": one["id"], **part._asdict()} for one in RECORDS for part in cut(one["text"], **OPTIONS)]


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    return str(tmp_path / "in.jsonl")


def rows_of(folder, columns=COLUMNS):
    return tokenmill.read_output(folder, columns).read_all().to_pylist()


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_the_command_writes_passages_that_verify_and_inspect(
    corpus, sample_tokenizer, expected, tmp_path, capsys, format
):
    out, tokens = str(tmp_path / "out"), sum(row["token_count"] for row in expected)
    common = ["--tokenizer", str(sample_tokenizer), "--keep", "id", "--output", out, "--format", format]
    assert run(["passages", corpus, *common, *FLAGS]) == 0
    assert rows_of(out) == expected
    assert run(["verify", out, "--sample", "30"]) == run(["inspect", out]) == 0
    said = "".join(capsys.readouterr())
    assert "30 read = 29 tokenized + 1 blank + 0 rejected" in said
    assert f"= {tokens:,} written" in said
    assert f"1 shard and {len(expected)} rows match the manifest" in said
    assert f"the same for {len(expected)} sampled rows" in said
    assert "to 32 tokens in a passage" in said
    assert run(["passages", corpus, *common, *FLAGS, "--fill"]) != 0  # other passages cannot join these


def test_a_text_file_is_one_document(tmp_path):
    (tmp_path / "mill.txt").write_text("The mill\nturns. Rye goes in.\n")
    out = str(tmp_path / "out")
    assert (
        run(["passages", str(tmp_path / "mill.txt"), "--tokenizer=whitespace", "--max-tokens=9", "--output", out]) == 0
    )
    assert rows_of(out, ["text"]) == [{"text": "The mill\nturns. Rye goes in."}]
    assert run(["verify", out, "--sample", "1"]) == 0


def test_datasets_give_the_same_passages(sample_tokenizer, expected):
    dataset = datasets.Dataset.from_list(RECORDS)
    assert (
        tokenmill.tokenize_dataset(dataset, sample_tokenizer, **OPTIONS).select_columns(COLUMNS).to_list() == expected
    )
    mapper = tokenmill.Mapper(sample_tokenizer, **OPTIONS)
    assert dataset.map(mapper, batched=True, batch_size=7).select_columns(COLUMNS).to_list() == expected
    streamed = tokenmill.tokenize_dataset(dataset.to_iterable_dataset(), sample_tokenizer, **OPTIONS)
    assert [{name: row[name] for name in COLUMNS} for row in streamed] == expected
    with pytest.raises(ConfigError, match="passages have their own 'end'"):
        tokenmill.tokenize_dataset(dataset.rename_column("id", "end"), sample_tokenizer, **OPTIONS)


def test_beam_gives_the_same_passages(sample_tokenizer, expected):
    with beam.Pipeline("FnApiRunner") as pipeline:
        records = pipeline | "Records" >> beam.Create([*RECORDS, {"id": -1, "text": None}])
        good, bad = records | CutPassages(sample_tokenizer, **OPTIONS).with_rejects()
        assert_that(good, equal_to(expected), label="good")
        assert_that(bad | beam.Map(lambda reject: reject.element["id"]), equal_to([-1]), label="bad")
        bodies = pipeline | "Bodies" >> beam.Create([{"id": 1, "body": "a b"}])
        cut = bodies | "Cut" >> CutPassages("whitespace", max_tokens=1, text_column="body")
        wanted = [
            {"id": 1, "text": text, "start": at, "end": at + 1, "token_count": 1} for text, at in [("a", 0), ("b", 2)]
        ]
        assert_that(cut, equal_to(wanted), label="bodies")


def test_ids_are_those_of_each_passage_alone(hub_file):
    path = str(hub_file("sentence-transformers/all-MiniLM-L6-v2"))
    reference = tokenizers.Tokenizer.from_file(path)
    reference.no_truncation(), reference.no_padding()
    reference.encode_special_tokens = True
    for prefix in ("", "passage: "):
        builder = tokenmill.ExampleBuilder.from_keywords(path, ids=True, prefix=prefix or None, **OPTIONS)
        rows = pa.Table.from_batches(builder.build([pa.RecordBatch.from_pylist(RECORDS)])).to_pylist()
        assert [row["input_ids"] for row in rows] == [reference.encode(prefix + row["text"]).ids for row in rows]
        assert all(len(row["input_ids"]) == row["token_count"] <= 32 for row in rows)


def test_a_record_that_cannot_be_cut_is_bad_alone(sample_tokenizer):
    started, bad = tokenmill.ExampleBuilder.from_keywords(sample_tokenizer, max_tokens=2).start(), {}
    [rows] = started.process(pa.record_batch({"text": ["a", "a 🦉", "b", "🦉", None]}), bad.__setitem__)
    assert rows["text"].to_pylist() == ["a", "b"]
    assert sorted(bad) == [1, 3, 4]
    assert bad[1] == "the character '🦉' alone makes a passage of 3 tokens, and max_tokens is 2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": 8, "max_length": 8}, "max_length .* cannot be used with max_tokens"),
        ({"max_tokens": 8, "overlap": 8}, "must be at least 9"),
        ({"max_tokens": 8, "ids": True}, "needs a tokenizer with a vocabulary"),
        ({"markdown": True}, "need max_tokens"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        tokenmill.ExampleBuilder.from_keywords("whitespace", **options)


def test_the_example_embeds_passages_that_a_search_can_tell_apart(repo_root, hub_file, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    text = "The mill grinds rye into flour.\n\nOur server lost its network link.\n\nWheat is ground at a watermill."
    (tmp_path / "in.jsonl").write_text(json.dumps({"id": 7, "text": text}))
    monkeypatch.syspath_prepend(repo_root / "pipelines")
    main = runpy.run_path(str(repo_root / "pipelines" / "embed_passages.py"))["main"]
    main(["--input", str(tmp_path / "in.jsonl"), "--output", str(tmp_path / "out"), "--max-tokens", "14"])
    rows = pq.read_table(tmp_path / "out").sort_by("start")
    assert rows["text"].to_pylist() == text.split("\n\n")
    rye, server, wheat = np.array(rows["embedding"].to_pylist())
    assert rye @ wheat > 0.4 > 0.2 > rye @ server


def test_beam_rows_keep_a_schema_and_never_lose_a_field_of_their_own():
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create([beam.Row(url="u", body="a b")])
        cut = rows | CutPassages("whitespace", max_tokens=2, text_column="body") | beam.Map(lambda row: row._asdict())
        assert_that(cut, equal_to([{"url": "u", "text": "a b", "start": 0, "end": 3, "token_count": 2}]))
    with pytest.raises(ConfigError, match="passages have their own 'start'"):
        list(TokenizeFn("whitespace", max_tokens=2).process({"text": "a", "start": 1.5}))
