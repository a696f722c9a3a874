import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.counting import prose
from support.engines import OWN_ENGINE, started, wait_until
from support.jobs import SAMPLE_TOKENIZER, checksums, documents, write_jsonl
from tokenmill.runners.open_runner import open_runner

from tokenmill.cli.main import run
from tokenmill.output.output_folder import OutputFolder
from tokenmill.run_options import RunOptions
from tokenmill.storage.files import Storage

JOBS = {
    "tokenize": ["tokenize", "--tokenizer", SAMPLE_TOKENIZER, "--keep", "id"],
    "shuffle": ["tokenize", "--tokenizer", SAMPLE_TOKENIZER, "--pack", 64, "--shuffle", 1, "--format", "tfrecord"],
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
def test_every_file_is_as_in_a_local_run(engine, name, capsys):
    assert job(name, "out", *engine.command_line) == 0
    assert re.search(r"\d+ chunks, up to \d+ at once", capsys.readouterr().err)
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


def test_chunks_run_side_by_side_and_each_process_loads_the_task_once(engine, tmp_path):
    class Meet:
        """No chunk ends until a second has begun."""

        def prepare(self):
            with (tmp_path / "loads").open("a") as loads:
                print(os.getpid(), file=loads)

        def __call__(self, number, report):
            (tmp_path / f"begun-{number}").touch()
            deadline = time.monotonic() + 60
            while len(list(tmp_path.glob("begun-*"))) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.02)
            time.sleep(0.1)
            return number, os.getpid()

    with open_runner(RunOptions(runner=engine.name, beam_options=tuple(engine.flags))) as runner:
        results = runner.map(
            Meet(), range(8), sizes=range(8), label="Meeting", scratch=OutputFolder(str(tmp_path), Storage())
        )
    assert [number for number, _ in results] == list(range(8))
    processes = {process for _, process in results}
    assert sorted(map(int, (tmp_path / "loads").read_text().split())) == sorted(processes)
    assert processes == ({worker.pid for worker in engine.workers} or {os.getpid()})


@pytest.mark.parametrize("engine", ["dask"], indirect=True)
def test_a_killed_worker_changes_nothing(engine, tmp_path):
    def receipts():
        return len(list(Path("out").glob("__meta__/receipts/*.json")))

    def kill(worker):
        wait_until(lambda: receipts() >= 10)
        worker.send_signal(signal.SIGKILL)
        return receipts()

    for number in range(4, 24):
        write_jsonl(Path("in", f"{number}.jsonl"), documents(400, number))
    (tmp_path / "cluster").mkdir()
    with started("dask", tmp_path / "cluster") as doomed, ThreadPoolExecutor(1) as thread:
        done_at_death = thread.submit(kill, doomed.workers[0])
        assert job("tokenize", "out", *doomed.command_line) == 0
    assert done_at_death.result() < receipts()
    assert_same_as_local("tokenize")
