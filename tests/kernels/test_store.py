"""Stored kernels and tables: damage, several processes at once, and a Numba without the private parts that we use."""

import os
import subprocess
import sys

import pytest
from support.jobs import SAMPLE_TOKENIZER, documents, manifest, tokenize, write_jsonl

from tokenmill.cli.main import run
from tokenmill.kernels import first_run, store

KERNEL = """
import logging, sys
logging.basicConfig(level=logging.INFO, stream=sys.stdout)
if "public" in sys.argv:
    sys.modules["tokenmill.kernels.numba_internals"] = None
import numpy as np
from tokenmill.kernels.intrinsics import load8
from tokenmill.kernels.jit import inline, tight_loop

@inline
def add(a, b):
    return a + b

@tight_loop
def total(data):
    return add(np.int64(load8(data, 0)), 1)

print("result", total(np.array([2, 1, 0, 0, 0, 0, 0, 0], np.uint8)))
"""


@pytest.fixture
def places(tmp_path, monkeypatch):
    places = [tmp_path]
    monkeypatch.setattr(store, "_places", lambda: places)
    return places


def start(folder, *arguments):
    if not (script := folder / "kernel.py").exists():
        script.write_text(KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    return subprocess.Popen([sys.executable, script, *arguments], env=environment, stdout=subprocess.PIPE, text=True)


def printed(process):
    text = process.communicate(timeout=120)[0]
    assert "result 259" in text
    return text


def test_any_damage_to_an_entry_is_noticed_and_it_is_made_again(places, tmp_path):
    value, made = bytes(range(1, 200)), []

    def get():
        return store.stored("table", 1, lambda: made.append(1) or value)

    assert (get(), get(), len(made)) == (value, value, 1)
    [path] = tmp_path.iterdir()
    good = path.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(0, len(good), 7)]
    for count, damaged in enumerate([b"", good[:-1], good + b"\0", bytes(len(good)), *flipped], 2):
        path.write_bytes(damaged)
        assert (get(), len(made), path.read_bytes()) == (value, count, good)


def test_an_entry_under_another_name_is_not_used(places, tmp_path):
    store.save("table", 1, "one")
    store.save("table", 2, "two")
    first, second = tmp_path.iterdir()
    second.write_bytes(first.read_bytes())
    assert (store.load("table", 1), store.load("table", 2)) in [("one", None), (None, "two")]


def test_a_folder_that_cannot_be_written_is_still_read(places, tmp_path):
    store.save("table", 1, "from the image")
    places.append(tmp_path / "missing")
    assert (store.folder(), store.load("table", 1)) == (None, "from the image")


def test_processes_compile_once_between_them_and_again_after_damage(tmp_path):
    together = [start(tmp_path) for _ in range(2)]
    assert sorted("compiling" in printed(process) for process in together) == [False, True]
    [path] = (tmp_path / "tokenmill").iterdir()
    with path.open("r+b") as file:
        file.seek(200)
        file.write(bytes(4096))
    assert "compiling" in printed(start(tmp_path))


def test_kernels_work_without_numbas_private_parts(tmp_path):
    assert "will be slow" in printed(start(tmp_path, "public"))


def test_a_small_first_job_needs_no_numba_and_writes_the_same_shards(tmp_path):
    corpus, flags = write_jsonl(tmp_path / "corpus.jsonl", documents(300)), ["--tokens"]
    code = "import sys; from tokenmill.cli.main import run; sys.exit(run(sys.argv[1:]) or 'numba' in sys.modules)"
    command = ["tokenize", corpus, "--tokenizer", SAMPLE_TOKENIZER, "--output", tmp_path / "first", *flags]
    subprocess.run([sys.executable, "-c", code, *command], env=os.environ | {"NUMBA_CACHE_DIR": tmp_path}, check=True)
    assert tokenize(corpus, tmp_path / "later", *flags) == 0
    first, later = manifest(tmp_path / "first"), manifest(tmp_path / "later")
    assert "too small" in first["tokenizer"]["paths"][0]
    assert later["tokenizer"]["paths"] == ["engine"]
    assert first["shards"] == later["shards"]


def test_compiling_is_put_off_only_for_a_little_text(places):
    assert not first_run.can_wait()
    with first_run.small_job():
        assert [first_run.can_wait(size) for size in (10**6, 10**6, 10**7, 1)] == [True, True, False, False]


def test_warming_covers_a_later_job(tmp_path, capsys):
    assert run(["warm", "--tokenizer", str(SAMPLE_TOKENIZER)]) == 0
    assert str(store.folder()) in capsys.readouterr().out
    corpus = write_jsonl(tmp_path / "corpus.jsonl", documents(1000) * 40)
    command = ["tokenize", corpus, "--tokenizer", SAMPLE_TOKENIZER, "--output", tmp_path / "out", "--append-eos"]
    done = subprocess.run([sys.executable, "-m", "tokenmill", *command], capture_output=True, text=True, check=True)
    assert "through the engine" in done.stdout
    assert "compiling" not in done.stderr
