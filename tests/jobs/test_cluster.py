"""What any runner may do to a job, tried on Beam's in-memory one. The real engines are in tests/runners."""

import pickle
import re
from collections import Counter

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from support.jobs import SAMPLE_TOKENIZER, checksums, documents, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.pending import Destination
from tokenmill.runners import engines
from tokenmill.storage.files import Storage
from tokenmill.transforms import chunks
from tokenmill.transforms.write_shards import WriteShardsFn

TEXTS = documents(400)
IN_MEMORY = ["--runner", "FnApiRunner"]


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in" / "a.jsonl", TEXTS)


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


@pytest.mark.parametrize(
    "command",
    [
        ["tokenize", "--tokenizer", SAMPLE_TOKENIZER],
        ["tokenize", "--tokenizer", SAMPLE_TOKENIZER, "--pack", 32, "--shuffle", 1],
        ["vocab", "--tokenizer", "whitespace", "--count-memory", "20kB"],
        ["train", "--algorithm", "bpe", "--vocab-size", 60],
    ],
)
def test_chunks_that_are_done_and_reported_twice_change_nothing(corpus, tmp_path, monkeypatch, command):
    def job(output, *flags):
        return run([*map(str, (*command, corpus, "--chunk-size", "4kB", "--output", tmp_path / output, *flags))])

    once = chunks.RunChunkFn.process
    monkeypatch.setattr(chunks.RunChunkFn, "process", lambda fn, index: [*once(fn, index), *once(fn, index)])
    assert job("twice", *IN_MEMORY) == job("local", "--workers", 1) == 0
    assert checksums(tmp_path / "twice") == checksums(tmp_path / "local")


def test_failed_repeated_and_twice_delivered_bundles_write_each_row_once(tmp_path):
    destination = Destination(OutputFolder(str(tmp_path), Storage()), WriteOptions(), False, "run")
    fn = WriteShardsFn(destination, None)

    def bundle(texts, fails=False):
        fn.start_bundle()
        fn.process(pa.record_batch({"text": texts}))
        return [] if fails else [one.value for one in fn.finish_bundle()]

    bundle(["a", "b"], fails=True)
    bundle(["a", "b"])  # whose output the runner drops
    written = bundle(["a", "b"]) + bundle(["c"]) * 2
    for _ in range(2):
        destination.commit(written, pa.schema([]))
    assert sorted(tokenmill.read_output(tmp_path).read_all()["text"].to_pylist()) == ["a", "b", "c"]
    assert run(["verify", str(tmp_path)]) == 0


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
    for count in (2, 1000):
        for number in range(count):
            write_jsonl(tmp_path / f"in-{count}" / f"{number}.jsonl", ["a"])
        assert tokenize(tmp_path / f"in-{count}", tmp_path / f"out-{count}", *IN_MEMORY) == 0
        sizes.append(seen["graph"])
    assert sizes[1] - sizes[0] < 15_000  # the shuffle that a second chunk needs
    assert len(pickle.dumps(chunks.RunChunkFn(chunks.StagedWork(Storage(), "out")))) < 500


def test_beam_options_reach_the_runner(corpus, tmp_path, seen):
    flags = ["--runner", "flink", "--workers", 3, "--", "--project=mill", "--sdk_container_image=mill:1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FnApiRunner, "default_job_server", None, raising=False)
        assert tokenize(corpus, tmp_path / "out", *flags) == 0
    assert seen["options"].items() >= {"project": "mill", "sdk_container_image": "mill:1", "parallelism": 3}.items()


def test_staged_work_is_unreadable_and_cannot_be_replaced(tmp_path):
    work = chunks.StagedWork(Storage(), str(tmp_path))
    work.stage("secret=hunter2", [])
    assert work.load("task") == ("secret=hunter2", [])
    assert b"hunter2" not in (tmp_path / "task").read_bytes()
    (tmp_path / "task").write_bytes(pickle.dumps(("other", [])))
    with pytest.raises(OutputError, match="altered"):
        work.load("task")


def test_a_wrong_beam_option_is_told_before_anything_is_written(corpus, tmp_path, capsys):
    assert tokenize(corpus, tmp_path / "out", *IN_MEMORY, "--", "--parallelism", "many") == 2
    assert capsys.readouterr().err.splitlines() == [
        "tokenmill: error: a Beam option is wrong: argument --parallelism: invalid int value: 'many'"
    ]
    assert not (tmp_path / "out").exists()
    assert tokenize(corpus, tmp_path / "out", *IN_MEMORY, "--", "--flink_mastr", "head", "--parallelism=2") == 0
    assert re.findall(r"no option (\S+);", capsys.readouterr().err) == ["--flink_mastr"]


def test_a_worker_that_outlives_its_driver_leaves_the_next_run_alone(corpus, tmp_path, monkeypatch):
    abandoned = []
    with monkeypatch.context() as patch:
        patch.setattr(chunks.StagedWork, "clear", lambda work: abandoned.append(work))
        patch.setattr(engines.Engine, "run", lambda *_: 1 / 0)
        assert tokenize(corpus, tmp_path / "out", "--chunk-size", "4kB", *IN_MEMORY) == 1
    abandoned[0].run(0)
    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "4kB", "--append-eos", "--overwrite") == 0
    with pytest.raises(RuntimeError, match="the job is over"):
        abandoned[0].run(1)
    assert run(["verify", str(tmp_path / "out")]) == 0
