"""One job in a pool, on Beam's in-memory runner and as array tasks. The real engines are in tests/runners."""

import json
import re
import subprocess
import sys
from collections import Counter

import apache_beam as beam
import pytest
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from support.jobs import SAMPLE_TOKENIZER, checksums, documents, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import OutputError
from tokenmill.formats.reading import schema
from tokenmill.output.output_folder import OutputFolder
from tokenmill.runners import engines
from tokenmill.storage.files import Storage
from tokenmill.transforms import TokenizeFiles, jobs

TEXTS = documents(400)
IN_MEMORY = ["--runner", "beam"]
TOKENIZE = ["tokenize", "--tokenizer", SAMPLE_TOKENIZER]
COMMANDS = [
    [*TOKENIZE, "--keep", "id"],
    [*TOKENIZE, "--pack", 32, "--shuffle", 1, "--token-budget", 9000, "--split", "test=0.2", "--shards", 2],
    ["vocab", "--tokenizer", "whitespace", "--count-memory", "20kB"],
    ["train", "--algorithm", "bpe", "--vocab-size", 60],
]


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in" / "a.jsonl", TEXTS)


@pytest.fixture
def job(corpus, tmp_path, command, monkeypatch):
    monkeypatch.setattr(schema, "_BYTES_SURVEYED_HERE", 1)
    common = (*command, corpus, "--chunk-size", "4kB", "--workers", 1)
    return lambda output, *flags: run([*map(str, (*common, "--output", tmp_path / output, *flags))])


@pytest.fixture
def seen(monkeypatch):
    """Stands in for every runner, and notes the last pipeline's graph, options and result."""

    class Spy(FnApiRunner):
        def run_pipeline(self, pipeline, options):
            seen.update(graph=pipeline.to_runner_api().ByteSize(), options=options.get_all_options(drop_default=True))
            seen["result"] = super().run_pipeline(pipeline, beam.options.pipeline_options.PipelineOptions([]))
            return seen["result"]

    seen = {}
    monkeypatch.setattr(engines, "create_runner", lambda name: Spy())
    return seen


def written(folder):
    return {name: digest for name, digest in checksums(folder).items() if "/locks/" not in name}


@pytest.mark.parametrize("command", COMMANDS)
def test_beam_writes_the_pools_bytes_though_it_repeats_every_step(job, tmp_path, monkeypatch):
    once, commit, ran = jobs.RunChunkFn.process, jobs._commit, []
    monkeypatch.setattr(jobs.RunChunkFn, "process", lambda fn, dealt: [*once(fn, dealt), *once(fn, dealt)])
    monkeypatch.setattr(jobs, "_commit", lambda *given: [*commit(*given), *commit(*given)])
    assert job("pool") == 0
    monkeypatch.setattr(jobs, "_run_here", lambda stage, *_, **__: ran.append(stage.label))
    assert job("beam", *IN_MEMORY) == 0
    assert written(tmp_path / "beam") == written(tmp_path / "pool")
    assert ran == [], "the graph has a step for each stage"


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("rounds", [1, 8])
def test_array_tasks_write_the_pools_bytes(job, tmp_path, rounds):
    for task in [2, 0, 1] * rounds:
        assert job("tasks", "--task", f"{task}/3") == 0
    assert not [name for name in written(tmp_path / "tasks") if "/work/" not in name]
    assert job("tasks") == job("pool") == job("tasks", "--task", "0/3") == 0
    assert written(tmp_path / "tasks") == written(tmp_path / "pool")


def test_tasks_at_once_leave_no_chunk_for_the_last_command(corpus, tmp_path, capsys):
    command = [
        sys.executable,
        "-m",
        "tokenmill",
        *TOKENIZE,
        corpus,
        "--output",
        tmp_path / "out",
        "--chunk-size",
        "4kB",
    ]
    tasks = [subprocess.Popen([*command, "--task", f"{task}/2"], stdout=subprocess.PIPE, text=True) for task in (0, 1)]
    done = [int(re.search(r"Tokenizing, (\d+) chunks", task.communicate(timeout=200)[0])[1]) for task in tasks]
    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "4kB") == 0
    assert f"{sum(done)} of {sum(done)} chunks already done" in capsys.readouterr().out


