import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.counting import prose
from support.engines import OWN_ENGINE, started, wait_until
from support.jobs import SAMPLE_TOKENIZER, checksums, documents, write_jsonl

import tokenmill
from tokenmill.cli.main import run

JOBS = {
    "tokenize": ["tokenize", "--tokenizer", SAMPLE_TOKENIZER, "--keep", "id"],
    "every stage": [
        *("tokenize", "--tokenizer", SAMPLE_TOKENIZER, "--pack", 64, "--shuffle", 1, "--token-budget", 40000),
        *("--split", "validation=0.1", "--shards", 3),
    ],
    "vocab": ["vocab", "--tokenizer", "whitespace", "--min-count", 2],
    "train": ["train", "--algorithm", "byte-bpe", "--vocab-size", 400],
}


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    """Named relative to a working folder that the workers do not have."""
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write_jsonl(Path("in", f"{number}.jsonl"), documents(400, number) + prose(number, 100))
    with open("in/2.jsonl", "a") as file:
        file.write("{broken\n")


def job(name, output, *flags, on_error="skip"):
    common = ["in", "--output", output, "--chunk-size", "20kB", "--on-error", on_error]
    return run([str(part) for part in (*JOBS[name], *common, *flags)])


def assert_same_as_local(name):
    assert job(name, "local", "--workers", 1) == 0
    assert len(checksums(Path("local"))) > 3
    assert checksums(Path("out")) == checksums(Path("local"))


@pytest.mark.parametrize("name", JOBS)
def test_every_file_is_as_in_a_local_run(engine, name):
    assert job(name, "out", *engine.command_line) == 0
    assert_same_as_local(name)


def test_the_runner_starts_and_stops_its_own_engine(engine_name):
    import psutil

    before = set(psutil.Process().children(recursive=True))
    assert job("vocab", "out", "--workers", 2, "--runner", engine_name, "--", *OWN_ENGINE[engine_name]) == 0
    left = set(psutil.Process().children(recursive=True)) - before
    assert not [process.cmdline() for process in left if "resource_tracker" not in " ".join(process.cmdline())]
    assert_same_as_local("vocab")


def test_a_bad_record_is_reported_as_it_is_locally(engine, capsys):
    assert job("tokenize", "out", *engine.command_line, on_error="fail") == 3
    assert re.search(r"error: \S+2\.jsonl, line 501", printed := capsys.readouterr().err)
    assert "Traceback" not in printed
    assert not Path("out/__meta__/manifest.json").exists()


def test_chunks_run_side_by_side(engine, tmp_path):
    def meet(batch):
        """No chunk ends until a second worker has begun one. Planning tries the step out on the first file."""
        if not batch["source_file"][0].as_py().endswith("0.jsonl"):
            Path(folder, f"begun-{os.getpid()}-{threading.get_ident()}").touch()
            deadline = time.monotonic() + 60
            while len(list(Path(folder).glob("begun-*"))) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.02)
        return batch

    folder = str(tmp_path)
    options = {"chunk_size": "20kB", "on_error": "skip", "runner": engine.name, "beam_options": engine.flags}
    job = tokenmill.TokenizeJob(inputs="in", tokenizer="whitespace", output="out", steps=[meet], **options)
    tokenmill.run_tokenize(job)
    assert len(list(tmp_path.glob("begun-*"))) >= 2


@pytest.mark.parametrize("engine", ["dask"], indirect=True)
def test_a_killed_worker_changes_nothing(engine, tmp_path):
    def receipts():
        return len(list(Path("out").glob("__meta__/work/*.json")))

    def kill(worker):
        wait_until(lambda: receipts() >= 10)
        worker.send_signal(signal.SIGKILL)
        return Path("out/__meta__/manifest.json").exists()

    for number in range(4, 24):
        write_jsonl(Path("in", f"{number}.jsonl"), documents(400, number))
    (tmp_path / "cluster").mkdir()
    with started("dask", tmp_path / "cluster") as doomed, ThreadPoolExecutor(1) as thread:
        was_over = thread.submit(kill, doomed.workers[0])
        assert job("tokenize", "out", *doomed.command_line) == 0
    assert not was_over.result()
    assert_same_as_local("tokenize")
