import os
import signal
from collections import Counter
from pathlib import Path

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.transforms import window
from support.engines import started
from support.jobs import SAMPLE_TOKENIZER, documents, reference_ids, tokenize, write_jsonl
from support.streams import add_late_stream, check_late_stream

from tokenmill import Vocab
from tokenmill.cli.main import run
from tokenmill.errors import ConfigError
from tokenmill.transforms import ApplyVocab, BuildVocab, CountTokens, ReadCorpus, Tokenize, TrainTokenizer, WriteShards

TEXTS = documents(300)
on_dask = pytest.mark.parametrize("engine", ["dask"], indirect=True)


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in" / "a.jsonl", TEXTS)


def test_every_branch_gives_what_the_jobs_do(engine, corpus, tmp_path):
    with corpus.open("a") as file:
        file.write("{broken\n")
    p = engine.pipeline()
    batches, rejects = p | ReadCorpus(corpus, chunk_size="8kB", keep=["id"]).with_rejects()
    batches | Tokenize(SAMPLE_TOKENIZER) | WriteShards(tmp_path / "out")
    rejects | "Raw" >> beam.Map(lambda reject: {"raw": reject.raw}) | "WriteRejects" >> WriteShards(tmp_path / "bad")
    trained = batches | TrainTokenizer(algorithm="byte-bpe", vocab_size=280)
    trained | "Save" >> beam.Map(lambda model: model.save(tmp_path / "model"))
    result = p.run()
    result.wait_until_finish()

    flags = ["--chunk-size", "8kB", "--on-error", "skip"]
    assert tokenize(corpus, tmp_path / "job", "--keep", "id", *flags) == 0
    assert pq.read_table(tmp_path / "out").equals(pq.read_table(tmp_path / "job"))
    assert [raw.strip() for raw in pq.read_table(tmp_path / "bad")["raw"].to_pylist()] == [b"{broken"]
    train = ["train", str(corpus), "--algorithm", "byte-bpe", "--vocab-size", "280", *flags]
    assert run([*train, "--output", str(tmp_path / "trained")]) == 0
    assert (tmp_path / "model/tokenizer.json").read_bytes() == (tmp_path / "trained/tokenizer.json").read_bytes()
    if engine.name != "dask":  # which has no metrics
        counted = Counter()
        for counter in result.metrics().query(MetricsFilter().with_namespace("tokenmill"))["counters"]:
            counted[counter.key.metric.name] += counter.result or 0  # Beam gives None for a committed zero
        tokens = sum(map(len, reference_ids(TEXTS)))
        expected = {"documents": len(TEXTS), "bytes": corpus.stat().st_size, "tokens": tokens, "rejects": 1}
        assert {name: counted[name] for name in expected} == expected


def test_a_vocabulary_is_built_and_applied_in_one_pipeline(engine, tmp_path):
    with engine.pipeline() as p:
        words = p | beam.Create(TEXTS) | Tokenize("whitespace")
        counts = words | CountTokens()
        counts | "WriteCounts" >> WriteShards(tmp_path / "counts")
        vocab = counts | BuildVocab() | beam.Map(lambda vocab: vocab.save(tmp_path / "vocab.json") or vocab)
        words | ApplyVocab(vocab) | WriteShards(tmp_path / "out")
    assert_counts(tmp_path / "counts")
    vocab, rows = Vocab.load(tmp_path / "vocab.json"), pq.read_table(tmp_path / "out").to_pylist()
    assert sorted((row["text"], row["input_ids"]) for row in rows) == sorted((t, vocab[t.split()]) for t in TEXTS)


def assert_counts(folder):
    counts = sorted((row["token"], row["count"]) for row in pq.read_table(folder).to_pylist())
    assert counts == sorted(Counter(" ".join(TEXTS).split()).items())


@pytest.mark.parametrize("engine", ["prism", "flink"], indirect=True)
def test_a_stream_with_late_data(engine, tmp_path):
    with engine.pipeline("--streaming", "--allow_unsafe_triggers") as p:
        add_late_stream(p, tmp_path)
    check_late_stream(tmp_path)


@on_dask
def test_what_dask_gets_wrong_is_refused(engine, tmp_path):
    with pytest.raises(ConfigError, match="windows"), engine.pipeline() as p:
        p | beam.Create(TEXTS) | beam.WindowInto(window.FixedWindows(10)) | CountTokens("whitespace")
    with pytest.raises(ConfigError, match="tagged outputs"), engine.pipeline() as p:
        short, _ = p | beam.Create(TEXTS) | beam.Partition(lambda text, _: len(text) > 80, 2)
        short | WriteShards(tmp_path / "out")


@on_dask
def test_bundles_that_a_killed_worker_loses_are_counted_and_written_once(engine, corpus, tmp_path):
    def die_once(batch):
        if 200 in batch["id"].to_pylist() and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    with started("dask", tmp_path) as doomed, doomed.pipeline() as p:
        batches = p | ReadCorpus(corpus, chunk_size="4kB", keep=["id"]) | beam.Map(die_once)
        batches | CountTokens("whitespace") | "WriteCounts" >> WriteShards(tmp_path / "counts")
        batches | Tokenize(SAMPLE_TOKENIZER) | WriteShards(tmp_path / "out")
    assert (tmp_path / "died").exists()
    assert_counts(tmp_path / "counts")
    assert pq.read_table(tmp_path / "out")["input_ids"].to_pylist() == reference_ids(TEXTS)