def test_the_transform_gives_the_manifest_and_resumes_the_commands_work(corpus, tmp_path):
    with corpus.open("a") as file:
        file.write("{broken\n")
    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "4kB", "--task", "0/2", "--on-error", "skip") == 0
    options = {"tokenizer": SAMPLE_TOKENIZER, "chunk_size": "4kB", "on_error": "skip"}
    job = tokenmill.TokenizeJob(inputs=corpus, output=tmp_path / "out", **options)
    pipeline = beam.Pipeline("FnApiRunner")
    records = pipeline | TokenizeFiles(job) | beam.Map(lambda manifest: manifest.totals.records.rejected)
    assert_that(records, equal_to([1]))
    [documents_done] = [
        c for c in pipeline.run().metrics().query(MetricsFilter().with_name("documents"))["counters"] if c.result
    ]
    assert 150 < documents_done.result < 250
    assert tokenmill.read_output(job.output).read_all()["input_ids"].to_pylist() == reference_ids(TEXTS)


def test_a_job_reports_metrics(corpus, tmp_path, seen):
    with corpus.open("a") as file:
        file.write("{broken\n")
    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "4kB", "--on-error", "skip", *IN_MEMORY) == 0
    counted = Counter()
    for counter in seen["result"].metrics().query(MetricsFilter().with_namespace("tokenmill"))["counters"]:
        counted[counter.key.metric.name] += counter.result
    tokens = sum(map(len, reference_ids(TEXTS)))
    assert counted == {"documents": len(TEXTS), "bytes": corpus.stat().st_size, "tokens": tokens, "rejects": 1}


def test_the_graph_holds_neither_the_files_nor_the_model(tmp_path, seen):
    sizes = []
    for count in (2, 500):
        for number in range(count):
            write_jsonl(tmp_path / f"in-{count}" / f"{number}.jsonl", ["a"])
        assert tokenize(tmp_path / f"in-{count}", tmp_path / f"out-{count}", *IN_MEMORY) == 0
        sizes.append(seen["graph"])
    assert abs(sizes[1] - sizes[0]) < 1000


def test_no_secret_waits_in_the_folder_for_the_workers(corpus, tmp_path):
    options = {"tokenizer": SAMPLE_TOKENIZER, "storage_option": ["s3:secret=hunter2"]}
    Storage().write(url := "memory://me:hunter2@host/in.jsonl", corpus.read_bytes())
    for number, given in enumerate(
        [{"inputs": url}, {"sources": [{"name": "a", "inputs": url, "storage_option": "key=hunter2"}]}]
    ):
        job = tokenmill.TokenizeJob(output=tmp_path / str(number), **options, **given)
        beam.Pipeline("FnApiRunner") | TokenizeFiles(job)
        [staged] = [path.read_bytes() for path in (tmp_path / str(number)).rglob("*") if path.is_file()]
        assert b"host/in.jsonl" in staged and b"hunter2" not in staged and "hunter2" not in repr(job)


def test_a_worker_unpickles_only_what_the_pipeline_names(tmp_path):
    staged = jobs._Staged(OutputFolder(str(tmp_path), Storage()), "job")
    digest = staged.save("ours")
    assert staged.load(digest) == "ours"
    next(tmp_path.rglob(digest)).write_bytes(json.dumps("theirs").encode())
    with pytest.raises(OutputError, match="altered"):
        staged.load(digest)


def test_a_bad_record_on_beam_is_reported_as_in_the_pool(corpus, tmp_path, capsys):
    with corpus.open("a") as file:
        file.write("{broken\n")
    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "4kB", *IN_MEMORY) == 3
    assert "a.jsonl, line 401" in (printed := capsys.readouterr().err) and "Traceback" not in printed
    assert not list((tmp_path / "out").glob("__meta__/work/beam-*/*")), "workers that are left take no more chunks"


def test_beam_options_reach_the_runner(corpus, tmp_path, seen):
    flags = ["--runner", "flink", "--workers", 3, "--", "--project=mill", "--job_endpoint=127.0.0.1:1"]
    assert tokenize(corpus, tmp_path / "out", *flags) == 0
    assert seen["options"].items() >= {"project": "mill", "parallelism": 3}.items()


def test_a_wrong_beam_option_is_told_before_anything_is_written(corpus, tmp_path, capsys):
    assert tokenize(corpus, tmp_path / "out", *IN_MEMORY, "--", "--parallelism", "many") == 2
    assert capsys.readouterr().err.splitlines() == [
        "tokenmill: error: a Beam option is wrong: argument --parallelism: invalid int value: 'many'"
    ]
    assert not (tmp_path / "out").exists()
    assert tokenize(corpus, tmp_path / "out", *IN_MEMORY, "--", "--flink_mastr", "head", "--parallelism=2") == 0
    assert re.findall(r"no option (\S+);", capsys.readouterr().err) == ["--flink_mastr"]
