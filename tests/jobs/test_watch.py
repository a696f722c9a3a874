import signal
import subprocess
import sys
import threading

import pytest
from support.engines import wait_until
from support.jobs import SAMPLE_TOKENIZER, documents, reference_ids, shard_stamps, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import InputError
from tokenmill.pipelines.watch import WatchJob, watch
from tokenmill.storage.files import Storage
from tokenmill.storage.settling import SettledFiles

A, B, C = documents(20, 1), documents(20, 2), documents(20, 3)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


class Script(threading.Event):
    """Does the next step after each look at the folder, in place of a wait, and stops when none is left."""

    def __init__(self, *steps):
        super().__init__()
        self._steps = list(steps)

    def wait(self, timeout=None):
        (self._steps.pop(0) if self._steps else self.set)()


def passes(folder, *steps, **options):
    """The chunks that each pass did."""
    job = WatchJob(inputs=folder, output=folder.parent / "out", tokenizer=SAMPLE_TOKENIZER, settle=0, **options)
    return [outcome.chunks_done for outcome in watch(job, Script(*steps))]


def ids(folder):
    return tokenmill.read_output(folder.parent / "out").read_all()["input_ids"].to_pylist()


def arrive(path, texts):
    return lambda: write_jsonl(path, texts)


def idle():
    pass


def test_files_are_taken_once_in_the_order_they_arrive_across_restarts(folder):
    assert passes(folder, idle, arrive(folder / "b.jsonl", B), idle, arrive(folder / "a.jsonl", A), idle) == [1, 1]
    stamps = shard_stamps(folder.parent / "out")
    assert passes(folder, arrive(folder / "c.jsonl", C)) == [0, 1]
    assert tokenize(folder, folder.parent / "out") == 0
    assert shard_stamps(folder.parent / "out").items() > stamps.items()
    assert ids(folder) == reference_ids(B + A + C)


def test_overwrite_replaces_only_what_was_there_at_the_start(folder):
    write_jsonl(folder / "a.jsonl", A)
    assert tokenize(folder, folder.parent / "out", "--append-eos") == 0
    assert passes(folder, arrive(folder / "b.jsonl", B), overwrite=True) == [1, 1]
    assert ids(folder) == reference_ids(A + B)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a writer")
def test_a_file_that_is_open_or_has_a_temporary_name_is_not_taken(folder):
    write_jsonl(folder / "b.jsonl.part", B)
    write_jsonl(folder / ".c.jsonl.x7Kq", C)
    content = write_jsonl(folder / "a.jsonl", A).read_bytes()
    with (folder / "a.jsonl").open("wb", buffering=0) as file:
        file.write(content[:100])
        assert passes(folder, idle, lambda: file.write(content[100:]), idle) == []
    assert passes(folder, lambda: (folder / "b.jsonl.part").rename(folder / "b.jsonl")) == [1, 1]
    assert ids(folder) == reference_ids(A + B)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a writer")
def test_a_file_that_grows_after_it_was_taken_replaces_its_rows(folder):
    write_jsonl(folder / "a.jsonl", A)
    assert passes(folder) == [1]
    with (folder / "a.jsonl").open("ab", buffering=0) as file:
        steps = arrive(folder / "b.jsonl", B), lambda: file.write(b'{"text": "more"}\n'), file.close
        assert passes(folder, *steps) == [2]
    assert ids(folder) == reference_ids([*A, "more", *B])


def test_a_file_must_stay_the_same_for_the_settling_time(folder):
    arrivals = SettledFiles(settle_seconds=10)

    def whole(now):
        return len(arrivals.sort(Storage().files(str(folder)), now)[0])

    write_jsonl(folder / "a.jsonl", A)
    assert [whole(0), whole(9)] == [0, 0]
    write_jsonl(folder / "a.jsonl", A + B)
    assert [whole(10), whole(19), whole(20)] == [0, 0, 1]


def test_a_bad_file_stops_it_and_nothing_is_lost(folder):
    write_jsonl(folder / "a.jsonl", A)
    with pytest.raises(InputError, match=r"b\.jsonl, line 1"):
        passes(folder, lambda: (folder / "b.jsonl").write_text("{broken\n"))
    (folder / "b.jsonl").unlink()
    assert passes(folder) == [0]
    assert ids(folder) == reference_ids(A)


@pytest.mark.parametrize(
    ("name", "flags", "status"), [("in", ["--shuffle", "1"], 2), ("in", ["--interval", "0"], 2), ("absent", [], 3)]
)
def test_what_cannot_work_is_refused_before_any_file_arrives(folder, name, flags, status):
    paths = [folder.parent / name, "--tokenizer", SAMPLE_TOKENIZER, "--output", folder.parent / "out"]
    assert run(["watch", *map(str, paths), *flags]) == status


def test_the_command_stops_cleanly_on_a_signal(folder):
    out = folder.parent / "out"
    flags = [
        "--tokenizer",
        SAMPLE_TOKENIZER,
        "--output",
        out,
        "--settle",
        "0.1",
        "--interval",
        "0.05",
        "--workers",
        "1",
    ]
    write_jsonl(folder / "a.jsonl", A)
    with subprocess.Popen(
        [sys.executable, "-m", "tokenmill", "watch", folder, *flags], stdout=subprocess.PIPE
    ) as watcher:
        try:
            wait_until(lambda: watcher.poll() is not None or (out / "__meta__" / "plan.json").exists())
            watcher.send_signal(signal.SIGTERM)  # in the middle of a pass
            assert watcher.wait(120) == 0
            assert b"1 file, 20 rows" in watcher.stdout.read()
        finally:
            watcher.kill()
    assert ids(folder) == reference_ids(A)
