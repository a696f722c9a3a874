import gzip
import re
from collections import Counter
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.counting import prose
from support.jobs import SAMPLE_TOKENIZER, checksums, documents, manifest, tokenize, write_jsonl

from tokenmill.cli.commands import COMMANDS
from tokenmill.cli.main import run
from tokenmill.config import TokenizeJob, TrainJob
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks
from tokenmill.pipelines.vocab import run_train
from tokenmill.reports import dry_run, estimate
from tokenmill.reports.dry_run import preview


def line(capsys, label):
    return re.findall(rf"^{label} +(.*)", capsys.readouterr().out, re.MULTILINE)[-1]


@pytest.mark.parametrize("flags", [(), ("--pack", 16, "--shuffle", 1), ("--max-length", 8, "--overlap", 2)])
def test_a_small_job_is_foretold_exactly(flags, tmp_path, capsys):
    corpus = write_jsonl(tmp_path / "in.jsonl", documents(200))
    assert tokenize(corpus, tmp_path / "out", *flags, "--dry-run") == 0
    foretold = line(capsys, "Tokens")
    assert not (tmp_path / "out").exists()
    assert tokenize(corpus, tmp_path / "out", *flags) == 0
    tokens = manifest(tmp_path / "out")["totals"]["tokens"]
    assert foretold == f"{tokens['written']:,} in {tokens['rows']:,} rows"


@pytest.mark.parametrize("compressed", [False, True])
def test_a_sample_stands_for_an_input_whose_parts_differ(compressed, tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "_SECONDS_A_STRATUM", 0)
    monkeypatch.setattr(estimate, "_FIRST_BYTES", 10_000)
    for number in range(16):
        texts = documents(600, number)
        path = write_jsonl(tmp_path / "in" / f"{number:02}.jsonl", [text * (1 + number // 8) for text in texts])
        if compressed:
            path.rename(f"{path}.gz").write_bytes(gzip.compress(path.with_suffix(".jsonl.gz").read_bytes()))
    job = TokenizeJob(inputs=tmp_path / "in", tokenizer=SAMPLE_TOKENIZER, output=tmp_path / "out", chunk_size="40kB")
    found = preview(job)
    assert tokenize(tmp_path / "in", tmp_path / "out", "--chunk-size", "40kB", "--workers", 1) == 0
    totals = manifest(tmp_path / "out")["totals"]
    assert found.sample.input_bytes < totals["input_bytes"] / 5
    assert found.whole.tokens == pytest.approx(totals["tokens"]["written"], rel=0.15)
    assert found.whole.records == pytest.approx(16 * 600, rel=0.15)


def test_the_start_of_one_large_row_group_is_not_taken_for_all_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "_MOST_BATCHES", 1)
    pq.write_table(pa.table({"text": ["a b"] * 300_000}), tmp_path / "in.parquet")
    found = preview(TokenizeJob(inputs=tmp_path / "in.parquet", tokenizer="whitespace", output=tmp_path / "out"))
    assert found.sample.records < 150_000
    assert found.whole.records == pytest.approx(300_000, rel=0.05)


def test_it_sees_what_is_done_and_changes_nothing_even_with_overwrite(tmp_path, capsys):
    corpus, folder = write_jsonl(tmp_path / "in" / "a.jsonl", documents(20)).parent, tmp_path / "out"
    assert tokenize(corpus, folder) == 0
    before = checksums(folder)
    write_jsonl(corpus / "b.jsonl", documents(20, 1))
    assert tokenize(corpus, folder, "--dry-run") == 0
    assert line(capsys, "Plan").startswith("2 chunks, 1 already done")
    assert tokenize(corpus, folder, "--dry-run", "--append-eos") == 5
    assert tokenize(corpus, folder, "--dry-run", "--append-eos", "--overwrite") == 0
    assert checksums(folder) == before


def test_a_bad_record_stops_it_or_is_counted_as_in_the_job(tmp_path, capsys):
    corpus = write_jsonl(tmp_path / "in.jsonl", ["a", None, "b"])
    assert tokenize(corpus, tmp_path / "out", "--dry-run") == 3
    assert "in.jsonl, line 2" in capsys.readouterr().err
    assert tokenize(corpus, tmp_path / "out", "--dry-run", "--on-error", "skip") == 0
    assert line(capsys, "Records") == "3, 1 rejected"


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if command.is_job and name != "count"])
@pytest.mark.parametrize("texts", [["a b c", "a b"], []])
def test_every_job_that_writes_has_one(name, texts, tmp_path, capsys):
    corpus = write_jsonl(tmp_path / "in" / "a.jsonl", texts).parent
    flags = ["--algorithm", "bpe", "--vocab-size", "9"] if name == "train" else ["--tokenizer", "whitespace"]
    flags += ["--max-tokens", "2"] * (name == "passages")
    assert run([name, str(corpus), "--output", str(tmp_path / "out"), "--dry-run", *flags]) == 0
    assert line(capsys, "Tokens").startswith("5" if texts else "0")
    assert not (tmp_path / "out").exists()


def test_configs_and_earlier_counts_have_one(repo_root, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(repo_root)
    for name in ("answer_questions", "tag_entities", "translation_pairs", "count_tokens"):
        assert run(["run", f"configs/{name}.yaml", "--output", str(tmp_path / "out"), "--dry-run"]) == 0
    foretold = line(capsys, "Tokens")
    assert run(["run", "configs/count_tokens.yaml", "--output", str(tmp_path / "counts")]) == 0
    assert (
        run(["vocab", str(tmp_path / "counts"), "--from-counts", "--output", str(tmp_path / "out"), "--dry-run"]) == 0
    )
    assert line(capsys, "Tokens") == foretold
    assert not (tmp_path / "out").exists()


def test_more_workers_do_not_shorten_the_largest_chunk(tmp_path, capsys, monkeypatch):
    (tmp_path / "in").mkdir()
    for name, count in (("a", 90_000), ("b", 5000), ("c", 5000)):
        (tmp_path / "in" / f"{name}.csv").write_text("n, text\n" + "1, a\n" * count)  # a dialect that is read whole
    hundred_seconds = estimate.Estimate(estimate.Amounts(), estimate.Amounts(seconds=100), [])
    monkeypatch.setattr(dry_run, "estimate", lambda *_: hundred_seconds)
    assert tokenize(tmp_path / "in", tmp_path / "out", "--chunk-size", "12kB", "--workers", 3, "--dry-run") == 0
    assert line(capsys, "Time").startswith("about 90 s with 3 workers")


def test_little_of_the_sample_is_cached_before_it_is_timed(tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", ["a b c " * 100] * 5000)
    reading, chunks = plan_chunks(corpus, ReadOptions(chunk_size="1GB"))
    records = Counter()

    def work(name, slices, scratch):
        records[name] += sum(len(part) for part, _ in slices)
        return estimate.Amounts()

    estimate.estimate(reading, chunks, partial(work, "timed"), partial(work, "warm-up"))
    assert records["warm-up"] < records["timed"] / 4


@pytest.mark.parametrize("algorithm", ["byte-bpe", "bpe", "wordpiece", "unigram"])
def test_a_models_size_is_foretold_roughly(algorithm, tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", prose(1, 400))
    job = TrainJob(inputs=corpus, algorithm=algorithm, vocab_size=600, output=tmp_path / "out", workers=1)
    foretold = preview(job).whole.output_bytes
    assert 0.5 < foretold / sum(file.size for file in run_train(job).files) < 2
